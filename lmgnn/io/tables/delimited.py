"""The reader of CSV and TSV. Cells stay text, and rows are numbered as a spreadsheet shows them."""

import csv as strict_csv
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from io import TextIOWrapper
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lmgnn.errors import UserError
from lmgnn.io.scratch import spooled
from lmgnn.io.sharded import Array
from lmgnn.io.tables.layout import USUAL_ENDS, Layout
from lmgnn.io.tables.limits import LONGEST_ROW, check_size
from lmgnn.io.tables.table import TEXT, RowNumbers, Table, is_empty, plain

Opener = Callable[[], Any]  # gives a new stream of the file's bytes
HEAD_BYTES, HEAD_ROWS = 1 << 20, 100  # the header must lie within both limits
SEPARATORS = "\t;,|"
COMMENT = re.compile(r"[#%]")
NOT_UTF8 = "the text is not UTF-8. Save the file as UTF-8."
BACKSLASHED_QUOTE = b'\\"'
BACKSLASH = (
    ' The file writes a quote as \\", with a backslash, where CSV doubles it. '
    "In Spark, save it with .option('escape', '\"'), or as Parquet."
)


@dataclass(frozen=True)
class Head:
    """The header of a delimited file, with its separator and the position of its data."""

    skipped: int  # lines before the first row of data
    names: list[str]
    separator: str
    notes: list[str]
    is_aligned: bool = False  # whether runs of spaces and tabs separate its cells


def read_delimited(name: str, opened: Opener, layout: Layout) -> Table:
    with opened() as stream:
        head = read_head(name, stream.read(HEAD_BYTES), layout)
    if head.is_aligned:
        opened = _single_spaced(name, opened)
    try:
        notes = list(head.notes)
        cells, skipped = _read_cells(name, opened, head, notes)
        notes += _check_quotes(name, opened, head) if _holds(opened, b'"') else []
    except BadQuoting as error:
        raise UserError(f"{error}{BACKSLASH if _holds(opened, BACKSLASHED_QUOTE) else ''}") from None
    return _unspaced(_without_filler(Table(name, cells, notes=notes), head.skipped + 1, skipped))


class BadQuoting(Exception):
    """An error for rows that do not parse, possibly because the file uses another quoting dialect."""


def _read_cells(name: str, opened: Opener, head: Head, notes: list[str]) -> tuple[pa.Table, list[int]]:
    """Return the cells as text, and the numbers of the blank and comment lines that were skipped."""
    skipped, comments, ragged = list[int](), list[int](), list[csv.InvalidRow]()

    def judge(row: csv.InvalidRow) -> str:
        is_comment = COMMENT.match(row.text) and (row.actual_columns == 1 or head.separator == " ")
        if row.text.strip().strip(head.separator + " ") and not is_comment:
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        comments.extend([row.number] if is_comment else [])
        return "skip"

    cells = pa.schema([(column, TEXT) for column in head.names]).empty_table()
    try:
        batches = csv.open_csv(
            opened(),
            # One thread gives row numbers in errors.
            csv.ReadOptions(
                block_size=LONGEST_ROW, use_threads=False, skip_rows=head.skipped, column_names=head.names
            ),
            csv.ParseOptions(
                delimiter=head.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=judge,
            ),
            csv.ConvertOptions(column_types=cells.schema),
        )
        cells = spooled(batches, cells.schema)
        check_size(name, len(cells))
    except pa.ArrowInvalid as error:
        if not re.search("Empty CSV file|Could not skip initial", str(error)):  # there is only a header
            raise BadQuoting(_explain(name, error, ragged, head.separator)) from error
    if comments:
        notes.append(f"{name}: {len(comments):,} lines, from row {comments[0]}, are left out as comments.")
    return cells, skipped


