"""Work that runs share: each entry is a folder, named by a digest of all that went into it.

It only saves time: a run that cannot write to it says so and goes on, and a damaged file is made again.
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
        """Find out now, and not after hours of embedding, whether it can be written."""
        try:
            with wrap_io_errors("write to", self.folder):
                write_whole(probe := self.folder / f".probe-{uuid4().hex}", b"")
                remove(probe)
        except UserError as error:
            self.give_up(error)
        return self

    def store(self, kind: str, *inputs: object) -> "CacheStore":
        return CacheStore(self.folder / kind / digest(VERSION, *inputs), self)

    def entries(self) -> Iterator[tuple[str, AnyPath, int]]:
        """The kind, folder and bytes of each. Downloads and other people's files are not entries."""
        with wrap_io_errors("read", self.folder):
            for kind in KINDS:
                for name in filter(ENTRY.fullmatch, names_in(self.folder / kind)):
                    yield kind, self.folder / kind / name, size_of(self.folder / kind / name)

    def clear(self) -> int:
        """Delete every entry, and return their bytes."""
        entries = list(self.entries())
        for _, folder, _ in entries:
            with wrap_io_errors("delete", folder):
                remove(folder)
        return sum(size for _, _, size in entries)

    def give_up(self, error: UserError) -> None:
        if self.writable:
            self.say(f"Going on without the cache {self.folder}: {error.__cause__}")
        self.writable = False


@dataclass(frozen=True)
class CacheStore(TensorStore):
    cache: Cache

    def names(self) -> list[str]:
        try:
            return super().names()
        except UserError as error:
            self.cache.give_up(error)
            return []

    def save(self, name: str, item: Record) -> None:
        try:
            if self.cache.writable:
                super().save(name, item)
                self.cache.saves += 1
        except UserError as error:
            self.cache.give_up(error)

    def load(self, name: str) -> Record | None:
        try:
            return super().load(name)
        except UserError:
            return None
