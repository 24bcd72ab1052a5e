"""Which files an OGB dataset needs, and where each of them comes from."""

from dataclasses import dataclass
from pathlib import Path

from lmgnn.config import Config
from lmgnn.data.download import BucketDownload, Download
from lmgnn.errors import UserError
from lmgnn.storage.digest import digest
from lmgnn.storage.places import BucketPath, explained, local_cache

SNAP = "https://snap.stanford.edu/ogb/data"
STRING = "https://stringdb-downloads.org/download/protein.sequences.v11.0"
TAXA = [511145, 3702, 4932, 6239, 7227, 7955, 9606, 10090]
AMAZON = (
    "the Extreme Classification Repository, as Amazon-3M's raw text "
    "(https://drive.google.com/file/d/1gsabsx8KR2N9jJz16jTcA0QASXsNuKnN)"
)


@dataclass(frozen=True)
class Source:
    name: str
    origin: str  # the URL of its folder, or where to fetch it by hand
    unpacked: tuple[str, ...] = ()  # other names under which the user may have it
    by_hand: bool = False
    holds: str = "."  # what tells its unpacked folder from another of that name


ATTRIBUTES = {
    "ogbn-arxiv": [Source("titleabs.tsv.gz", f"{SNAP}/misc/ogbn_arxiv", ("titleabs.tsv",))],
    "ogbn-products": [Source("Amazon-3M.raw.zip", AMAZON, ("Amazon-3M.raw",), by_hand=True)],
    "ogbn-proteins": [
        Source(f"{name}.gz", STRING, (name,)) for name in (f"{t}.protein.sequences.v11.0.fa" for t in TAXA)
    ],
}


def locate(config: Config) -> list[Path | Download]:
    """The graph, then its attributes: each as the file or folder that is there, or as a download."""
    name, mirror = str(config.data.name), config.data.mirror
    given, short = config.data.root, name.removeprefix("ogbn-")
    root = given if isinstance(given, Path) else local_cache() / "ogb"
    graph = Source(f"{short}.zip", f"{SNAP}/nodeproppred", (f"ogbn_{short}", short), holds="raw")

    located: list[Path | Download] = []
    for source in [graph, *(ATTRIBUTES[name] if config.encoder.name else [])]:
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
    """Each version of each object has a local copy of its own."""
    with explained("read", file):
        version = file.version()
    return BucketDownload(str(file), root / digest(str(file), version) / file.name) if version else None
