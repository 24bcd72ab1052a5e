"""The cache that runs share. Each entry is a folder, named by a digest of all its inputs.

The cache only saves time. A run that cannot write to it warns and continues, and a damaged file is computed
again.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self
from uuid import uuid4

from lmgnn.errors import UserError
from lmgnn.io.digest import digest
from lmgnn.io.paths import AnyPath, names_in, remove, size_of, wrap_io_errors, write_whole
from lmgnn.io.tensor_store import Record, TensorStore

VERSION = 2  # raise it when the same inputs give other tokens, embeddings or hops
KINDS = ("parsed", "tokens", "embeddings", "hops")
ENTRY = re.compile(r"([\w-]+-)?[0-9a-f]{32}")


class Cache:
    def __init__(self, folder: AnyPath, say: Callable[[str], None] = print) -> None:
        self.folder, self.say = folder, say
        self.writable, self.saves = True, 0

    def probed(self) -> Self:
        """Test that the folder is writable now, not after hours of embedding, and return the cache."""
        try:
            with wrap_io_errors("write to", self.folder):
                write_whole(probe := self.folder / f".probe-{uuid4().hex}", b"")
                remove(probe)
        except UserError as error:
            self.give_up(error)
        return self

    def store(self, kind: str, *inputs: object) -> "CacheStore":
        """Return the store of the entry for these inputs. `kind` is one of `KINDS`."""
        return CacheStore(self.folder / kind / digest(VERSION, *inputs), self)

    def entries(self) -> Iterator[tuple[str, AnyPath, int]]:
        """Yield each entry's kind, folder and size in bytes. Downloads and unrelated files are skipped."""
        with wrap_io_errors("read", self.folder):
            for kind in KINDS:
                for name in filter(ENTRY.fullmatch, names_in(self.folder / kind)):
                    yield kind, self.folder / kind / name, size_of(self.folder / kind / name)

    def clear(self) -> int:
        """Delete every entry, and return the number of bytes freed."""
        entries = list(self.entries())
        for _, folder, _ in entries:
            with wrap_io_errors("delete", folder):
                remove(folder)
        return sum(size for _, _, size in entries)

    def give_up(self, error: UserError) -> None:
        """Stop writing to the cache, and warn once."""
        if self.writable:
            self.say(f"Going on without the cache {self.folder}: {error.__cause__}")
        self.writable = False


@dataclass(frozen=True)
class CacheStore(TensorStore):
    """One cache entry. An unreadable record counts as missing, and a failed write stops further writes."""

    cache: Cache

    def names(self) -> list[str]:
        try:
            return super().names()
        except UserError as error:
            self.cache.give_up(error)
            return []

    def save(self, name: str, record: Record) -> None:
        try:
            if self.cache.writable:
                super().save(name, record)
                self.cache.saves += 1
        except UserError as error:
            self.cache.give_up(error)

    def load(self, name: str) -> Record | None:
        try:
            return super().load(name)
        except UserError:
            return None
