"""Times of nodes and edges, and the edges that let nothing later reach a score."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.features import NUMBER
from lmgnn.data.layout import USUAL_TIMES
from lmgnn.data.table import Table, is_empty
from lmgnn.errors import UserError
from lmgnn.store import Array

ISO_DATE = r"^\d{4}-(0[1-9]|1[0-2])(-\d\d([T ]\d\d:\d\d.*)?)?$"
YEAR, MONTH, DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
YEAR_FIRST = rf"^{YEAR}({MONTH}({DAY}\d*)?)?$"  # 20241231 sorts as its date does
YEAR_LAST = rf"^(\d\d?\.(19|20)\d\d?|[0-3]?\d([0-3]\d)?{YEAR})$"  # 11.2020 or 31122020; a float drops the 0
TRAINING_PERIODS = 5


def read_times(table: Table, column: str, key: str = "data.split") -> Array:
    """Return each row's time as a float, and infinity where the cell is empty."""
    cells = pc.utf8_trim_whitespace(table.text(column, key))
    _refuse_dates_as_numbers(table, column, cells.filter(~is_empty(cells)))
    return parse_times(table, column, cells)


def parse_times(table: Table, column: str, cells: pa.Array) -> Array:
    times, rows = np.full(len(cells), np.inf), np.flatnonzero(~is_empty(cells))
    if not len(rows):
        return times
    numbers, dates = (np.asarray(pc.match_substring_regex(cells, form)) for form in (NUMBER, ISO_DATE))
    wrong = ~(numbers if numbers[rows[0]] else dates) & ~is_empty(cells)
    table.refuse(wrong, cells, f"{column} is {{}}. Times must all be numbers, or all dates like 2024-12-31.")
    if numbers[rows[0]]:
        times[rows] = cells.take(rows).cast(pa.float64())
        return times
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy takes zones into account, and warns of that
            times[rows] = np.array(cells.take(rows).to_pylist(), "datetime64[us]").astype(np.int64)
    except ValueError as error:
        raise UserError(f"Column {column!r} of {table.name} has a bad date: {error}.") from None
    return times


def _refuse_dates_as_numbers(table: Table, column: str, cells: pa.Array) -> None:
    distinct = pc.unique(cells)

    def match(pattern: str) -> Array:
        return np.asarray(pc.match_substring_regex(distinct, pattern))

    ends_in_year = match(YEAR_LAST).all() and not match(YEAR_FIRST).all()
    has_short_months = (
        match(rf"^{YEAR}\.([1-9]|1[0-2])$").all() and match(r"\.1[0-2]$").any() and match(r"\.[2-9]$").any()
    )
    if len(distinct) and (ends_in_year or has_short_months):
        raise UserError(
            f"Column {column!r} of {table.name} has times such as {distinct[0].as_py()!r}. They look like "
            "dates, and as numbers they would be out of order. Write them like 2020-11 or 2020-11-30, "
            "or set data.split to another column."
        )


def edge_time_column(edges: Table, config: DataConfig) -> str | None:
    """Name the edges' own times, where the nodes are split by time."""
    if config.edge_time != "auto":
        return config.edge_time
    return next((name for name in (str(config.split), *USUAL_TIMES) if name in edges), None)


def with_first_edges(node_times: Array, src: Array, dst: Array, edge_times: Array) -> Array:
    """Give each node without a time that of its first edge."""
    firsts = np.full(len(node_times), np.inf)
    for ends in (src, dst):
        np.minimum.at(firsts, ends, edge_times)
    return np.where(np.isinf(node_times), firsts, node_times)


def forward_in_time(
    src: Array, dst: Array, src_times: Array, dst_times: Array, edge_times: Array | None, directed: bool
) -> tuple[Array, Array, Array]:
    """Return the directed edges whose source and own time are not after their target, and each one's row.

    Along these, nothing later reaches a node in any number of hops.
    """
    since = (
        np.maximum(src_times, dst_times)
        if edge_times is None
        else np.maximum.reduce([src_times, dst_times, edge_times])
    )
    forward = np.flatnonzero(since <= dst_times)
    backward = np.empty(0, np.int64) if directed else np.flatnonzero(since <= src_times)
    return np.r_[src[forward], dst[backward]], np.r_[dst[forward], src[backward]], np.r_[forward, backward]


def period_starts(times: Array, train: Array, valid: Array, test: Array) -> dict[str, float]:
    """Cut timed edges into periods: several for training, then one each for validation and test.

    An edge is predicted from the graph as it was when its period began, so training sees what scoring will.
    """
    shares = np.arange(TRAINING_PERIODS) / TRAINING_PERIODS
    *early, last = np.unique(np.r_[times.min(), np.quantile(times[train], shares[1:], method="lower")])
    starts = {f"train {number}": start for number, start in enumerate(early)} | {"train": last}
    valid_start = times[valid].min()
    return starts | {"valid": valid_start, "test": times[test].min() if len(test) else np.inf}
