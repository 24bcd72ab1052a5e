"""The catalogue of datasets: one entry for each value of `data.name`, with what is known before reading."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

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
    """One file of a published dataset. `lmgnn.io.hashes` has its SHA-256, where that is known."""

    name: str
    origin: str  # the URL of its folder, or where to fetch it by hand
    unpacked: tuple[str, ...] = ()  # other names under which PyG, ogb or the user may have it
    by_hand: bool = False
    holds: str = "."  # a path that its unpacked folder must contain, to tell it from others of that name


@dataclass(frozen=True)
class DatasetSpec:
    """One dataset: its loader, tasks, files, metric and default settings."""

    loader: str  # import path of a function from the `Config` and file paths to `Tables`, `Raw` or `Dataset`
    tasks: tuple[str, ...] = ("graph",)  # the default task comes first
    files: tuple[Source, ...] = ()
    text_files: tuple[Source, ...] = ()  # needed only with an encoder
    has_text: bool = False
    metric: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of the section `data`
    settings: tuple[str, ...] = ()  # which of `root`, `bias`, `scale` and `synthetic` it reads
    evaluator: str | None = None  # import path of a function that gives the official score
    split: str | None = None  # the folder of its official split, which no setting may change
    features: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # what `data.*_features` may be


def _ogb(name: str, folder: str, archive: str) -> tuple[Source]:
    return (Source(f"{archive}.zip", f"{SNAP}/{folder}", (name.replace("-", "_"), archive), holds="raw"),)


def _ogbn(short: str, split: str, features: str, *text_files: Source) -> dict[str, DatasetSpec]:
    files = _ogb(name := f"ogbn-{short}", "nodeproppred", short)
    spec = DatasetSpec("datasets.ogb:load_ogb", ("node",), files, text_files, has_text=True, split=split)
    return {name: replace(spec, features={features: ("features",)}, evaluator="datasets.evaluators:of_nodes")}


def _ogbl(short: str, archive: str, split: str, metric: str, **defaults: Any) -> dict[str, DatasetSpec]:
    files = _ogb(name := f"ogbl-{short}", "linkproppred", archive)
    spec = DatasetSpec("datasets.ogb_tasks:load_links", ("link",), files, metric=metric, defaults=defaults)
    return {name: replace(spec, split=split, evaluator="datasets.evaluators:of_links")}


def _ogbg(metric: str, *shorts: str) -> dict[str, DatasetSpec]:
    spec = DatasetSpec("datasets.ogb_tasks:read_molecules", metric=metric, defaults={"smiles": "smiles"})
    spec = replace(spec, evaluator="datasets.evaluators:of_molecules")
    archives = {f"ogbg-mol{short}": short.replace("lipo", "lipophilicity") for short in shorts}
    return {
        name: replace(spec, files=_ogb(name, "graphproppred/csv_mol_download", archive))
        for name, archive in archives.items()
    }


def _planetoid(folder: str, *files: Source) -> dict[str, DatasetSpec]:
    parts = [f"ind.{folder.lower()}.{part}" for part in PLANETOID_PARTS]
    files = files or tuple(Source(part, KIMIYOUNG, (f"{folder}/raw/{part}",)) for part in parts)
    return {folder.lower(): DatasetSpec("datasets.classics:read_planetoid", ("node", "link"), files)}


TABLES = DatasetSpec("datasets.sources:read_tables", ("node", "edge", "link", "graph"), has_text=True)
MOTIFS = DatasetSpec("datasets.motifs:generate", settings=("bias", "scale"))
SEQUENCES = [f"{taxon}.protein.sequences.v11.0.fa" for taxon in TAXA]
DATASETS: dict[str, DatasetSpec] = {
    "python": TABLES,
    "stdlib": DatasetSpec("datasets.sources:read_stdlib", ("node", "link"), has_text=True),
    "synthetic": DatasetSpec(
        "datasets.sources:read_synthetic", ("node", "link"), has_text=True, settings=("synthetic",)
    ),
    "house-star": MOTIFS,
    "spmotif-struc": replace(MOTIFS, defaults={"directed": True}),
    "spmotif-mixed": replace(MOTIFS, defaults={"directed": True}),
    "graph-sst5": DatasetSpec("datasets.shifted:read_sentences", settings=("root",)),
    "graph-twitter": DatasetSpec("datasets.shifted:read_sentences", settings=("root",)),
    "cmnist": DatasetSpec(
        "datasets.shifted:build_cmnist", defaults={"environment": "block"}, settings=("root", "scale")
    ),
    "drugood": DatasetSpec(
        "datasets.sources:read_assays", defaults={"label": "cls_label", "environment": "domain_id"}
    ),
    **_ogbn("arxiv", "time", "node", Source("titleabs.tsv.gz", f"{SNAP}/misc/ogbn_arxiv", ("titleabs.tsv",))),
    **_ogbn(
        "products",
        "sales_ranking",
        "node",
        Source("Amazon-3M.raw.zip", AMAZON, ("Amazon-3M.raw",), by_hand=True),
    ),
    **_ogbn("proteins", "species", "edge", *(Source(f"{name}.gz", STRING, (name,)) for name in SEQUENCES)),
    "ogbn-papers100M": DatasetSpec(
        "datasets.papers:load_papers",
        ("node",),
        _ogb("ogbn-papers100M", "nodeproppred", "papers100M-bin"),
        (Source("paperinfo.zip", f"{SNAP}/misc/ogbn_papers100M", ("paperinfo",)),),
        has_text=True,
        defaults={"predict_for": "labelled"},
        evaluator="datasets.evaluators:of_nodes",
        split="time",
        features={"node": ("features",)},
    ),
    **_ogbl("collab", "collab", "time", "hits@50"),
    **_ogbl("ddi", "ddi", "target", "hits@20"),
    **_ogbl("ppa", "ppassoc", "throughput", "hits@100"),
    **_ogbl("citation2", "citation-v2", "time", "mrr", directed=True),
    **_ogbl("vessel", "vessel", "spatial", "roc_auc"),
    **_ogbg("roc_auc", "bace", "bbbp", "clintox", "hiv", "sider", "tox21", "toxcast"),
    **_ogbg("average_precision", "muv", "pcba"),
    **_ogbg("rmse", "esol", "freesolv", "lipo"),
    **_planetoid("Cora"),
    **_planetoid("CiteSeer"),
    **_planetoid("PubMed"),
    **_planetoid(
        "NELL",
        Source("nell_data.tar.gz", "https://www.cs.cmu.edu/~zhiliny/data", ("NELL", "nell_data", "raw")),
    ),
}


def find_dataset(name: object) -> DatasetSpec | None:
    """Return the entry for a `data.name`, or None if it is unknown. The name None means the user's tables."""
    if re.fullmatch(r"tu/\w[\w.-]*", str(name)):
        short = str(name).removeprefix("tu/")
        file = Source(f"{short}.zip", "https://www.chrsmrrs.com/graphkerneldatasets", (short,))
        return DatasetSpec("datasets.classics:read_tu", files=(file,), features={"node": ("attributes",)})
    return TABLES if name is None else DATASETS.get(str(name))
