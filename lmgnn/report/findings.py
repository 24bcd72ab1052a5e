"""The numbers behind the report. They come from validation and training nodes, never from test labels."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lmgnn.config import Metric
from lmgnn.data.dataset import Examples
from lmgnn.data.metrics import score
from lmgnn.data.store import Manifest
from lmgnn.io.sharded import Array

CLASSES_LISTED, CLASSES_CROSSED, EXAMPLES, BINS = 100, 12, 6, 10
MIN_IN_BAND = 20  # of the highest degrees


@dataclass(frozen=True)
class Sample:
    """A sample of training or validation nodes, with their embeddings."""

    part: Examples
    before: Array  # their pretrained embeddings
    after: Array | None = None  # their tuned embeddings
    inverse_labels: Array | None = None
    ids: pa.Array | None = None
    texts: pa.Array | None = None


@dataclass(frozen=True)
class Evidence:
    """The arrays of a run that the report is computed from."""

    logits: dict[str, Array]  # of the validation nodes: the result first, then each baseline, by name
    mapped: Sample | None = None  # for the t-SNE maps; only in node classification
    paired: Sample | None = None
    degrees: Array | None = None  # of the validation nodes

    @property
    def result(self) -> Array:
        return next(iter(self.logits.values()))


def indicators(labels: Array, classes: int) -> Array:
    """Return the labels as a mask [nodes, classes], without the classes that training never saw."""
    return labels[:, :classes] > 0 if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def by_class(data: Manifest, evidence: Evidence) -> list[dict[str, object]]:
    """Return each class's counts and validation scores, with the commonest training classes first."""
    classes = len(data.classes)
    truth = indicators(data.valid.labels, classes)
    trained = indicators(data.train.labels, classes).sum(axis=0)
    said = [
        (z > 0) & (data.valid.labels[:, :classes] >= 0)
        if data.multilabel
        else indicators(z.argmax(axis=1), classes)
        for z in evidence.logits.values()
    ]
    return [
        {
            "name": data.classes[c].as_py(),
            "train": int(trained[c]),
            "valid": int(truth[:, c].sum()),
            "precision": _share(truth[:, c] & said[0][:, c], said[0][:, c].sum()),
            "recall": _share(truth[:, c] & said[0][:, c], truth[:, c].sum()),
            "f1": [
                _share(truth[:, c] & each[:, c], (truth[:, c].sum() + each[:, c].sum()) / 2) for each in said
            ],
            "missed": int((truth[:, c] & ~said[0][:, c]).sum()),
            "false": int((~truth[:, c] & said[0][:, c]).sum()),
        }
        for c in np.argsort(-trained, kind="stable")[:CLASSES_LISTED]
    ]


def by_degree(data: Manifest, evidence: Evidence, metric: Metric) -> dict[str, dict[str, float | None]]:
    """Return each predictor's validation score by range of degrees. A key names the range and its size."""
    degrees, scores = evidence.degrees, {}
    assert degrees is not None
    bands = np.frexp(degrees)[1]
    bands = bands.clip(max=np.sort(bands)[-MIN_IN_BAND:][0])
    for band in np.unique(bands):
        inside = bands == band
        span = "-".join(map(str, np.unique([degrees[inside].min(), degrees[inside].max()])))
        scores[f"{span}\n({inside.sum():,})"] = {
            name: score(metric, logits[inside], data.valid.labels[inside])
            for name, logits in evidence.logits.items()
        }
    return scores


def confusions(data: Manifest, evidence: Evidence) -> tuple[list[object], list[list[int]]]:
    """Return the classes involved in the most mistakes, and their confusion matrix.

    A row is a true class and a column is a predicted one. A last column counts all other predictions.
    """
    truth, said = data.valid.labels, evidence.result.argmax(axis=1)
    mistakes = np.bincount(
        np.concatenate([truth, said])[np.tile(truth != said, 2)], minlength=len(data.classes)
    )
    shown = np.sort(np.argsort(-mistakes[: len(data.classes)], kind="stable")[:CLASSES_CROSSED])
    pairs = Counter(zip(truth.tolist(), said.tolist(), strict=True))
    counts = [[pairs[row, column] for column in shown] for row in shown]
    rest = [int((truth == row).sum()) - sum(each) for row, each in zip(shown, counts, strict=True)]
    return data.classes.take(shown).to_pylist(), [[*a, b] for a, b in zip(counts, rest, strict=True)]


def flattened(vectors: Array) -> Array:
    """Project `vectors` [nodes, width] to [nodes, 2] by t-SNE."""
    from sklearn.manifold import TSNE

    vectors = vectors.astype(np.float32)
    if len(vectors) < 5 or not np.ptp(vectors, axis=0).any():
        return np.pad(vectors, [(0, 0), (0, 1)])[:, :2]
    tsne = TSNE(perplexity=min(30, len(vectors) / 4), max_iter=400, init="random", random_state=0)
    return np.asarray(tsne.fit_transform(vectors))


@dataclass(frozen=True)
class Similarities:
    """Cosine similarities of embeddings, labels and inverse labels, for all pairs of some training nodes."""

    pairs: Array  # [pairs, 2], of nodes
    text: Array
    labels: Array
    inverse: Array
    differ: Array  # whether the two nodes' labels differ

    @classmethod
    def of(cls, sample: Sample, classes: int) -> "Similarities":
        assert sample.inverse_labels is not None
        upper = np.triu_indices(len(sample.part), 1)
        centred = sample.before - sample.before.mean(axis=0, dtype=np.float32)
        has = indicators(sample.part.labels, classes)
        text, labels, inverse = (_cosines(part)[upper] for part in (centred, has, sample.inverse_labels))
        kinds = np.unique(has, axis=0, return_inverse=True)[1]
        return cls(
            sample.part.rows[np.stack(upper, axis=1)],
            text,
            labels,
            inverse,
            kinds[upper[0]] != kinds[upper[1]],
        )

    def binned(self) -> Array:
        """Return the mean text, label and inverse-label similarity [3, bins], in bins of text similarity."""
        bins = np.digitize(self.text, np.linspace(self.text.min(), self.text.max(), BINS + 1)[1:-1])
        kinds = np.stack([self.text, self.labels, self.inverse])
        return np.stack([kinds[:, bins == each].mean(axis=1) for each in np.unique(bins)], axis=1)

    def correlation(self, values: Array) -> float | None:
        return float(np.corrcoef(self.text, values)[0, 1]) if values.std() * self.text.std() > 1e-9 else None

    def clashes(self) -> Array:
        """Return the indices of the pairs with the most similar texts among those whose labels differ."""
        differing = np.flatnonzero(self.differ & (self.labels < 0.5))
        return differing[np.argsort(-self.text[differing], kind="stable")[:EXAMPLES]]


def _cosines(rows: Array) -> Array:
    rows = rows.astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
    return np.asarray(rows @ rows.T)


def _share(hits: Array, total: float) -> float | None:
    return float(hits.sum() / total) if total else None
