"""Settings that a run does not read, because of its method, its backbone or its task."""

from collections.abc import Iterator
from typing import Any

TUNING = "epochs unlabelled_ratio batch_size micro_batch_size lr head_lr warmup weight_decay dropout"
TUNING += " tune_embeddings top_layers lora_rank checkpointing"
EMBEDDING = "revision pooling prompt max_length windows precision"

# These are refused only if varied. Texts and features describe the data, whichever model is tried on it; the
# pooling is that of StableGNN's baseline; and the report of any method draws inverse labels over `ld.hops`.
TOLERATED = {"data.edge_features", "data.text", "data.sequences", "gnn.pooling", "ld.hops"}

# For each choice, the settings that only some of its values read.
READERS: dict[str, dict[str, tuple[str, ...]]] = {
    "method": {
        "rounds": ("finetune", "glem", "joint", "ld"),
        **{f"encoder.{key}": ("finetune", "glem", "joint", "ld") for key in TUNING.split()},
        "encoder.unlabelled_ratio": ("glem", "ld"),
        "encoder.head_lr": ("finetune", "glem", "joint"),
        "pseudo_labels.temperature": ("glem", "ld"),
        "pseudo_labels.weight": ("glem", "ld"),
        "pseudo_labels.gnn_weight": ("glem",),
        **{f"ld.{key}": ("ld",) for key in ("alpha", "hops", "lr")},
        "joint.fanout": ("joint",),
    },
    "task": {
        **{f"link.{key}": ("link",) for key in ("folds", "negatives", "eval_negatives", "bipartite")},
        **{f"data.{key}": ("node", "edge", "graph") for key in ("unlabelled", "label_separator")},
        "gnn.symmetric": ("edge",),
        "gnn.fanout": ("node", "edge", "link"),
        "gnn.eval_fanout": ("node", "edge", "link"),
    },
    "gnn.name": {
        "gnn.hops": ("sign", "gamlp", "sagn", "own"),
        "gnn.heads": ("gat", "plain-gat", "revgat", "own"),
        "gnn.edge_dropout": ("gat", "plain-gat", "revgat", "own"),
        "gnn.attention_dropout": ("gamlp", "sagn", "own"),
    },
    "gnn.pooling": {"gnn.clusters": ("diffpool",), "gnn.cluster_loss": ("diffpool",)},
    "debias.name": {
        "debias.penalty": ("vd", "dvd", "stablegnn", "ciga", "irm", "ibirm", "vrex", "groupdro"),
        "debias.lr": ("vd", "dvd", "stablegnn", "groupdro"),
        **{f"debias.{key}": ("vd", "dvd") for key in ("lambda1", "lambda2")},
        **{f"debias.{key}": ("stablegnn",) for key in ("estimator", "clusters", "steps", "unweighted")},
        **{
            f"debias.{key}": ("ciga",)
            for key in ("version", "ratio", "alpha", "beta", "input", "contrast", "detach")
        },
        "debias.bottleneck": ("ibirm",),
    },
}


def unread_settings(values: dict[str, Any]) -> dict[str, str]:
    """From every setting by its dotted key, return the unread ones, each with the choice behind that."""
    causes = {
        key: choice
        for choice, readers in READERS.items()
        for key, reading in readers.items()
        if values[choice] not in reading
    }
    for choice, keys in _switched_off(values):
        causes |= dict.fromkeys(keys, choice)
    return {key: f"{choice}={str(values[choice]).lower()}" for key, choice in causes.items()}


def _switched_off(values: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Yield the choices that leave settings unread only in some combinations, each with those settings."""
    backbone, of_nodes = values["gnn.name"], values["task"] == "node"
    if values["encoder.name"] is None:
        yield (
            "encoder.name",
            [f"encoder.{key}" for key in EMBEDDING.split()] + ["data.text", "data.sequences"],
        )
    if values["data.split_by"] != "time":
        yield "data.split_by", ["data.edge_time"]
    if not values["scr.weight"]:
        yield "scr.weight", [key for key in values if key.startswith("scr.") and key != "scr.weight"]
    if values["gnn.whole_graph"]:
        yield "gnn.whole_graph", ["gnn.fanout", "gnn.eval_fanout"]
        if of_nodes and not values["scr.weight"]:
            yield "gnn.whole_graph", ["gnn.batch_size"]
    if of_nodes and backbone in ("sign", "gamlp", "sagn"):
        yield "gnn.name", ["gnn.fanout", "gnn.eval_fanout"]
    if backbone == "plain-gat" and not values["gnn.label_hops"]:
        yield "gnn.name", ["gnn.norm"]
    if values["task"] in ("node", "link") and backbone not in ("gat", "own"):
        yield "gnn.name", ["data.edge_features"]
    if values["gnn.head"] == "dot":
        yield "gnn.head", ["gnn.symmetric"]
    if values["data.directed"]:
        yield "data.directed", ["gnn.symmetric"]
    if values["debias.name"] == "stablegnn":
        yield "debias.name", ["gnn.pooling", "gnn.clusters", "gnn.cluster_loss"]
    if values["debias.name"] == "ciga" and values["debias.version"] == 1:
        yield "debias.version", ["debias.beta", "debias.detach"]
