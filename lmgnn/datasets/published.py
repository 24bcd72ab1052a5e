"""Which files a published dataset needs, and where each of them comes from."""

from dataclasses import dataclass
from pathlib import Path

from lmgnn.config import Config
from lmgnn.config.catalogue import LINKS, MOLECULES, PLANETOID, is_tu
from lmgnn.errors import UserError
from lmgnn.io.digest import digest
from lmgnn.io.download import BucketDownload, Download
from lmgnn.io.paths import BucketPath, local_cache, wrap_io_errors

SNAP = "https://snap.stanford.edu/ogb/data"
KIMIYOUNG = "https://github.com/kimiyoung/planetoid/raw/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"
PLANETOID_PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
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
    given = config.data.root
    root = given if isinstance(given, Path) else local_cache() / "ogb"
    located: list[Path | Download] = []
    for source in [*_sources(name), *(ATTRIBUTES.get(name, []) if config.encoder.name else [])]:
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


def _sources(name: str) -> list[Source]:
    """Where PyG or ogb has unpacked one under the same root, that is found too."""
    if name == "nell":
        return [
            Source("nell_data.tar.gz", "https://www.cs.cmu.edu/~zhiliny/data", ("NELL", "nell_data", "raw"))
        ]
    if name in PLANETOID:
        files = [f"ind.{name}.{part}" for part in PLANETOID_PARTS]
        return [Source(file, KIMIYOUNG, (f"{PLANETOID[name]}/raw/{file}",)) for file in files]
    if is_tu(name):
        return [Source(f"{name[3:]}.zip", "https://www.chrsmrrs.com/graphkerneldatasets", (name[3:],))]
    short, folder = name.removeprefix("ogbn-"), "nodeproppred"
    if name in MOLECULES or name in LINKS:
        short, folder = (
            (LINKS[name][0], "linkproppred")
            if name in LINKS
            else (MOLECULES[name][0], "graphproppred/csv_mol_download")
        )
    return [Source(f"{short}.zip", f"{SNAP}/{folder}", (name.replace("-", "_"), short), holds="raw")]


def _from_bucket(file: BucketPath, root: Path) -> Download | None:
    """Each version of each object has a local copy of its own."""
    with wrap_io_errors("read", file):
        version = file.version()
    return BucketDownload(str(file), root / digest(str(file), version) / file.name) if version else None
