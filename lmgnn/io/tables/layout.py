"""What a reader knows about a table in advance: how to find its header, and which columns to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from lmgnn.io.tables.table import bare, plain

USUAL_ENDS = [
    ("src", "dst"),
    ("source", "target"),
    ("from", "to"),
    ("FromNodeId", "ToNodeId"),  # SNAP's
    ("protein1", "protein2"),  # STRING's
]


@dataclass(frozen=True)
class Layout:
    role: str = "table"  # nodes, edges, graphs or pairs
    keys: Sequence[Sequence[str]] = ()  # a header contains all the names of one of these groups
    header: Sequence[str] = ()  # column names for a file without a header row
    columns: Sequence[str] = ("*",)  # names or patterns of the columns to read

    def is_header(self, cells: Sequence[str]) -> bool:
        names = set(map(bare, cells))
        return any(names.issuperset(map(bare, key)) for key in self.keys)

    def reads(self, column: str) -> bool:
        return any(
            bare(column) == bare(each) or ("*" in each and fnmatchcase(plain(column), plain(each)))
            for each in self.columns
        )


EVERY_COLUMN = Layout()