def read_head(name: str, start: bytes, layout: Layout) -> Head:
    """Find the header and the separator in `start`, the first bytes of a file."""
    raw_lines = start.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)[:HEAD_ROWS]
    lines = [line.decode(errors="replace").rstrip("\r\n") for line in raw_lines]
    filled = [number for number, line in enumerate(lines) if line.strip(" ")]
    if not filled:
        raise UserError(f"{name} is empty, or has no header in its first {HEAD_ROWS} rows.")
    if len(start) == HEAD_BYTES and len(lines) == 1:
        raise UserError(f"{name}, row 1: a header is limited to {HEAD_BYTES >> 20} MiB.")
    first = next((number for number in filled if not COMMENT.match(lines[number])), filled[0])
    if len(tagged := [number for number in filled if _is_tagged_row(lines[number], layout)]) > 1:
        first = min(first, tagged[0])
    number, candidates = _find_header(lines, filled, first, layout)
    try:
        raw_lines[number].decode()
    except UnicodeDecodeError:
        raise UserError(f"{name}, row {number + 1}: {NOT_UTF8}") from None
    separator = _sniff(lines[number], candidates or SEPARATORS)
    check_size(name, columns=lines[number].count(separator) + 1)
    is_aligned = separator == " " and _is_aligned(lines[number:])
    titles = [line for line in lines[:number] if line.strip(' ,"') and not COMMENT.match(line)]
    notes = [f"{name}: the header is row {number + 1}, and the rows above it are left out."] if titles else []
    if separator == " ":
        names = _split(lines[number], " ")
        count = 1
    else:  # a quoted name may hold a line break
        reader = strict_csv.reader((line + "\n" for line in lines[number:]), delimiter=separator)
        names, count = next(reader), reader.line_num
    if candidates or not layout.header:
        return Head(number + count, names, separator, notes, is_aligned)
    if len(names) != len(layout.header):
        setting = "data.node_header" if layout.role == "nodes" else "data.header"
        hint = " From networkx, write it with data=False or data=['weight']." if "{" in lines[number] else ""
        raise UserError(f"{name} has {len(names)} columns, but {setting} names {len(layout.header)}.{hint}")
    has_own_header = Layout(keys=[*USUAL_ENDS, layout.header]).is_header(names)
    return Head(number + (count if has_own_header else 0), list(layout.header), separator, notes, is_aligned)


def _is_tagged_row(line: str, layout: Layout) -> bool:
    """Return whether a line that starts with # or % is data, such as a hashtag, in a headerless file."""
    return bool(re.match(r"[#%]\w", line)) and any(
        len(_split(line, each)) == len(layout.header) for each in SEPARATORS
    )


def _find_header(lines: list[str], filled: list[int], first: int, layout: Layout) -> tuple[int, str]:
    """Return the first line that names the key columns, and the separators that fit it; or (first, "")."""

    def fits(number: int, separator: str) -> bool:
        """Return whether this line is the header when it is split at `separator`.

        Only a title, which has fewer cells, may lie above a header. So a cell "id" in the data is not taken
        for one.
        """
        cells = _split(lines[number], separator)
        above, own = (sum(map(bool, each)) for each in (_split(lines[first], separator), cells))
        if separator == " ":  # any title has spaces, so the data must have them too
            following = first if number < first else next((each for each in filled if each > number), number)
            if number > first or own != len(_split(lines[following], " ")):
                return False
        return layout.is_header(cells) and (number <= first or above < max(own, 3))

    for separators in (SEPARATORS, " "):
        for number in filled:
            if candidates := "".join(each for each in separators if fits(number, each)):
                return number, candidates
        if any(each in lines[first] for each in SEPARATORS) and not COMMENT.match(lines[0]):
            break
    return first, ""


def _is_aligned(lines: list[str]) -> bool:
    """Return whether the columns are aligned: some full row has tabs or extra spaces."""
    width = len(_split(lines[0], " "))
    return any(re.search(r"^ | $|  |\t", line) and len(_split(line, " ")) == width for line in lines)


def _split(line: str, separator: str) -> list[str]:
    """Cut a line into cells, without regard to quotes."""
    line = line.replace('"', "")
    if separator == " ":
        return line.lstrip("#%").split()
    return [cell.strip() for cell in line.split(separator)]


def _sniff(header: str, candidates: str) -> str:
    if len(candidates) == 1:
        return candidates
    sniffer = strict_csv.Sniffer()
    sniffer.preferred = list(candidates)
    with suppress(strict_csv.Error):
        return sniffer.sniff(header.strip(" ")[:2000], candidates).delimiter
    return " " if candidates == SEPARATORS and " " in header.strip() else ","


def _single_spaced(name: str, opened: Opener) -> Opener:
    """Return an opener of the text with each line trimmed and each run of spaces and tabs made one space."""
    content = bytearray()
    with TextIOWrapper(opened(), "utf-8-sig", "surrogateescape") as text:
        for line in text:
            content += (" ".join(line.split()) + "\n").encode(errors="surrogateescape")
            check_size(name, size=len(content))
    return lambda: pa.BufferReader(content)


