"""Limits on the size of a table. docs/data.md lists them."""

from lmgnn.errors import UserError
from lmgnn.io.memory import memory_bytes
from lmgnn.io.paths import in_units

MAX_ROWS = 2**31 - 1  # nodes and rows of edges are numbered in 32 bits
MAX_COLUMNS = 20_000
LONGEST_ROW = 64 << 20  # bytes
BYTES_OF_A_CELL = 16  # at least, in a Python list and then in Arrow
MAX_BYTES = memory_bytes() // 2  # of one file that is read whole, such as JSON


def check_size(name: object, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Raise if a table has too many rows, columns or bytes. Readers call this before and while reading."""
    for count, limit, kind in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise UserError(f"{name} has more than {limit:,} {kind}, which is the limit.")
    if size > MAX_BYTES:
        raise UserError(
            f"{name} takes more than {in_units(MAX_BYTES)}. "
            "In this form a table must fit in half of this machine's memory. As Parquet or CSV it need not."
        )


def check_cells(name: object, cells: int) -> None:
    """Raise if this many cells would exceed the memory limit. A key that a record lacks is a cell too."""
    if cells * BYTES_OF_A_CELL > MAX_BYTES:
        check_size(name, size=cells * BYTES_OF_A_CELL)
