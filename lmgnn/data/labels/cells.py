"""What the cells of a label column mean: no label, several labels, or a number to predict."""

import re
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.features import NUMBER
from lmgnn.data.fields import without_point_zero
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, is_empty

# Markers that programs write for a missing value, and that are not used as class names.
MISSING = [
    *("NaN", "nan", "NAN", "NULL", "null", "(null)", "\\N", "<NA>", "NaT"),
    *("-nan", "#n/a", "(blank)", "<null>", "[NULL]"),
    *("#N/A", "#NA", "#NULL!", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!"),
]
# Words that could be either a class or a missing value, in any letter case.
DOUBTFUL = [
    *("na", "n/a", "n.a.", "nan", "null", "nil", "none", "?", "??", "???", "-", "--", "."),
    *("unknown", "unk", "missing", "undefined", "unlabelled", "unlabeled", "tbd", "not available"),
]
SENTINELS = ["-1", "-9", "-99", "-100", "-999", "-9999"]  # doubtful where no other label is negative
FEW_VALUES, MANY_VALUES = 20, 50
EMPTY_LISTS = ["set()", "character(0)", "()"]
LIST = r"(?s)^(\[.*\]|\{.*\}|c?\(\s*['\"].*\)|(<[^<>]+>)+|set\(\)|character\(0\)|\(\))$"
LIST_ITEM = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s][^,]*)""")


def as_text(cells: pa.Array) -> pa.Array:
    """Normalise cells for comparison with settings: as trimmed text, with 1 for 1.0."""
    return without_point_zero(pc.utf8_trim_whitespace(cells.cast(TEXT))).fill_null("")


def means_no_label(cells: pa.Array, config: DataConfig) -> Array:
    """Mark the cells listed in `data.unlabelled` or `MISSING`. With `data.unlabelled=[]`, mark none."""
    if config.unlabelled == ():
        return np.zeros(len(cells), bool)
    distinct = pc.unique(cells)
    markers = as_text(pa.array([*MISSING, *(config.unlabelled or ())]))
    return np.asarray(pc.is_in(cells, distinct.filter(pc.is_in(as_text(distinct), markers))))


def is_doubtful_word(cells: pa.Array) -> Array:
    return np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array(DOUBTFUL, TEXT)))


def with_one_spelling(names: pa.Array) -> pa.Array:
    """Merge names that differ only by a final .0, by outer spaces, or in how Unicode composes an accent."""
    if names.type != TEXT:
        return names
    distinct = pc.unique(names)
    usual = as_text(pa.array([normalize("NFC", name) for name in distinct.to_pylist()], TEXT))
    return names if len(pc.unique(usual)) == len(distinct) else usual.take(pc.index_in(names, distinct))


def parse_lists(cells: pa.Array) -> pa.Array:
    """Make lists of text cells such as "['a', 'b']", as pandas, NumPy, JSON, Postgres and R print them."""
    distinct = pc.unique(cells)
    texts = pc.utf8_trim_whitespace(distinct).fill_null("")
    is_list = np.asarray(pc.match_substring_regex(texts, LIST))
    is_marker = is_doubtful_word(texts) | np.asarray(pc.is_in(texts, pa.array(["", *MISSING], TEXT)))
    is_from_r = pc.any(pc.starts_with(texts, 'c("')).as_py()  # R writes a single item without c()
    if not is_list.any() or not (is_from_r or (is_list | is_marker).all()):
        return cells
    lists = [
        _items(text) if listed else [text] for text, listed in zip(texts.to_pylist(), is_list, strict=True)
    ]
    if max(map(len, lists)) < 2 and not pc.any(pc.match_substring_regex(texts, "['\"]")).as_py():
        return cells  # names such as [removed]
    if _are_intervals([each for each, listed in zip(lists, is_list, strict=True) if listed]):
        return cells
    return pa.array(lists, pa.large_list(TEXT)).take(pc.index_in(cells, distinct))


def _are_intervals(lists: list[list[str]]) -> bool:
    """Return whether the lists are consecutive bins, such as [0, 10] and [11, 20]."""
    if not all(len(each) == 2 and all(re.match(NUMBER, item) for item in each) for each in lists):
        return False
    bounds = np.array(sorted([float(low), float(high)] for low, high in lists))
    return bool((np.diff(bounds.ravel()) >= 0).all() and np.ptp(bounds) > 2 * len(bounds))


def _items(text: str) -> list[str]:
    if text in EMPTY_LISTS or text.startswith("<"):
        return re.findall("<(.+?)>", text)
    inner = text.removeprefix("c")[1:-1]
    if re.fullmatch(r"[-\d.\s]*", inner):  # NumPy puts no commas between numbers
        return inner.split()
    return [re.sub(r"\\(['\"\\])", r"\1", "".join(item)).strip() for item in LIST_ITEM.findall(inner)]


def far_sentinels(values: Array) -> list[str]:
    """List extreme values such as -999 or 999999 that lie farther from the others than the others' range."""
    distinct = np.unique(values[~np.isnan(values)])
    nines = {value: f"{value:.0f}" for value in (*distinct[:2], *distinct[-2:])}
    nines = {value: text for value, text in nines.items() if re.fullmatch("-?99+", text) and value % 1 == 0}
    rest = np.setdiff1d(distinct, list(nines))
    if len(rest) < 2:
        return []
    return [text for value, text in nines.items() if np.abs(rest - value).min() > np.ptp(rest)]


