"""CSV and TSV, read without changing a value. Rows are numbered as a spreadsheet shows them."""

import csv as strict_csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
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
    above, header, separator = _header(path, keys)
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
        if "Empty CSV file" not in str(error):
            raise UserError(_explain(path, error, ragged, separator)) from error
        names = next(strict_csv.reader([header], delimiter=separator))  # with no line break after it
        cells = pa.schema([(name, TEXT) for name in names]).empty_table()

    notes = [f"{path}: the header is row {len(above) + 1}, and the rows above it are left out."] * any(above)
    with open_stream(path) as stream:
        if any(b'"' in block for block in iter(lambda: stream.read(HEAD_BYTES), b"")):
            notes += _check_quotes(path, len(above), separator)
    return _unspaced(_without_filler(Table(str(path), cells, notes=notes), len(above) + 2, skipped))


def _header(path: Place, keys: Keys) -> tuple[list[bytes], str, str]:
    """The lines above the first one that names the `keys`, that line, and its separator."""
    with open_stream(path) as stream:
        head = stream.read(HEAD_BYTES)
    lines = [line.strip(b" ") for line in head.removeprefix(b"\xef\xbb\xbf").splitlines()[:HEAD_ROWS]]
    if not (filled := [number for number, line in enumerate(lines) if line]):
        raise UserError(f"{path} is empty, or has no header in its first {HEAD_ROWS} rows.")
    if len(head) == HEAD_BYTES and len(lines) == 1:
        raise UserError(f"{path}, row 1: a header is limited to {HEAD_BYTES >> 20} MiB.")

    def cells(number: int, separator: str) -> list[str]:
        return [
            plain(each) for each in lines[number].decode(errors="replace").replace('"', "").split(separator)
        ]

    def fits(number: int, separator: str) -> bool:
        """A title has fewer cells than its header, so a cell "id" in the data is no header."""
        filled_cells = [sum(map(bool, cells(each, separator))) for each in (filled[0], number)]
        is_keyed = any(set(map(plain, names)) <= set(cells(number, separator)) for names in keys)
        return is_keyed and (number == filled[0] or filled_cells[0] < max(filled_cells[1], 3))

    number = next((each for each in filled if any(fits(each, s) for s in SEPARATORS)), filled[0])
    candidates = "".join(each for each in SEPARATORS if fits(number, each)) or SEPARATORS
    try:
        header, sniffer = lines[number].decode(), strict_csv.Sniffer()
    except UnicodeDecodeError:
        raise UserError(f"{path}, row {number + 1}: {NOT_UTF8}") from None
    sniffer.preferred, separator = list(candidates), candidates if len(candidates) == 1 else ","
    with suppress(strict_csv.Error):  # one column has no separator
        separator = sniffer.sniff(header[:2000], candidates).delimiter
    check_size(path, columns=header.count(separator) + 1)
    return lines[:number], header, separator


def _unspaced(table: Table) -> Table:
    """Under a header like "id, text", the cells have that space too."""
    cells = table.cells
    for number, name in enumerate(cells.column_names):
        if name.startswith(" "):
            column = cells.column(number).combine_chunks()
            quoted = np.asarray(pc.match_substring_regex(column, r'(?s)^ +".*"$'))
            table.refuse(quoted, column, "{} has a space before its opening quote. Remove that space.")
            cells = cells.set_column(number, name, pc.utf8_ltrim(column, " "))
    return replace(table, cells=cells)


def _without_filler(table: Table, first_row: int, skipped: list[int]) -> Table:
    """Spreadsheets write an empty row as a line of commas, and joined files repeat their header."""
    cells, notes = table.cells, list(table.notes)
    blank = np.logical_and.reduce([is_empty(column) for column in cells.columns])
    repeats = np.ones(len(cells), bool)
    for column, name in zip(cells.columns, cells.column_names, strict=True):
        bare = pc.utf8_lower(pc.utf8_trim(column.filter(repeats), '\ufeff" '))
        repeats[repeats] = np.asarray(pc.equal(bare, plain(name)))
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


def _check_quotes(path: Place, above: int, separator: str) -> list[str]:
    """pyarrow lets a stray quote pass, though it changes its cell or swallows rows. Returns notes."""
    strict_csv.field_size_limit(2 * LONGEST_ROW)
    with TextIOWrapper(open_stream(path), "utf-8-sig", "replace", newline="") as text:
        number, doubtful = above + 1, []
        try:
            for row in strict_csv.reader(islice(text, above, None), delimiter=separator, strict=True):
                if any(
                    _looks_like_rows(cell, separator, len(row), place)
                    for place, cell in enumerate(row)
                    if "\n" in cell or "\r" in cell
                ):
                    if separator == "\t":
                        raise strict_csv.Error
                    doubtful.append(number)
                number += 1
        except strict_csv.Error:
            raise UserError(
                f'{path}, row {number}: a cell starts with a " that does not close at its end. Put such a '
                'cell in quotes, with each " in it doubled, or use Parquet.'
            ) from None
    return [
        f'{path}, row {n}: a quoted cell has lines that look like rows. Is its " a stray one?'
        for n in doubtful[:3]
    ]


def _looks_like_rows(cell: str, separator: str, columns: int, place: int) -> bool:
    """Whether each of its lines has the separators that it would have if the quotes were not there."""
    counts = [line.count(separator) for line in re.split(r"\r\n?|\n", cell)]
    if separator == "\t":
        return sum(counts) >= max(columns - 1, 1)
    return columns > 1 and counts == [columns - 1 - place, *[columns - 1] * (len(counts) - 2), place]
