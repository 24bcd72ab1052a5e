"""A lock that allows one run at a time in a folder. It ends with its process, even after a crash."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, BucketPath, names_in, remove, wrap_io_errors, write_whole

LOCK = ".lmgnn-lock"
LEASE = rf"{re.escape(LOCK)}-[0-9a-f]{{32}}"
EVICTED = "-evicted"
BEAT = 5.0  # seconds between a lease's renewals
SILENT_BEATS = 6  # missed renewals after which a lease's holder counts as dead


@contextmanager
def lock(folder: AnyPath) -> Iterator[Callable[[], None]]:
    """Lock `folder`, and yield a function to call before each write: it raises if the lock was lost."""
    with _file_lock(folder) if isinstance(folder, Path) else _lease(folder) as confirm:
        yield confirm


@contextmanager
def _file_lock(folder: Path) -> Iterator[Callable[[], None]]:
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    held = FileLock(folder / LOCK, blocking=False)
    with wrap_io_errors("write to", folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held.acquire()
        except Timeout:
            raise _taken(folder) from None
    try:
        yield lambda: None
    finally:
        (folder / LOCK).unlink(missing_ok=True)
        held.release()
        for path in created:
            with suppress(OSError):
                path.rmdir()  # only if it is empty


@contextmanager
def _lease(folder: BucketPath) -> Iterator[Callable[[], None]]:
    """Hold a lease on a folder in a bucket, which has no file locks.

    Each run writes a lease file of its own, then looks for other leases, and keeps renewing its own. Of two
    runs, the later always sees the earlier. No clocks are compared: a lease is dead if its content stops
    changing.
    """
    mine, ended, evicted = folder / f"{LOCK}-{uuid4().hex}", threading.Event(), list[str]()

    def renew() -> None:
        for beat in count(1):
            if ended.wait(BEAT):
                return
            with suppress(OSError):  # the next beat tries again
                if not mine.exists():
                    return
                write_whole(mine, b"%d" % beat)

    def confirm() -> None:
        with wrap_io_errors("read", folder):
            if (folder / f"{mine.name}{EVICTED}").exists() or not mine.exists():
                raise UserError(f"Another run has taken over {folder} while this one could not reach it.")

    with wrap_io_errors("write to", folder):
        write_whole(mine, b"0")
    (renewal := threading.Thread(target=renew, daemon=True)).start()
    try:
        with wrap_io_errors("write to", folder):
            for name in _dead_leases(folder, mine):
                evicted.append(f"{name}{EVICTED}")  # in case its holder wakes and renews it just now
                write_whole(folder / evicted[-1], b"")
                remove(folder / name)
        yield confirm
    finally:
        ended.set()
        renewal.join()
        with suppress(OSError):
            for name in (mine.name, *evicted):
                remove(folder / name)


def _dead_leases(folder: BucketPath, mine: BucketPath) -> list[str]:
    def others() -> dict[str, bytes]:
        names = [name for name in names_in(folder) if re.fullmatch(LEASE, name) and name != mine.name]
        return {name: (folder / name).read_bytes() for name in names}

    first = others()
    for _ in range(SILENT_BEATS if first else 0):
        time.sleep(BEAT)
        if any(first.get(name, content) != content for name, content in others().items()):
            raise _taken(folder)
    return list(first)


def _taken(folder: AnyPath) -> UserError:
    return UserError(f"Another run is writing to {folder}. Choose another output.")
