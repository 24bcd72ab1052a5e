"""Excel and OpenDocument workbooks. A sheet is read as the CSV file that it would be saved as."""

import csv
import zipfile
from io import BytesIO, StringIO

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from lmgnn.errors import UserError
from lmgnn.io.formats import file_kind
from lmgnn.io.paths import AnyPath, open_stream
from lmgnn.io.tables.delimited import HEAD_ROWS, read_delimited
from lmgnn.io.tables.layout import Layout
from lmgnn.io.tables.limits import check_size
from lmgnn.io.tables.table import Table, bare

Sheet = list[list[str]]


def read_workbook(file: AnyPath, layout: Layout) -> Table:
    with open_stream(file) as stream:
        content = BytesIO(stream.read())
    if zipfile.is_zipfile(content):
        check_size(file, size=sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
    content.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(content)
        merges = file_kind(file) != ".ods"  # whose merged cells calamine does not read
        sheets = {name: _cells(book, name, merges) for name in book.sheet_names}
    except CalamineError as error:
        raise UserError(f"Cannot read {file} as a workbook: {error}") from error
    text = StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(_choose(file, sheets, layout))
    saved = text.getvalue().encode()
    return read_delimited(str(file), lambda: pa.BufferReader(saved), layout)


def _cells(book: CalamineWorkbook, name: str, merges: bool) -> Sheet:
    """Return a sheet's cells as text. A cell merged down a column repeats its value in each row."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, right) in (sheet.merged_cell_ranges or []) if merges else []:
        for row in rows[top + 1 : bottom + 1] if left == right else []:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _choose(file: AnyPath, sheets: dict[str, Sheet], layout: Layout) -> Sheet:
    """Take the sheet that is named for the table, or else the only one that has its key columns."""
    filled = {name: rows for name, rows in sheets.items() if rows}
    named = [name for name in filled if bare(name) == layout.role]
    keyed = [name for name, rows in filled.items() if any(map(layout.is_header, rows[:HEAD_ROWS]))]
    candidates = named or keyed or list(filled)
    if len(candidates) > 1:
        raise UserError(
            f"{file} has several sheets that could hold the {layout.role}: {candidates}. "
            f"Name the right one {layout.role!r}, or save it by itself."
        )
    return filled[candidates[0]] if candidates else []


def _text(cell: object) -> str:
    """Convert a cell to text without a final .0: a workbook stores the id 7 as the float 7.0."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
