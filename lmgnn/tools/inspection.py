"""`lmgnn inspect`: statistics of a dataset, and a starter config. No test label is read."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import yaml

from lmgnn.config.recipes import INPUT_PATHS, Settings, check_all_read, validate
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import is_empty
from lmgnn.nn.encoders.pretrained import check_name
from lmgnn.nn.encoders.sentence_modules import SentenceModules
from lmgnn.nn.encoders.tokens import Tokenizer
from lmgnn.pipeline.ingest import read_data
from lmgnn.report.console import ConsoleLog

MAX_TEXTS, MAX_EDGES, LONGEST_TEXT, CLASSES_SHOWN = 10_000, 20_000, 8192, 12
IMBALANCED = 20  # times as many nodes in the largest class as in the smallest


class Inspection:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.config = settings, validate(check_all_read(settings))
        self.data = read_data(self.config, ConsoleLog.silent())
        self.random = np.random.default_rng(0)

    def describe(self) -> str:
        data = self.data
        sections: dict[str, Iterable[str]] = {"Counts": data.describe(), "Degrees": self._degrees()}
        if data.ptr is not None:
            sections["Graphs"] = [f"in nodes: {_spread(np.diff(data.ptr))}"]
        if data.regression:
            sections["Targets"] = self._targets()
        elif data.has_labels:
            sections |= {"Homophily": self._homophily()} if data.labels_nodes else {}
            sections["Classes"] = self._classes()
        if self.data.texts is not None:
            sections |= {"Text lengths": self._lengths(), "Repeated texts": self._repeats()}
        return "\n".join(f"{name:16}" + f"\n{'':16}".join(lines) for name, lines in sections.items())

    def starter(self, folder: Path) -> str:
        """Return a YAML config: the given settings, with paths relative to `folder`, and commented hints."""
        settings = {
            key: dict(each) if isinstance(each, dict) else each for key, each in self.settings.items()
        }
        for section, key in INPUT_PATHS:
            given = settings.get(section)
            if isinstance(given, dict) and given.get(key):
                given[key] = _relative(given[key], folder)
        encoder, of_classes = self.config.encoder, self.data.train.labels.ndim == 1
        usual = {
            "encoder": f"{{name: {encoder.name}, max_length: {encoder.max_length}}}",
            "gnn": "{name: sign}  # or sage, gcn, gat, revgat, gamlp, sagn",
            "quality": "default  # fast leaves the encoder as it is; best averages several models",
        }
        if not self.data.labels_nodes or encoder.name is None:
            usual = {}
        if of_classes and self._counts[0].max() > IMBALANCED * self._counts[0].min():
            usual["metric"] = "macro_f1  # if the rare classes matter as much as the common ones"
        comments = [f"# {key}: {value}\n" for key, value in usual.items() if key not in settings]
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True) + "".join(comments)

    def _degrees(self) -> list[str]:
        degrees = self.data.graph.degrees
        return [
            f"mean {degrees.mean():.1f}, {_spread(degrees)}; {(degrees == 0).sum():,} nodes have no neighbour"
        ]

    def _homophily(self) -> list[str]:
        """Describe the edge homophily, on a sample of the edges among training and validation nodes."""
        graph, parts = self.data.graph, (self.data.train, self.data.valid)
        nodes, rows = np.concatenate([part.rows for part in parts]), np.full(graph.num_nodes, -1)
        rows[nodes] = np.arange(len(nodes))
        edges = self.random.choice(graph.num_edges, min(graph.num_edges, 50 * MAX_EDGES), replace=False)
        pairs = rows[np.stack([graph.neighbours[edges], np.searchsorted(graph.offsets, edges, "right") - 1])]
        if not (pairs := pairs[:, (pairs >= 0).all(axis=0)][:, :MAX_EDGES]).size:
            return ["no edge joins two training or validation nodes"]
        labels = np.concatenate(
            [p.labels[:, : len(self.data.classes)] > 0 if self.data.multilabel else p.labels for p in parts]
        )

        def agreement(a: Array, b: Array) -> float:
            if not self.data.multilabel:
                return float((labels[a] == labels[b]).mean())
            return float((labels[a] & labels[b]).sum() / max((labels[a] | labels[b]).sum(), 1))

        shared = (
            "of the labels at an edge's ends are shared"
            if self.data.multilabel
            else "of edges join one class"
        )
        chance = agreement(*self.random.choice(pairs.ravel(), (2, MAX_EDGES)))
        return [f"{agreement(*pairs):.0%} {shared}; by chance it would be {chance:.0%}"]

    @cached_property
    def _counts(self) -> list[Array]:
        """Return the count of each class [classes] in the training split and in the validation split."""
        count, labels = len(self.data.classes), [self.data.train.labels, self.data.valid.labels]
        return [
            ((y > 0).sum(axis=0) if y.ndim == 2 else np.bincount(y, minlength=count))[:count] for y in labels
        ]

    def _classes(self) -> Iterator[str]:
        train, valid = self._counts
        order = np.argsort(-train, kind="stable")
        for place, number in enumerate(order):
            if place < CLASSES_SHOWN - 3 or place >= len(order) - 3:
                share, name = train[number] / len(self.data.train), self.data.classes[number].as_py()
                yield f"{share:6.1%} {train[number]:9,} train {valid[number]:9,} valid  {repr(name)[:60]}"
            elif place == CLASSES_SHOWN - 3:
                yield f"   ... {len(order) - CLASSES_SHOWN:,} more"

    def _targets(self) -> Iterator[str]:
        for name, values in zip(self.data.classes[:CLASSES_SHOWN], self.data.train.labels.T, strict=False):
            given = values[~np.isnan(values)]
            spread = f"mean {given.mean():.4g}, s.d. {given.std():.4g}"
            yield f"{len(given):9,} train, {spread}  {repr(name.as_py())[:60]}"

    def _lengths(self) -> Iterator[str]:
        encoder, texts = self.config.encoder, self.data.texts
        assert encoder.name is not None and texts is not None
        check_name(encoder.name)
        tokenizer = Tokenizer(
            encoder.model_copy(update={"max_length": LONGEST_TEXT, "windows": 1}),
            SentenceModules.load(encoder),
        )
        tokens = tokenizer(texts.take(self.random.permutation(len(texts))[:MAX_TEXTS]))
        lengths, frame = np.diff(tokens.offsets), len(tokenizer.prefix) + len(tokenizer.suffix)
        cut = (lengths > (encoder.max_length - frame) * encoder.windows).mean()
        yield f"in tokens: {_spread(lengths + frame)}" + " or more" * bool(tokens.truncated)
        yield (
            f"{cut:.1%} are cut at encoder.max_length {encoder.max_length}"
            + f" in {encoder.windows} windows" * (encoder.windows > 1)
        )
        if (
            unknown := (tokens.values == tokenizer.pretrained.unk_token_id).sum() / max(len(tokens.values), 1)
        ) > 0.05:
            yield f"{unknown:.0%} of the tokens are unknown to {encoder.name}: choose another encoder.name"

    def _repeats(self) -> Iterator[str]:
        """Describe duplicate texts, also across splits. Letter case and whitespace are ignored."""
        texts = pc.utf8_lower(
            pc.utf8_trim_whitespace(pc.replace_substring_regex(self.data.texts, r"\s+", " "))
        )
        first, filled = np.asarray(pc.index_in(texts, texts)), ~is_empty(texts)
        yield f"{((first != np.arange(len(first))) & filled).sum():,} nodes have the text of an earlier one"
        for name, other in [("valid", "train"), ("test", "train"), ("test", "valid")] * (
            self.data.labels_nodes
        ):
            nodes, others = (getattr(self.data, each).rows for each in (name, other))
            if len(leaked := nodes[np.isin(first[nodes], first[others]) & filled[nodes]]):
                example = self.data.ids[leaked[0]].as_py()
                yield f"{len(leaked):,} {name} nodes, such as {example!r}, have a {other} node's text"


def _relative(paths: str | list[str], folder: Path) -> object:
    if isinstance(paths, list):
        return [_relative(each, folder) for each in paths]
    return os.path.relpath(paths, folder) if Path(paths).is_absolute() else paths


def _spread(counts: Array) -> str:
    median, most = np.quantile(counts, [0.5, 0.95], method="inverted_cdf")
    return f"median {median:,}, 95% up to {most:,}, largest {counts.max():,}"
