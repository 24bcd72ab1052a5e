"""Local paths and `s3://` addresses, and file operations that work on both."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Literal
from uuid import uuid4

from safetensors import SafetensorError

from lmgnn.errors import UserError

COPY_BYTES = 16 << 20


@dataclass(frozen=True)
class BucketPath:
    """An `s3://` address, with the few methods of `Path` that lmgnn needs."""

    key: str  # bucket/path, without s3://

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "BucketPath":
        return BucketPath(str(PurePosixPath(self.key).parent))

    @property
    def filesystem(self) -> Any:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return _connect(self.key.partition("/")[0], endpoint, region)

    def exists(self) -> bool:
        return bool(self.filesystem.get_file_info(self.key).type.name != "NotFound")

    def is_dir(self) -> bool:
        return bool(self.filesystem.get_file_info(self.key).type.name == "Directory")

    def version(self) -> str | None:
        """Return the object's size and modification time as text, or None if there is no such object."""
        found = self.filesystem.get_file_info(self.key)
        return f"{found.size} {found.mtime_ns}" if found.is_file else None

    def open(self, mode: Literal["rb", "wb"]) -> Any:
        if mode == "rb":
            return self.filesystem.open_input_file(self.key)
        return self.filesystem.open_output_stream(self.key, compression=None)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return bytes(file.read())


AnyPath = Path | BucketPath
AnyPaths = AnyPath | tuple[AnyPath, ...]  # the parts of one table


def at_home(path: str | Path) -> Path:
    """Expand ~ in `path`. As in a shell, and unlike in pathlib, `~name` stays if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def to_path(given: object) -> AnyPath:
    """Parse a local path or an `s3://` address. Raise `ValueError` for anything else."""
    if isinstance(given, BucketPath):
        return given
    if not isinstance(given, str | os.PathLike):
        raise ValueError(f"{given!r} is not a path")
    scheme, is_address, key = os.fspath(given).partition("://")
    if not is_address:
        return at_home(os.fspath(given))
    if scheme != "s3" or not key.strip("/"):
        raise ValueError(f"{given} is neither a path nor an address such as s3://bucket/name")
    return BucketPath(key.strip("/"))


def to_paths(given: object) -> AnyPaths:
    """Parse one path, or a list of several."""
    if not isinstance(given, list | tuple) or not given:
        return to_path(given)
    return tuple(map(to_path, given)) if len(given) > 1 else to_path(given[0])


def each_path(paths: AnyPaths | None) -> tuple[AnyPath, ...]:
    if paths is None:
        return ()
    return paths if isinstance(paths, tuple) else (paths,)


def parse_path(given: object) -> AnyPath:
    """Parse a local path or an `s3://` address given outside a config. Raise `UserError` if it is invalid."""
    try:
        return to_path(given)
    except ValueError as error:
        raise UserError(f"{error}.") from None


def local_cache() -> Path:
    """Return this machine's folder for downloads and parsed data, which is also the default of `cache`."""
    return at_home(os.environ.get("LMGNN_CACHE") or "~/.cache/lmgnn")


def for_arrow(path: AnyPath) -> dict[str, Any]:
    """Return the keyword arguments with which pyarrow's Parquet reader opens a file or a folder."""
    if isinstance(path, Path):
        return {"source": path}
    return {"source": path.key, "filesystem": path.filesystem}


def open_stream(path: AnyPath) -> Any:
    """Open a file as a stream of bytes, decompressed according to its suffix."""
    import pyarrow as pa

    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())
    if isinstance(path, Path):
        return pa.input_stream(path, codec)
    return path.filesystem.open_input_stream(path.key, codec)


def names_in(folder: AnyPath) -> list[str]:
    """Return the sorted names in `folder`, or an empty list if it does not exist."""
    if isinstance(folder, Path):
        return sorted(each.name for each in folder.iterdir()) if folder.exists() else []
    from pyarrow.fs import FileSelector

    entries = folder.filesystem.get_file_info(FileSelector(folder.key, allow_not_found=True))
    return sorted(entry.base_name for entry in entries)


def size_of(path: AnyPath) -> int:
    """Return the size in bytes of a file, or of all files under a folder."""
    if isinstance(path, Path):
        return sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())
    from pyarrow.fs import FileSelector

    wanted = FileSelector(path.key, recursive=True) if path.is_dir() else [path.key]
    return sum(entry.size or 0 for entry in path.filesystem.get_file_info(wanted))


def in_units(size: float) -> str:
    """Format a number of bytes as MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


@contextmanager
def writing_whole(path: AnyPath) -> Iterator[Path]:
    """Yield a temporary local path to write, then move it to `path`, which never holds a partial file."""
    if isinstance(path, BucketPath):
        with TemporaryDirectory(prefix="lmgnn-") as folder:
            yield (aside := Path(folder, path.name))
            copy_file(aside, path)  # an object appears only once its upload is complete
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield (aside := path.with_name(f".{path.name}.{uuid4().hex}"))
        with aside.open("rb") as file:
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def write_whole(path: AnyPath, content: bytes) -> None:
    """Write a file atomically."""
    with writing_whole(path) as aside:
        aside.write_bytes(content)


def copy_file(source: AnyPath, target: AnyPath, may_link: bool = False) -> None:
    """Copy a file or a folder. With `may_link`, make hard links where possible.

    pyarrow's `copy_files` is not used, because it hides an upload that fails at its end.
    """
    if source.is_dir():
        if isinstance(target, Path):
            target.mkdir(exist_ok=True)
        for name in names_in(source):
            copy_file(source / name, target / name, may_link)
        return None
    if may_link and isinstance(source, Path) and isinstance(target, Path):
        with suppress(OSError):  # not every file system has hard links
            return target.hardlink_to(source)
    with source.open("rb") as reader, target.open("wb") as writer:
        try:
            shutil.copyfileobj(reader, writer, COPY_BYTES)
        except BaseException:  # an upload cannot be cancelled, only completed and deleted
            writer.close()
            remove(target)
            raise


def remove(path: AnyPath) -> None:
    """Delete a file, or a folder with its contents. A missing path is not an error."""
    if isinstance(path, Path):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    elif path.exists():
        system = path.filesystem
        (system.delete_file if system.get_file_info(path.key).is_file else system.delete_dir)(path.key)


@contextmanager
def wrap_io_errors(action: str, path: AnyPath, advice: str = "") -> Iterator[None]:
    """Turn a full disk, a missing permission or an unreachable bucket into a `UserError`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else str(error).rstrip(".")
        raise UserError(f"Cannot {action} {path}: {cause}. {advice}".strip()) from error


@cache
def _connect(bucket: str, endpoint: str | None, region: str | None) -> Any:
    from pyarrow import fs

    if endpoint:  # many other stores refuse the trailing checksums that AWS's client sends by default
        os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60)
