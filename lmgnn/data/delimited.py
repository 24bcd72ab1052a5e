"""CSV and TSV, read without changing a value. Rows are numbered as a spreadsheet shows them."""

import csv as strict_csv
import re
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lmgnn.data.limits import LONGEST_ROW, check_size
from lmgnn.data.table import TEXT, Table, is_empty, plain
from lmgnn.errors import UserError
from lmgnn.storage.places import Place, open_stream

Keys = Sequence[Sequence[str]]  # the header has all the names of one of these
HEAD_BYTES, HEAD_ROWS = 1 << 20, 100  # the header is within both
SEPARATORS = "\t;,|"
NOT_UTF8 = "the text is not UTF-8. Save the file as UTF-8."


def read_delimited(path: Place, keys: Keys) -> Table:
    above, separator = _header(path, keys)
    skipped, ragged = list[int](), list[csv.InvalidRow]()

    def judge(row: csv.InvalidRow) -> str:
        if row.text.strip().strip(separator + " "):
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    try:
        reader = csv.open_csv(
            open_stream(path),
            # One thread gives row numbers in errors.
            csv.ReadOptions(block_size=LONGEST_ROW, use_threads=False, skip_rows=len(above)),
            csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=judge,
            ),
            csv.ConvertOptions(default_column_type=TEXT),
        )
        cells = reader.schema.empty_table()
        for batch in reader:
            cells = pa.concat_tables([cells, pa.table(batch)])
            check_size(path, len(cells), size=cells.nbytes)
    except pa.ArrowInvalid as error:
        raise UserError(_explain(path, error, ragged, separator)) from error
    if any(pc.any(pc.match_substring(column, "\n")).as_py() for column in cells.columns):
        _check_quotes(path, len(above), separator)

    for number, name in enumerate(cells.column_names):
        if name.startswith(" "):  # as in "id, text", where the cells have that space too
            cells = cells.set_column(number, name, pc.utf8_ltrim(cells.column(number), " "))
    notes = [f"{path}: the header is row {len(above) + 1}, and the rows above it are left out."]
    return _without_filler(Table(str(path), cells, notes=notes * any(above)), len(above) + 2, skipped)


def _header(path: Place, keys: Keys) -> tuple[list[bytes], str]:
    """The lines above the first one that names the `keys`, and that one's separator."""
    with open_stream(path) as stream:
        head = stream.read(HEAD_BYTES)
    lines = [line.strip(b" ") for line in head.removeprefix(b"\xef\xbb\xbf").splitlines()[:HEAD_ROWS]]
    if not (filled := [number for number, line in enumerate(lines) if line]):
        raise UserError(f"{path} is empty, or has no header in its first {HEAD_ROWS} rows.")
    if len(head) == HEAD_BYTES and len(lines) == 1:
        raise UserError(f"{path}, row 1: a header is limited to {HEAD_BYTES >> 20} MiB.")

    def has_keys(number: int) -> bool:
        cells = re.split(f"[{SEPARATORS}]", lines[number].decode(errors="replace").replace('"', ""))
        return any(set(map(plain, names)) <= set(map(plain, cells)) for names in keys)

    number = next(filter(has_keys, filled), filled[0])
    try:
        header, sniffer, separator = lines[number].decode(), strict_csv.Sniffer(), ","
    except UnicodeDecodeError:
        raise UserError(f"{path}, row {number + 1}: {NOT_UTF8}") from None
    sniffer.preferred = list(SEPARATORS)
    with suppress(strict_csv.Error):  # one column has no separator
        separator = sniffer.sniff(header[:2000], SEPARATORS).delimiter
    check_size(path, columns=header.count(separator) + 1)
    return lines[:number], separator


def _without_filler(table: Table, first_row: int, skipped: list[int]) -> Table:
    """Spreadsheets write an empty row as a line of commas, and joined files repeat their header."""
    cells, notes = table.cells, list(table.notes)
    blank = np.logical_and.reduce([is_empty(column) for column in cells.columns])
    repeats = np.logical_and.reduce(
        [np.asarray(pc.equal(*each)) for each in zip(cells.columns, cells.column_names, strict=True)]
    )
    if repeats.any():
        notes.append(f"{table.name}: {repeats.sum():,} rows repeat the header, and are left out.")
    numbers: range | np.ndarray = range(first_row, first_row + len(cells) + len(skipped))
    if (filler := blank | repeats).any() or skipped:
        numbers = np.delete(np.array(numbers), np.array(skipped, int) - first_row)[~filler]
        cells = cells.filter(~filler)
    return Table(table.name, cells, [(table.name, numbers)], notes)


def _explain(path: Place, error: Exception, ragged: list[csv.InvalidRow], separator: str) -> str:
    if ragged:
        row = ragged[0]
        return (
            f"{path}, row {row.number}: {row.actual_columns} cells, but the header has "
            f'{row.expected_columns}. A cell with a {separator!r}, a line break or a " at its start needs '
            f"quotes around it. The row starts with {row.text[:60]!r}."
        )
    if found := re.search(r"Row #(\d+): .* invalid UTF8", str(error)):
        return f"{path}, row {found[1]}: {NOT_UTF8}"
    if "straddl" in str(error):
        return f'{path} has a row longer than the limit of {LONGEST_ROW >> 20} MiB, or a " that never closes.'
    return f"Cannot read {path}: {str(error)[:200]!r}."


def _check_quotes(path: Place, above: int, separator: str) -> None:
    """A cell of several lines may be a stray quote that has swallowed rows, which pyarrow lets pass."""
    strict_csv.field_size_limit(LONGEST_ROW)
    with TextIOWrapper(open_stream(path), "utf-8-sig", "replace", newline="") as text:
        number = above + 1
        try:
            for row in strict_csv.reader(islice(text, above, None), delimiter=separator, strict=True):
                if separator == "\t" and any("\n" in c and c.count("\t") >= len(row) - 1 for c in row):
                    raise strict_csv.Error
                number += 1
        except strict_csv.Error:
            raise UserError(
                f'{path}, row {number}: a cell starts with a " that does not close at its end. Put such a '
                'cell in quotes, with each " in it doubled, or use Parquet.'
            ) from None