def _holds(opened: Opener, part: bytes) -> bool:
    with opened() as stream:
        return any(part in block for block in iter(lambda: stream.read(HEAD_BYTES), b""))


def _unspaced(table: Table) -> Table:
    """Strip leading spaces from each column whose name starts with a space, or whose cells all do."""
    cells = table.cells
    for number, name in enumerate(cells.column_names):
        if name.startswith(" ") or (number and pc.all(pc.starts_with(cells.column(number), " ")).as_py()):
            column = cells.column(number)
            quoted = np.asarray(pc.match_substring_regex(column, r'(?s)^ +".*"$'))
            table.refuse(quoted, column, "{} has a space before its opening quote. Remove that space.")
            trimmed = (pa.record_batch({"": pc.utf8_ltrim(chunk, " ")}) for chunk in column.chunks)
            cells = cells.set_column(number, name, spooled(trimmed, pa.schema({"": TEXT}))[0])
    return replace(table, cells=cells)


def _without_filler(table: Table, first_row: int, skipped: list[int]) -> Table:
    """Drop empty rows, which spreadsheets write as commas, and headers repeated by joining files."""
    cells, notes, filler, repeats = table.cells, list(table.notes), list[Array](), 0
    for batch in cells.to_batches():
        blank, is_header = np.ones((2, len(batch)), bool)
        for column, name in zip(batch.columns, cells.column_names, strict=True):
            blank[blank] = is_empty(column.filter(blank))
            bare = pc.utf8_lower(pc.utf8_trim(column.filter(is_header), '\ufeff" '))
            is_header[is_header] = np.asarray(pc.equal(bare, plain(name)))
        filler.append(np.flatnonzero(blank | is_header))
        repeats += int(np.count_nonzero(is_header))
    if repeats:
        notes.append(f"{table.name}: {repeats:,} rows repeat the header, and are left out.")
    numbers = RowNumbers(len(cells), first_row, np.array(skipped, np.int64))
    if any(map(len, filler)):
        batches = cells.to_batches()
        starts = np.cumsum([0, *map(len, batches)])
        dropped = numbers[np.concatenate([start + rows for start, rows in zip(starts, filler, strict=False)])]
        kept = (
            each.take(np.delete(np.arange(len(each)), rows))
            for each, rows in zip(batches, filler, strict=True)
        )
        cells = spooled(kept, cells.schema)
        numbers = RowNumbers(len(cells), first_row, np.union1d(numbers.gaps, dropped))
    return Table(table.name, cells, [(table.name, numbers)], notes, has_header_row=True)


def _explain(path: str, error: Exception, ragged: list[csv.InvalidRow], separator: str) -> str:
    if ragged:
        row = ragged[0]
        if (
            row.actual_columns == row.expected_columns + 1
            and re.match(r'"?1"?\s', row.text)
            and row.number == 2
        ):
            return (
                f"{path} has row names that its header does not count. In R, write it with row.names=FALSE."
            )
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


def _check_quotes(path: str, opened: Opener, head: Head) -> list[str]:
    """Raise `BadQuoting` for a stray quote, and return notes on quoted cells that may have one.

    pyarrow accepts a stray quote, although it changes its cell or swallows rows.
    """
    strict_csv.field_size_limit(2 * LONGEST_ROW)
    above, separator = head.skipped, head.separator
    with TextIOWrapper(opened(), "utf-8-sig", "replace", newline="") as text:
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
            raise BadQuoting(
                f'{path}, row {number}: a cell starts with a " that does not close at its end. Put such a '
                'cell in quotes, with each " in it doubled, or use Parquet.'
            ) from None
    return [
        f'{path}, row {n}: a quoted cell has lines that look like rows. Is its " a stray one?'
        for n in doubtful[:3]
    ]


def _looks_like_rows(cell: str, separator: str, columns: int, place: int) -> bool:
    """Return whether a quoted cell's lines have the separators that rows would have without the quotes."""
    counts = [line.count(separator) for line in re.split(r"\r\n?|\n", cell)]
    if separator == "\t":
        return sum(counts) >= max(columns - 1, 1)
    return columns > 1 and counts == [columns - 1 - place, *[columns - 1] * (len(counts) - 2), place]
