"""The datasets that `data.name` can be, and what is known of each before it is read."""

import re

from lmgnn.config.variants import TaskName

GENERATED = ("stdlib", "synthetic")
OGB_FEATURES = {"ogbn-arxiv": "node", "ogbn-products": "node", "ogbn-proteins": "edge"}
PLANETOID = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed", "nell": "NELL"}  # with their folders
# The name of each archive; for links, the kind of split; and the metric.
MOLECULES = {
    **{
        f"ogbg-mol{name}": (name, "roc_auc")
        for name in ("bace", "bbbp", "clintox", "hiv", "sider", "tox21", "toxcast")
    },
    **{f"ogbg-mol{name}": (name, "average_precision") for name in ("muv", "pcba")},
    **{f"ogbg-mol{name}": (name, "rmse") for name in ("esol", "freesolv")},
    "ogbg-mollipo": ("lipophilicity", "rmse"),
}
LINKS = {
    "ogbl-collab": ("collab", "time", "hits@50"),
    "ogbl-ddi": ("ddi", "target", "hits@20"),
    "ogbl-ppa": ("ppassoc", "throughput", "hits@100"),
    "ogbl-citation2": ("citation-v2", "time", "mrr"),
    "ogbl-vessel": ("vessel", "spatial", "roc_auc"),
}
MOTIFS = ("house-star", "spmotif-struc", "spmotif-mixed")
USERS_FILES = ("graph-sst5", "graph-twitter", "cmnist")  # under `data.root`
NAMES = [
    *GENERATED,
    *MOTIFS,
    *USERS_FILES,
    *OGB_FEATURES,
    *PLANETOID,
    *MOLECULES,
    *LINKS,
    "tu/NAME",
    "drugood",
    "python",
]


def is_tu(name: str | None) -> bool:
    return bool(re.fullmatch(r"tu/\w[\w.-]*", name or ""))


def is_published(name: str | None) -> bool:
    """Whether it has files under `data.root`, which can be downloaded."""
    return is_tu(name) or name in (*OGB_FEATURES, *PLANETOID, *MOLECULES, *LINKS)


def tasks_of(name: str | None) -> tuple[TaskName, ...]:
    """The tasks that fit it, the usual one first."""
    if is_tu(name) or name in (*MOLECULES, *MOTIFS, *USERS_FILES, "drugood"):
        return ("graph",)
    if name in LINKS or name in OGB_FEATURES:
        return ("link",) if name in LINKS else ("node",)
    return ("node", "link") if name in (*PLANETOID, *GENERATED) else ("node", "edge", "link", "graph")


def has_text(name: str | None) -> bool:
    return name in (None, "python", *GENERATED, *OGB_FEATURES)
