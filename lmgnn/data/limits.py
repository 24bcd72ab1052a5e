"""How large a table may be. docs/data.md lists the limits."""

import psutil

from lmgnn.errors import UserError
from lmgnn.storage.places import in_units

MOST_ROWS = 2**31 - 1  # nodes and rows of edges are numbered in 32 bits
MOST_COLUMNS = 20_000
LONGEST_ROW = 64 << 20  # bytes
BYTES_OF_A_CELL = 16  # at least, in a Python list and then in Arrow
MOST_BYTES = psutil.virtual_memory().total // 2


def check_size(name: object, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """A reader calls this with what it knows beforehand, and again as it goes."""
    for count, limit, kind in ((rows, MOST_ROWS, "rows"), (columns, MOST_COLUMNS, "columns")):
        if count > limit:
            raise UserError(f"{name} has more than {limit:,} {kind}, which is the limit.")
    if size > MOST_BYTES:
        raise UserError(
            f"{name} takes more than {in_units(MOST_BYTES)}. The limit is half of this machine's memory."
        )


def check_cells(name: object, cells: int) -> None:
    """For records, where a key takes memory also in the rows that lack it."""
    if cells * BYTES_OF_A_CELL > MOST_BYTES:
        check_size(name, size=cells * BYTES_OF_A_CELL)
