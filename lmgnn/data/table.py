"""One CSV, TSV or Parquet file, read without changing a value."""

import csv as strict_csv
from dataclasses import dataclass
from io import TextIOWrapper

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from lmgnn.errors import UserError
from lmgnn.storage.places import Place, explained, for_arrow, open_stream
from lmgnn.store import Array

LONGEST_ROW = 64 << 20  # bytes
CSV_FORM = (
    "It must be UTF-8, with the header in its first row and commas between cells (tabs in a .tsv file)."
)


@dataclass(frozen=True)
class Table:
    name: str  # for messages
    cells: pa.Table

    @classmethod
    def read(cls, path: Place) -> "Table":
        with explained("read", path):
            if not path.exists():
                raise UserError(f"{path} does not exist.")
        is_parquet = path.suffix.lower() in (".parquet", ".pq")
        try:
            cells = parquet.read_table(**for_arrow(path)) if is_parquet else _csv(path)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            cause = repr(str(error))[1:-1]  # it quotes the row, which may hold anything
            raise UserError(
                f"Cannot read {path}: {cause}. {'' if is_parquet else CSV_FORM}".strip()
            ) from error
        return cls(str(path), cells)

    def __contains__(self, column: str) -> bool:
        return bool(self._matches(column))

    def column(self, column: str, key: str | None = None) -> pa.Array:
        """The column of that name, in any letter case. `key` is the setting that names it."""
        matches = self._matches(column)
        if len(matches) > 1:
            raise UserError(f"{self.name} has {len(matches)} columns called {column!r}.")
        if not matches:
            found = ", ".join(repr(name[:60]) for name in self.cells.column_names[:20])
            fix = f" Set {key} to one of them." if key else ""
            raise UserError(f"{self.name} has no column {column!r}. Its first row has {found}.{fix}")
        values = self.cells.column(matches[0])
        if values.type == pa.uuid():
            values = pa.chunked_array([[each and str(each) for each in values.to_pylist()]], pa.string())
        if isinstance(values.type, pa.BaseExtensionType):
            values = values.cast(values.type.storage_type)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if pa.types.is_string(values.type) or pa.types.is_string_view(values.type):
            values = values.cast(pa.large_string())
        return values.combine_chunks()

    def text(self, column: str, key: str | None = None) -> pa.Array:
        """The column as strings, with "" for a missing value."""
        values = self.column(column, key)
        try:
            return pc.if_else(is_empty(values), "", values.cast(pa.large_string()))
        except pa.ArrowException as error:
            raise UserError(f"Column {column!r} of {self.name} holds {values.type}, not text.") from error

    def refuse(self, wrong: Array, values: pa.Array, problem: str) -> None:
        """Raise an error about the first row where `wrong` holds. `problem` has {} for its value."""
        if len(rows := np.flatnonzero(wrong)):
            others = f" {len(rows) - 1:,} more rows have the same problem." if len(rows) > 1 else ""
            value = repr(values[rows[0]].as_py())[:200]
            raise UserError(f"{self.name}, data row {rows[0] + 1}: {problem.replace('{}', value)}{others}")

    def _matches(self, column: str) -> list[int]:
        names = self.cells.column_names
        exact = [i for i, name in enumerate(names) if name == column]
        return exact or [i for i, name in enumerate(names) if name.strip().lower() == column.strip().lower()]


def is_empty(values: pa.Array) -> Array:
    """Which cells hold nothing: null, NaN or blank text."""
    empty = pc.is_null(values, nan_is_null=True)
    if pa.types.is_large_string(values.type):
        empty = pc.or_kleene(empty, pc.equal(pc.utf8_trim_whitespace(values), ""))
    return np.asarray(empty)


def _csv(path: Place) -> pa.Table:
    delimiter = "\t" if ".tsv" in path.name.lower() else ","
    cells = csv.read_csv(
        open_stream(path),
        csv.ReadOptions(block_size=LONGEST_ROW, use_threads=False),  # one thread gives row numbers in errors
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=_skip_blank),
        csv.ConvertOptions(default_column_type=pa.large_string()),
    )
    if any(pc.any(pc.match_substring(column, "\n")).as_py() for column in cells.columns):
        _check_quotes(path, delimiter)
    # Spreadsheets write an empty row as a line of commas.
    blank = np.logical_and.reduce([is_empty(column) for column in cells.columns])
    return cells.filter(~blank) if blank.any() else cells


def _check_quotes(path: Place, delimiter: str) -> None:
    """A cell of several lines may be a stray quote that has swallowed rows, which pyarrow lets pass."""
    strict_csv.field_size_limit(LONGEST_ROW)
    with TextIOWrapper(open_stream(path), "utf-8-sig", newline="") as text:
        rows, line = strict_csv.reader(text, delimiter=delimiter, strict=True), 1
        try:
            for row in rows:
                if delimiter == "\t" and any(
                    "\n" in cell and cell.count("\t") >= len(row) - 1 for cell in row
                ):
                    raise strict_csv.Error
                line = rows.line_num + 1
        except strict_csv.Error:
            raise UserError(
                f'{path}, line {line}: a cell starts with a " that does not close at its end. Put such a '
                'cell in quotes, with each " in it doubled, or use Parquet.'
            ) from None


def _skip_blank(row: csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"
