"""Times of nodes and edges, and the edge filters that keep the future from leaking into a score."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.features import NUMBER
from lmgnn.data.labels.cells import MISSING
from lmgnn.data.layout import TIME_WORDS, USUAL_TIMES, input_columns
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, Table, is_empty, plain, words

ISO_DATE = r"^\d{4}-(0[1-9]|1[0-2])(-\d\d([T ]\d\d:\d\d.*)?)?$"
YEAR, MONTH, DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
YEAR_FIRST = rf"^{YEAR}({MONTH}({DAY}\d*)?)?$"  # 20241231 sorts as its date does
YEAR_LAST = rf"^(\d\d?\.(19|20)\d\d?|[0-3]?\d([0-3]\d)?{YEAR})$"  # 11.2020 or 31122020; a float drops the 0
SHORT_YEAR_LAST = rf"^(0?[1-9]|[12]\d|3[01]){MONTH}\d\d$"  # 311220, which could also be in 2031
FEW_DATES = 10
ANY_DATE = r"^\d{1,4}[-/]\d\d?[-/]\d\d"
TRAINING_PERIODS, FIRST_ROWS = 5, 100


def read_times(table: Table, column: str, key: str = "data.split", is_whole: bool = True) -> Array:
    """Return each row's time as a float, and infinity where it has none.

    With `is_whole`, numbers that look like dates and would sort wrongly, such as 31122020, are refused. That
    needs the whole table, because a few rows may look so by chance.
    """
    cells = pc.utf8_trim_whitespace(table.text(column, key))
    cells = pc.if_else(pc.is_in(cells, pa.array(["NA", *MISSING], TEXT)), "", cells)
    if pc.any(pc.match_substring_regex(cells, "/|UTC$")).as_py():
        cells = pc.replace_substring_regex(cells, r"^(\d{4})/(\d\d)/", r"\1-\2-")
        cells = pc.replace_substring_regex(cells, " UTC$", "")
    if is_whole:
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
    has_short_years = (
        len(distinct) > FEW_DATES and match(SHORT_YEAR_LAST).all() and not match(YEAR_FIRST).all()
    )
    if len(distinct) and (ends_in_year or has_short_months or has_short_years):
        raise UserError(
            f"Column {column!r} of {table.name} has times such as {distinct[0].as_py()!r}. They look like "
            "dates, and as numbers they would be out of order. Write them like 2020-11 or 2020-11-30, "
            "or set data.split to another column."
        )


def edge_time_column(edges: Table, config: DataConfig) -> str | None:
    """Return the name of the edges' time column, or None, for a split of the nodes by time."""
    if config.edge_time != "auto":
        return config.edge_time
    return next((name for name in (str(config.split), *USUAL_TIMES) if name in edges), None)


def check_edges_have_no_times(edges: Table, config: DataConfig) -> None:
    """Refuse an unread column that may hold times, by its name or its cells, as later edges would leak."""
    start, used = edges.cells.slice(0, FIRST_ROWS), set(map(plain, input_columns(config)))
    for name, cells in zip(start.column_names, start.columns, strict=True):
        is_dated = pa.types.is_temporal(cells.type) or (
            cells.type in (TEXT, pa.string()) and pc.any(pc.match_substring_regex(cells, ANY_DATE)).as_py()
        )
        if plain(name) not in used and (is_dated or set(words(name)) & set(TIME_WORDS)):
            raise UserError(
                f"Column {name!r} of {edges.name} may say when each edge arose. If so, set "
                f"data.edge_time={name}, to keep later edges out. If not, set data.edge_time=none."
            )


def with_first_edges(node_times: Array, src: Array, dst: Array, edge_times: Array) -> Array:
    """Return `node_times` [nodes], with each missing time replaced by that of the node's earliest edge."""
    firsts = np.full(len(node_times), np.inf)
    for ends in (src, dst):
        np.minimum.at(firsts, ends, edge_times)
    return np.where(np.isinf(node_times), firsts, node_times)


def forward_in_time(
    src: Array, dst: Array, src_times: Array, dst_times: Array, edge_times: Array | None, directed: bool
) -> tuple[Array, Array, Array]:
    """Return the source, target and input row of each directed edge that leads forward in time.

    Neither the edge nor its source may be later than its target. So nothing later reaches a node along these
    edges, in any number of hops.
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
    """Return the start time of each period of the edges: several for training, then validation and test.

    An edge is predicted from the graph as it was when its period began, so training sees what scoring will.
    """
    shares = np.arange(TRAINING_PERIODS) / TRAINING_PERIODS
    *early, last = np.unique(np.r_[times.min(), np.quantile(times[train], shares[1:], method="lower")])
    starts = {f"train {number}": start for number, start in enumerate(early)} | {"train": last}
    valid_start = times[valid].min()
    return starts | {"valid": valid_start, "test": times[test].min() if len(test) else np.inf}
