"""Settings that a run does not read, because of its method, its backbone or its task."""

from collections.abc import Iterator, Mapping
from typing import Any

from lmgnn.config.variants import BACKBONES, DEBIASERS, METHODS, TASKS

EMBEDDING = "revision pooling prompt dimensions max_length windows precision int8"

# These may be set even when unread, and are refused only if an experiment varies them. Texts and features
# describe the data, whichever model is tried on it. `gnn.pooling` is the readout of StableGNN's baseline.
# The report of any method draws inverse labels over `ld.hops`.
TOLERATED = {"data.edge_features", "data.text", "data.sequences", "gnn.pooling", "ld.hops"}
TOLERATED |= {"encoder.micro_batch_size", "encoder.checkpointing"}  # which change no result

CLUSTERS = ["gnn.clusters", "gnn.cluster_loss"]
CHOICES: dict[str, Mapping[str, Any]] = {
    "method": METHODS,
    "task": TASKS,
    "gnn.name": BACKBONES,
    "debias.name": DEBIASERS,
}


def unread_settings(values: dict[str, Any]) -> dict[str, str]:
    """Map each unread key to its cause, such as `method=frozen`. `values` has all settings by dotted key."""
    causes = {
        key: choice
        for choice, table in CHOICES.items()
        for spec in table.values()
        for key in spec.settings
        if key not in table[values[choice]].settings
    }
    for choice, keys in _switched_off(values):
        causes |= dict.fromkeys(keys, choice)
    return {key: f"{choice}={str(values[choice]).lower()}" for key, choice in causes.items()}


def _switched_off(values: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Yield the choices that leave settings unread only in some combinations, each with those settings."""
    backbone, task = BACKBONES[values["gnn.name"]], TASKS[values["task"]]
    of_nodes = task.unit == "nodes"
    if values["gnn.pooling"] != "diffpool":
        yield "gnn.pooling", CLUSTERS
    if values["encoder.name"] is None:
        yield (
            "encoder.name",
            [f"encoder.{key}" for key in EMBEDDING.split()]
            + ["data.text", "data.sequences", "search.encoders"],
        )
    if not values["blend"]:
        yield "blend", ["blend_nearest", "blend_steps"]
    if values["quality"] != "best":
        yield "quality", [key for key in values if key.startswith("search.")]
    if values["data.split_by"] != "time":
        yield "data.split_by", ["data.edge_time"]
    if not values["scr.weight"]:
        yield "scr.weight", [key for key in values if key.startswith("scr.") and key != "scr.weight"]
    if values["gnn.whole_graph"]:
        yield "gnn.whole_graph", ["gnn.fanout", "gnn.eval_fanout"]
        if of_nodes and not values["scr.weight"]:
            yield "gnn.whole_graph", ["gnn.batch_size"]
    if of_nodes and backbone.loader == "hops":
        yield "gnn.name", ["gnn.fanout", "gnn.eval_fanout"]
    if values["gnn.name"] == "plain-gat" and not values["gnn.label_hops"]:
        yield "gnn.name", ["gnn.norm"]
    if (of_nodes or not task.labelled) and not backbone.reads_edge_features:
        yield "gnn.name", ["data.edge_features"]
    if not values["gnn.label_hops"]:
        yield "gnn.label_hops", ["gnn.label_layers", "gnn.label_dropout"]
    if values["gnn.head"] == "dot":
        yield "gnn.head", ["gnn.symmetric"]
    if values["data.directed"]:
        yield "data.directed", ["gnn.symmetric"]
    if values["debias.name"] == "stablegnn":
        yield "debias.name", ["gnn.pooling", *CLUSTERS]
    if values["debias.name"] == "ciga" and values["debias.version"] == 1:
        yield "debias.version", ["debias.beta", "debias.detach"]
