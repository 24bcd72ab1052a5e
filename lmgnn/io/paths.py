"""Local paths and addresses in buckets, and file operations that work on both."""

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


SCHEMES = ("s3", "gs", "az", "abfs", "abfss")
CLOUD_CLIENTS = ("gcsfs", "google", "azure", "aiohttp")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raise the errors of the clouds' clients as `OSError`, as a disk or S3 would."""
    try:
        yield
    except Exception as error:
        cause = error.__cause__ or error.__context__ if isinstance(error, RuntimeError) else error
        if not type(cause).__module__.startswith(CLOUD_CLIENTS):
            raise
        raise OSError(str(cause).partition("\n")[0]) from error


@dataclass(frozen=True)
class BucketPath:
    """An address such as `s3://bucket/name`, with the few methods of `Path` that lmgnn needs."""

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.url).suffix

    @property
    def parent(self) -> "BucketPath":
        return BucketPath(self.url.rpartition("/")[0])

    def exists(self) -> bool:
        return bool(info(self))

    def is_dir(self) -> bool:
        return info(self).get("type") == "directory"

    def open(self, mode: Literal["rb", "wb"]) -> Any:
        filesystem, key = located(self)
        return filesystem.open(key, mode)

    @_as_os_errors()
    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return bytes(file.read())


AnyPath = Path | BucketPath
AnyPaths = AnyPath | tuple[AnyPath, ...]  # the parts of one table


def at_home(path: str | Path) -> Path:
    """Expand ~ in `path`. As in a shell, and unlike in pathlib, `~name` stays if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def to_path(given: object) -> AnyPath:
    """Parse a local path or an address in a bucket. Raise `ValueError` for anything else."""
    if isinstance(given, BucketPath):
        return given
    if not isinstance(given, str | os.PathLike):
        raise ValueError(f"{given!r} is not a path")
    scheme, is_address, key = os.fspath(given).partition("://")
    if not is_address:
        return at_home(os.fspath(given))
    if scheme not in SCHEMES or not key.strip("/"):
        raise ValueError(f"{given} is neither a path nor an address that starts with s3://, gs:// or az://")
    return BucketPath(f"{scheme}://{key.strip('/')}")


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
    """Parse a path or an address that is given outside a config. Raise `UserError` if it is invalid."""
    try:
        return to_path(given)
    except ValueError as error:
        raise UserError(f"{error}.") from None


def local_cache() -> Path:
    """Return this machine's folder for downloads, which is also the default of `cache`."""
    return at_home(os.environ.get("LMGNN_CACHE") or "~/.cache/lmgnn")


def located(path: BucketPath) -> tuple[Any, str]:
    """Return the fsspec file system of `path`, and its name there."""
    import fsspec

    if path.url.startswith("s3://"):
        key = path.url.removeprefix("s3://")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return _connect_s3(key.partition("/")[0], endpoint, region), key
    try:
        scheme = fsspec.get_filesystem_class(path.url.partition(":")[0])
    except ImportError:
        raise UserError(
            f"{path} needs pip install 'lmgnn[{'gcs' if path.url[0] == 'g' else 'azure'}]'."
        ) from None
    account = scheme._get_kwargs_from_urls(path.url)  # `url_to_fs` would also take `::` for a chain of URLs
    return scheme(**account, use_listings_cache=False), scheme._strip_protocol(path.url)


@_as_os_errors()
def info(path: BucketPath) -> dict[str, Any]:
    """Return the `type`, the `size` and the stamps of a file or folder, or {} if there is none."""
    filesystem, key = located(path)
    with suppress(FileNotFoundError):
        return dict(filesystem.info(key))
    return {}


def stamp_of(file: AnyPath) -> dict[str, Any]:
    """Return a file's `size`, and whatever else changes when it is written. It is {} for a missing object."""
    if isinstance(file, BucketPath):
        return {
            key: each for key, each in info(file).items() if key in ("size", "mtime", "generation", "etag")
        }
    found = file.stat()
    return {
        "size": found.st_size,
        "path": str(file.resolve()),
        "times": (found.st_mtime_ns, found.st_ctime_ns),
    }


def arrow_file(path: AnyPath) -> Any:
    """Open a file for pyarrow's readers."""
    import pyarrow as pa

    return pa.OSFile(str(path)) if isinstance(path, Path) else pa.PythonFile(path.open("rb"), "r")


def open_stream(path: AnyPath) -> Any:
    """Open a file as a stream of bytes, decompressed according to its suffix."""
    import pyarrow as pa

    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())
    return pa.input_stream(arrow_file(path), codec)


@_as_os_errors()
def names_in(folder: AnyPath) -> list[str]:
    """Return the sorted names in `folder`, or an empty list if it does not exist."""
    if isinstance(folder, Path):
        return sorted(each.name for each in folder.iterdir()) if folder.exists() else []
    filesystem, key = located(folder)
    with suppress(FileNotFoundError):
        entries = {each.strip("/") for each in filesystem.ls(key, detail=False)} - {key.strip("/")}
        return sorted(PurePosixPath(each).name for each in entries)
    return []


def size_of(path: AnyPath) -> int:
    """Return the size in bytes of a file, or of all files under a folder."""
    if isinstance(path, Path):
        return sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())
    return (
        sum(size_of(path / name) for name in names_in(path)) if path.is_dir() else info(path).get("size", 0)
    )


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


@_as_os_errors()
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


@_as_os_errors()
def remove(path: AnyPath) -> None:
    """Delete a file, or a folder with its contents. A missing path is not an error."""
    if isinstance(path, Path):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    elif found := info(path):
        filesystem, key = located(path)
        if found["type"] != "directory":
            filesystem.rm_file(key)
            return
        for name in names_in(path):  # one by one, since fsspec's `rm` would read a name as a pattern
            remove(path / name)
        with suppress(OSError):  # some stores have a marker for a folder
            filesystem.rmdir(key)


@contextmanager
def wrap_io_errors(action: str, path: AnyPath, advice: str = "") -> Iterator[None]:
    """Turn a full disk, a missing permission or an unreachable bucket into a `UserError`."""
    try:
        with _as_os_errors():
            yield
    except (OSError, SafetensorError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else str(error).rstrip(".")
        raise UserError(f"Cannot {action} {path}: {cause}. {advice}".strip()) from error


@cache
def _connect_s3(bucket: str, endpoint: str | None, region: str | None) -> Any:
    """Return Arrow's S3 client behind fsspec's interface. Unlike s3fs, it pins no version of botocore."""
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow import fs

    if endpoint:  # many other stores refuse the trailing checksums that AWS's client sends by default
        os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    client = fs.S3FileSystem(
        endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60
    )
    return ArrowFSWrapper(client, skip_instance_cache=True)
