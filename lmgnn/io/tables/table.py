"""`Table`: Arrow columns that are found by name, with error messages that give the file and the row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.errors import UserError
from lmgnn.io.scratch import slices
from lmgnn.io.sharded import Array

TEXT = pa.large_string()
INDEX = "index"  # the name by which a setting can mean an unnamed first column


NO_HEADER = " If the file has no header row, name its columns, as in {}."
HINTS: dict[str | None, str] = {
    "data.text": " Without text, train with encoder.name=none.",
    "data.id": NO_HEADER.format("data.node_header=id,text (for edges, data.header)"),
    "data.src": NO_HEADER.format("data.header=src,dst"),
}


@dataclass(frozen=True)
class RowNumbers:
    """The numbers in their file of `count` rows. They go up from `first`, skipping the ascending `gaps`."""

    count: int
    first: int = 1
    gaps: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: Any) -> Any:
        return (
            self.first
            + index
            + np.searchsorted(self.gaps - np.arange(len(self.gaps)), self.first + index, "right")
        )


@dataclass(frozen=True)
class Table:
    name: str  # for messages
    cells: pa.Table
    origins: Sequence[tuple[str, RowNumbers | Array]] = ()  # each source file, with its row numbers
    notes: Sequence[str] = ()  # what the reader left out
    has_header_row: bool = False  # whether the names were a row like any other, as in CSV
    is_part: bool = False  # whether it is one of the `parts` of a table
    start: int = 0  # the index in that table of its first row

    def __contains__(self, column: str) -> bool:
        return bool(self._matches(column))

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def has_index(self) -> bool:
        """Whether the first column has no name, as pandas and R write an index."""
        return self.cells.column_names[:1] in ([""], ["Unnamed: 0"])

    def column(self, column: str, key: str | None = None) -> pa.Array:
        """Return the column of that name, in any letter case. `key` names its setting in error messages."""
        matches = self._matches(column)
        if len(matches) > 1:
            raise UserError(f"{self.name} has {len(matches)} columns called {column!r}.")
        if not matches:
            names = self.cells.column_names[:20]
            found = ", ".join(repr(name[:60]) for name in ([INDEX, *names[1:]] if self.has_index else names))
            fix = f" Rename one, or train with {key} set to it." if key and found else ""
            fix += HINTS.get(key, "") if found else ""
            raise UserError(f"{self.name} has no column {column!r}. It has {found or 'none'}.{fix}")
        values = self.cells.column(matches[0])
        if values.type == pa.uuid():
            values = pa.chunked_array([[each and str(each) for each in values.to_pylist()]], pa.string())
        if isinstance(values.type, pa.BaseExtensionType):
            values = values.cast(values.type.storage_type)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if values.type in (pa.string(), pa.string_view(), pa.null()):
            values = values.cast(TEXT)
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()

    def is_categorical(self, column: str) -> bool:
        return bool(pa.types.is_dictionary(self.cells.column(self._matches(column)[0]).type))

    def text(self, column: str, key: str | None = None) -> pa.Array:
        """Return the column as strings, with "" for a missing value."""
        values = self.column(column, key)
        try:
            empty = is_empty(values)
            return pc.if_else(empty, "", values.cast(TEXT)) if empty.any() else values.cast(TEXT)
        except pa.ArrowException as error:
            raise UserError(f"Column {column!r} of {self.name} holds {values.type}, not text.") from error

    def refuse(self, wrong: Array, values: pa.Array, problem: str) -> None:
        """Raise an error about the first row where `wrong` is true. Its value replaces {} in `problem`."""
        if len(rows := np.flatnonzero(wrong)):
            others = (
                f" {'At least ' * self.is_part}{len(rows) - 1:,} more rows have the same problem."
                if len(rows) > 1
                else ""
            )
            value = repr(values[rows[0]].as_py())[:200]
            raise UserError(f"{self.where(rows[0])}: {problem.replace('{}', value)}{others}")

    def take(self, indices: Array) -> "Table":
        """Return the rows at the ascending `indices`. Messages still give their row numbers in the file."""
        origins, start = [], 0
        for name, numbers in self.origins or [(self.name, RowNumbers(len(self)))]:
            inside = indices[(start <= indices) & (indices < start + len(numbers))]
            origins.append((name, numbers[inside - start]))
            start += len(numbers)
        return Table(self.name, self.cells.take(indices), origins, self.notes)

    def parts(self, size: int | None = None) -> Iterator["Table"]:
        """Yield the table in parts of `size` rows, which fit in memory even if the whole does not."""
        cuts = slices(len(self), size)
        for cut in cuts:
            yield replace(self, cells=self.cells[cut], start=cut.start, is_part=True) if cuts[1:] else self

    def where(self, index: int) -> str:
        """Return the file and row number of a row, as text for a message."""
        index += self.start
        for name, numbers in self.origins:
            if index < len(numbers):
                return f"{name}, row {numbers[index]}"
            index -= len(numbers)
        return f"{self.name}, row {index + 1}"

    def _matches(self, column: str) -> list[int]:
        names = self.cells.column_names
        for spelling in (str, plain, bare):
            if matches := [i for i, name in enumerate(names) if spelling(name) == spelling(column)]:
                return matches
        return [0] if column == INDEX and self.has_index else []


def plain(column: str) -> str:
    """Normalise a column name for comparison: trimmed and in lower case."""
    return column.strip().lower()


def bare(column: str) -> str:
    """Normalise a column name as `plain` does, and drop the leading # of a header written as a comment."""
    return plain(column).removeprefix("#").strip() or plain(column)


def words(name: str) -> list[str]:
    """Cut a name such as trainMask or train.mask_0 into its words, in lower case and without digits."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_empty(values: pa.Array) -> Array:
    """Return a boolean mask of the cells that are null, NaN or blank text."""
    empty = pc.is_null(values, nan_is_null=True)
    if pa.types.is_large_string(values.type):
        empty = pc.or_kleene(empty, pc.or_(pc.equal(values, ""), pc.utf8_is_space(values)))
    return np.asarray(empty)


def joined(first: pa.Array, second: pa.Array) -> pa.Array:
    """Join two text columns row by row, with ". " between them where neither is empty."""
    first, second = pc.utf8_trim_whitespace(first), pc.utf8_trim_whitespace(second)
    stop = pc.if_else(is_empty(first) | is_empty(second), "", ". ").cast(TEXT)
    return pc.binary_join_element_wise(first, second, stop)


def distinct_chunks(texts: pa.Array) -> tuple[pa.Array, Array, Array]:
    """Cut `texts` at their spaces. Return the distinct chunks, the number of each in turn, and the offsets.

    Text i is made of the chunks `numbers[offsets[i]:offsets[i + 1]]`.
    """
    lists = pc.split_pattern(texts.cast(TEXT), " ")
    encoded = lists.flatten().dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices), np.asarray(lists.offsets)
