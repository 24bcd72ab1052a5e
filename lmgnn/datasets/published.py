"""The lookup of a published dataset's files, on disk or as downloads."""

from pathlib import Path

from lmgnn.config import Config
from lmgnn.errors import UserError
from lmgnn.io.digest import digest
from lmgnn.io.download import BucketDownload, Download
from lmgnn.io.paths import BucketPath, local_cache, stamp_of, wrap_io_errors


def locate(config: Config) -> list[Path | Download]:
    """Return the graph's files and then its text files, each as an existing path or as a `Download`."""
    name, spec, mirror = config.data.name, config.data.spec, config.data.mirror
    given = config.data.root
    root = given if isinstance(given, Path) else local_cache() / "ogb"
    located: list[Path | Download] = []
    for source in spec.files + (spec.text_files if config.encoder.name else ()):
        places = [root / option for option in (source.name, *source.unpacked)]
        if isinstance(given, BucketPath) and (copy := _from_bucket(given / source.name, root)):
            located.append(copy.path if copy.path.exists() else copy)
        elif found := next(
            (place for place in places if place.is_file() or (place / source.holds).exists()), None
        ):
            located.append(found)
        elif source.by_hand and mirror is None:
            target = (given or root) / source.name
            raise UserError(f"{name} needs {source.name}. Fetch it by hand from {source.origin} to {target}.")
        else:
            located.append(Download(f"{(mirror or source.origin).rstrip('/')}/{source.name}", places[0]))
    return located


def _from_bucket(file: BucketPath, root: Path) -> Download | None:
    """Return a download of `file`, or None if it is missing. Each version of it has its own local path."""
    with wrap_io_errors("read", file):
        version = stamp_of(file)
    return BucketDownload(str(file), root / digest(str(file), version) / file.name) if version else None


def downloads(config: Config) -> list[Download]:
    """Return the downloads that must be fetched before `load_dataset`."""
    return [file for file in locate(config) if isinstance(file, Download)]
