"""The cache that runs share. Each entry is a folder, named by a digest of all its inputs.

The cache only saves time. A run that cannot write to it warns and continues, and a damaged file is computed
again.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from uuid import uuid4

from lmgnn.errors import ScratchError, UserError
from lmgnn.io.digest import digest
from lmgnn.io.disk import FileRef
from lmgnn.io.paths import AnyPath, names_in, remove, size_of, wrap_io_errors, write_whole
from lmgnn.io.records import Record
from lmgnn.io.tensor_store import TensorStore

VERSION = 3  # raise it when the same inputs give other tokens, embeddings or hops
KINDS = ("graphs", "tokens", "embeddings", "hops", "parsed")  # the last is only ever deleted
USED = "used"  # an empty file in each entry, named after the time of its last use
SPARED_SECONDS = 3600
T = TypeVar("T")
ENTRY = re.compile(r"([\w-]+-)?[0-9a-f]{32}")


class Cache:
    def __init__(self, folder: AnyPath, say: Callable[[str], None] = print, limit: float = math.inf) -> None:
        self.folder, self.say, self.limit = folder, say, limit
        self.in_use: set[AnyPath] = set()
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
        self.in_use.add(folder := self.folder / kind / digest(VERSION, *inputs))
        with suppress(UserError), wrap_io_errors("write to", folder):
            if self.writable and _marks(folder):  # now, so that no other run trims it
                _mark(folder, round(time.time()))
        return CacheStore(folder, self)

    def trim(self) -> None:
        """Mark this run's entries as used, and delete the least recently used until the limit is met.

        An entry that was used or begun in the last hour is spared, since another run may be reading it.
        """
        now = round(time.time())
        with suppress(UserError), wrap_io_errors("trim", self.folder):
            entries = [(folder, size) for _, folder, size in self.entries()] if self.writable else []
            for folder, _ in entries:
                if folder in self.in_use or not _marks(folder):
                    _mark(folder, now)
            excess = sum(size for _, size in entries) - self.limit
            dated = [
                (max(_marks(folder), default=now), folder, size) for folder, size in entries if excess > 0
            ]
            for used, folder, size in sorted(dated, key=lambda each: each[0]):
                if excess > 0 and now - used > SPARED_SECONDS:
                    remove(folder)
                    excess -= size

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

    def save(self, name: str, record: Record | FileRef[Any]) -> None:
        try:
            if self.cache.writable:
                super().save(name, record)
                self.cache.saves += 1
        except UserError as error:
            self.cache.give_up(error)

    def load_with(self, name: str, read: Callable[[AnyPath], T | None]) -> T | None:
        try:
            return super().load_with(name, read)
        except ScratchError:
            raise
        except UserError:
            return None


def _marks(entry: AnyPath) -> list[int]:
    return [int(found[1]) for name in names_in(entry) if (found := re.fullmatch(rf"{USED}-(\d+)", name))]


def _mark(entry: AnyPath, now: int) -> None:
    earlier = set(_marks(entry)) - {now}
    write_whole(entry / f"{USED}-{now}", b"")
    for each in earlier:
        remove(entry / f"{USED}-{each}")