def is_measured(cells: pa.Array, config: DataConfig, exact: bool) -> bool | None:
    """Return True if the cells are regression targets, False if they are classes, and None if unclear."""
    if pa.types.is_nested(cells.type):
        return False
    tally = pc.value_counts(cells.filter(~is_empty(cells) & ~means_no_label(cells, config)))
    texts, counts = pc.utf8_trim_whitespace(tally.field(0).cast(TEXT)), np.asarray(tally.field(1))
    counted = np.ones(len(texts), bool) if exact else ~is_doubtful_word(texts)
    is_number = np.asarray(pc.match_substring_regex(texts, NUMBER))
    if is_number.sum() <= 0.8 * counted.sum():  # otherwise a few stray cells are refused later
        return False
    values, rows = np.asarray(texts.filter(is_number).cast(pa.float64())), counts[counted].sum()
    if (values % 1).any():
        return bool(len(values) > min(rows / 2, MANY_VALUES if exact else FEW_VALUES))
    if exact or pc.any(pc.match_substring_regex(texts, r"^0\d")).as_py():  # 007 is a code
        return False
    values, places = np.unique(values, return_inverse=True)
    return _are_measurements(values, np.bincount(places, counts[is_number]))


def _are_measurements(values: Array, counts: Array) -> bool | None:
    """Return whether whole numbers are measurements (True), classes (False) or unclear (None).

    `values` are distinct and ascending, and `counts` says how often each occurs.

    Classes are numbered from 0 or 1, or are codes far apart that each recur. Measurements seldom recur, or
    fill their range, with neighbouring values about equally common.
    """
    if values[0] < 0 <= values[min(1, len(values) - 1)]:  # it may stand for a missing label
        values, counts = values[1:], counts[1:]
    if len(values) < 10 or not np.isfinite(values).all():
        return False
    is_numbered = values[0] in (0, 1) and len(values) > values[-1] / 2
    if len(values) > counts.sum() / 2:
        return not is_numbered
    if len(values) <= FEW_VALUES:
        return False
    steps = np.diff(values)
    has_neighbour = steps == steps.min()
    is_smooth = _is_smooth(counts) and np.average(has_neighbour, weights=counts[:-1]) > 0.5
    if is_numbered:
        return None if is_smooth or (len(values) > MANY_VALUES and counts.mean() < FEW_VALUES) else False
    if is_smooth or has_neighbour.mean() > 0.5 or np.median(counts) <= 2:
        return True if is_smooth or len(values) > MANY_VALUES else None
    return None if len(values) > MANY_VALUES else False


def _is_smooth(counts: Array) -> bool:
    """Return whether neighbouring counts are similar. Sorted counts are excluded: classes often have them."""
    changes = np.diff(np.log(counts))
    is_sorted = (changes <= 0).all() or (changes >= 0).all()
    return not is_sorted and bool(changes.var() < 0.5 * np.log(counts).var())
