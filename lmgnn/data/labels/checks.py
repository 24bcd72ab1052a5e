"""Checks for labels that would train without an error but give a wrong result. Each error names its fix."""

import json
from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.features import FORMATTED_NUMBER, NUMBER
from lmgnn.data.labels.cells import FEW_VALUES, MISSING, SENTINELS, as_text, is_doubtful_word
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array

MAX_CLASSES = 20_000
MIN_EXAMPLES, MIN_HELD_OUT = 8, 4  # the fewest examples for which a proportion is meaningful
NEARLY_ALL = 0.8
SEPARATORS = ";|,:+/ "
AS_WRITTEN = "If each cell really is one class, set data.exact_labels=true."


def check_doubtful(
    source: str, used: pa.Array, every: pa.Array, config: DataConfig, also: Sequence[str] = ()
) -> None:
    """Refuse cells of the `used` examples that could mean no label. `every` has the whole column."""
    cells = as_text(pc.unique(every))
    present = set(cells.to_pylist())
    if config.unlabelled is not None and present.issuperset(
        as_text(pa.array(config.unlabelled, pa.string())).to_pylist()
    ):
        return
    negative = set(cells.filter(pc.match_substring_regex(cells, r"^-\.?\d")).to_pylist())
    doubtful = {*cells.filter(is_doubtful_word(cells)).to_pylist(), *also}
    if len(negative) == 1 and present - doubtful - {"", *MISSING} != {"-1", "1"}:
        doubtful |= negative.intersection(SENTINELS)
    if not doubtful:
        return
    texts = as_text(used)
    found = Counter(texts.filter(pc.is_in(texts, pa.array(doubtful, texts.type))).to_pylist())
    if found:
        kept = sorted(present.intersection(MISSING))
        raise UserError(
            f"{source} has {' and '.join(map(repr, found))} on {found.total():,} examples, which could be a "
            f"label or could mean none. If it means none, set {_setting(list(found))}. "
            f"If it is a label, set {_setting(kept)}."
        )


def _setting(cells: list[str]) -> str:
    if len(cells) == 1 and cells[0] != "null" and cells[0].lstrip("-").isalnum():
        return f"data.unlabelled={cells[0]}"
    return f"'data.unlabelled={json.dumps(cells, separators=(',', ':'))}'"


def check_not_vectors(source: str, rows: Array, names: pa.Array, exact: bool) -> None:
    """Refuse lists of one length that hold flags or measurements, and not the names of labels."""
    lengths = np.unique(np.unique(rows, return_counts=True)[1])
    if len(lengths) != 1 or lengths[0] == 1:
        return
    distinct = pc.utf8_lower(as_text(pc.unique(names)))
    if {each.removesuffix(".") for each in distinct[:5].to_pylist()} <= {"0", "1", "true", "false"}:
        raise UserError(
            f"{source} holds rows of 0 and 1. List the names or numbers of each example's labels instead, "
            "such as 0 and 2 for 1, 0, 1, or give each label a column."
        )
    if not exact and pc.sum(pc.match_substring_regex(distinct, r"^-?\d*\.\d")).as_py() > FEW_VALUES:
        raise UserError(f"{source} holds rows of measurements. To predict them, give each a column.")


def check_single_labels(source: str, names: pa.Array) -> None:
    """Refuse classes that are really several labels, numbers or ids. `names` has one for each example."""
    distinct = pc.utf8_trim_whitespace(pc.unique(names).cast(pa.large_string()))
    is_formatted = np.asarray(pc.match_substring_regex(distinct, FORMATTED_NUMBER))
    odd = distinct.filter(is_formatted & ~np.asarray(pc.match_substring_regex(distinct, NUMBER)))
    if len(odd) and len(distinct) > FEW_VALUES and is_formatted.mean() > NEARLY_ALL:
        raise UserError(
            f"{source} holds numbers such as {odd[0].as_py()!r}. To predict them, write them like 1234.5. "
            f"For several labels in a cell, set data.label_separator. {AS_WRITTEN}"
        )
    classes = distinct[:MAX_CLASSES].to_pylist()
    for separator in SEPARATORS:
        if example := _joined_example(classes, separator):
            raise UserError(
                f"{source} has cells such as {example[:80]!r}, which look like several labels. "
                f"If so, set data.label_separator='{separator}'. {AS_WRITTEN}"
            )
    if len(names) >= MIN_EXAMPLES and len(distinct) > NEARLY_ALL * len(names):
        raise UserError(
            f"{source} has {len(distinct):,} different labels on {len(names):,} examples, such as "
            f"{classes[0][:80]!r}, so it looks like names or ids. Set data.label to the column of classes; "
            "or data.regression=true for numbers, data.label_separator for several labels in a cell, "
            f"or task=link for no labels. {AS_WRITTEN}"
        )


def _joined_example(classes: list[str], separator: str) -> str | None:
    """Return a class that is a combination of labels, if the classes look like such combinations."""
    parts = {name: {part.strip() for part in name.split(separator)} - {""} for name in classes}
    joined = [name for name in classes if len(parts[name]) > 1]
    if not joined:
        return None
    labels, alone = set().union(*parts.values()), set(classes)
    # The other separators also occur within names, as in "very good".
    is_usual = separator in ";|," or all(name.startswith(separator) for name in classes)
    if len(labels) * (1 if is_usual else 2) < len(classes) and len(set(map(len, parts.values()))) > 1:
        return joined[0]
    return next((name for name in joined if is_usual and parts[name] <= alone), None)


def check_held_out(source: str, split: str, names: pa.Array, classes: pa.Array) -> None:
    """Refuse a validation or test split whose labels mostly never occur in training."""
    unseen = names.filter(pc.invert(pc.is_in(names, classes)))
    if len(names) >= MIN_HELD_OUT and 2 * len(unseen) > len(names):
        raise UserError(
            f"{source}: {len(unseen):,} of the {len(names):,} {split} labels, such as {unseen[0].as_py()!r}, "
            f"never occur in training, which has {repr(classes[:5].to_pylist())[:200]}. They may be spelled "
            "otherwise, stand for no label (data.unlabelled) or be numbers to predict (data.regression), "
            "or the split may follow the label (data.split_by). "
            "To count them as wrong, set data.exact_labels=true."
        )


def check_lookalikes(source: str, names: pa.Array) -> None:
    """Refuse labels that differ only in letter case or a full stop, or as true and 1 do."""
    first: dict[str, object] = {}
    for name in pc.unique(names).to_pylist():
        usual = normalize("NFKC", str(name)).casefold().rstrip(".")
        other = first.setdefault({"true": "1", "false": "0"}.get(usual, usual), name)
        if other != name:
            raise UserError(
                f"{source} has both {other!r} and {name!r}. If they are one label, spell them alike. "
                "If they are two, set data.exact_labels=true."
            )


def check_classes(classes: pa.Array, multilabel: bool) -> None:
    if len(classes) < (1 if multilabel else 2):
        raise UserError(f"The training examples have too few classes to learn from: {classes.to_pylist()}.")
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"The training examples have {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check data.label, and set data.label_separator if a cell holds several labels."
        )
