"""The tasks, methods, backbones and debiasers, one entry each. docs/extending.md shows how to add one.

An entry holds what a config is checked against, and names its class as text, so that checking a config does
not import torch. A key in one entry's `settings` is refused when an entry that does not list it is chosen.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

Unit = Literal["nodes", "pairs", "graphs"]


def resolve(path: str) -> Any:
    """Import the class or function that an entry names, as `package.module:name` within lmgnn."""
    return resolve_name(f"lmgnn.{path}")


@dataclass(frozen=True)
class TaskSpec:
    path: str  # import path of a `Task`
    unit: Unit  # what one example is
    labelled: bool = True  # whether a column holds the labels; otherwise the edges themselves are predicted
    pools: bool = False  # whether its GNN is a network of whole graphs, and not a `Backbone`
    targets: tuple[str, ...] = ()  # the values of `data.targets`
    settings: tuple[str, ...] = ()
    gnn_defaults: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class MethodSpec:
    # The import path of an `EncoderObjective` for each unit. It is empty if the encoder stays frozen.
    objectives: Mapping[Unit, str] = field(default_factory=dict)
    starts_with_gnn: bool = True  # whether a GNN phase comes before the first encoder phase
    pseudo_labelled: tuple[Literal["encoder", "gnn"], ...] = ()  # the phases that train on pseudo-labels
    settings: tuple[str, ...] = ()
    samples_neighbours: bool = False  # whether an encoder step encodes its nodes' neighbourhoods too

    def __post_init__(self) -> None:
        """Add the settings that follow from the other fields."""
        if "encoder" in self.pseudo_labelled and not self.starts_with_gnn:
            raise ValueError("An encoder phase with pseudo-labels needs a GNN phase before it.")
        if self.tunes_encoder:
            self.settings += TUNING
        for phase in self.pseudo_labelled:
            self.settings += PSEUDO_LABELS[phase]

    @property
    def tunes_encoder(self) -> bool:
        return bool(self.objectives)

    def fits(self, unit: Unit) -> bool:
        """Return whether this method can train on examples of this unit."""
        return unit in self.objectives or not self.tunes_encoder


@dataclass(frozen=True)
class BackboneSpec:
    path: str | None  # import path of a `Backbone`, for nodes and pairs
    loader: Literal["neighbours", "full graph", "hops"] = "neighbours"  # what a training step reads
    settings: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of the section `gnn`
    graph_layer: str | None = None  # import path of its layer for graph tasks
    reads_edge_features: bool = False
    head_groups: int = 0  # with attention, `gnn.hidden` is cut into this many times `gnn.heads` parts
    hidden_at_depth_1: bool = True  # whether it has a hidden layer even with `gnn.layers=1`
    hidden_copies: int = 5  # rows of the hidden width that a layer keeps for each node, for `--dry-run`


@dataclass(frozen=True)
class DebiasSpec:
    path: str | None  # import path of a `Debiaser`
    units: tuple[Unit, ...] = ("nodes", "graphs")
    settings: tuple[str, ...] = ()
    reads_hidden: bool = False  # whether it needs a node backbone's last hidden layer
    network: str = "nn.graphs.network:GraphNetwork"  # import path of the network for graph tasks


def _keys(section: str, names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names.split())


LABELS, SAMPLING = _keys("data", "unlabelled label_separator"), _keys("gnn", "fanout eval_fanout")
GRAPH_DEFAULTS = {
    "name": "gin",
    "layers": 4,
    "hidden": 128,
    "norm": "batch",
    "dropout": 0.2,
    "input_dropout": 0,
}
GRAPH_DEFAULTS |= {"batch_size": 64, "lr": 1e-3, "epochs": 100, "patience": 30}
TASKS: dict[str, TaskSpec] = {
    "node": TaskSpec(
        "tasks.node.task:NodeTask", "nodes", targets=("pagerank", "clustering"), settings=LABELS + SAMPLING
    ),
    "edge": TaskSpec(
        "tasks.pairs.task:EdgeTask",
        "pairs",
        settings=(*LABELS, *SAMPLING, "gnn.symmetric"),
        gnn_defaults={"head": "mlp"},
    ),
    "link": TaskSpec(
        "tasks.pairs.task:LinkTask",
        "pairs",
        labelled=False,
        settings=SAMPLING + _keys("link", "folds negatives eval_negatives bipartite"),
        gnn_defaults={"head": "dot"},
    ),
    "graph": TaskSpec(
        "tasks.graph.task:GraphTask",
        "graphs",
        pools=True,
        targets=("density", "clustering", "triangles", "diameter", "mean_path"),
        settings=LABELS,
        gnn_defaults=GRAPH_DEFAULTS,
    ),
}

# Every method that tunes the encoder reads these.
TUNING = ("rounds", *_keys("encoder", "epochs batch_size micro_batch_size lr warmup weight_decay dropout"))
TUNING += _keys("encoder", "tune_embeddings top_layers lora_rank checkpointing compile patience")
PSEUDO_LABELS = {
    "encoder": ("encoder.unlabelled_ratio", *_keys("pseudo_labels", "temperature weight nodes")),
    "gnn": _keys("pseudo_labels", "temperature gnn_weight"),
}
METHODS: dict[str, MethodSpec] = {
    "frozen": MethodSpec(),
    "finetune": MethodSpec(
        {
            "nodes": "methods.linear_head:ThroughLinearHead",
            "pairs": "tasks.pairs.objectives:ThroughPairsWithoutEdges",
        },
        starts_with_gnn=False,
        settings=("encoder.head_lr",),
    ),
    "glem": MethodSpec(
        {"nodes": "methods.linear_head:ThroughLinearHead"},
        pseudo_labelled=("encoder", "gnn"),
        settings=("encoder.head_lr",),
    ),
    "joint": MethodSpec(
        {"nodes": "methods.joint:ThroughNeighbourhoods", "pairs": "tasks.pairs.objectives:ThroughPairs"},
        settings=("joint.fanout", "encoder.head_lr"),
        samples_neighbours=True,
    ),
    "ld": MethodSpec(
        {"nodes": "methods.ld:ThroughFrozenGNN"},
        pseudo_labelled=("encoder",),
        settings=_keys("ld", "alpha hops lr"),
    ),
}

ATTENTION, HOP_ATTENTION = _keys("gnn", "heads edge_dropout"), _keys("gnn", "hops attention_dropout")
BACKBONES: dict[str, BackboneSpec] = {
    "sage": BackboneSpec(
        "nn.backbones.convolutions:SAGE", graph_layer="nn.graphs.layers:SAGE", hidden_at_depth_1=False
    ),
    "gcn": BackboneSpec(
        "nn.backbones.convolutions:GCN", graph_layer="nn.graphs.layers:GCN", hidden_at_depth_1=False
    ),
    "gat": BackboneSpec(
        "nn.backbones.gat:GAT",
        settings=(*ATTENTION, "gnn.input_width"),
        defaults={"dropout": 0.25},
        reads_edge_features=True,
        head_groups=1,
        hidden_copies=10,
    ),
    "plain-gat": BackboneSpec(
        "nn.backbones.gat:PlainGAT",
        settings=ATTENTION,
        defaults={"hidden": 64, "heads": 8, "dropout": 0.6, "input_dropout": 0.6, "edge_dropout": 0.6},
        head_groups=1,
        hidden_at_depth_1=False,
        hidden_copies=10,
    ),
    "revgat": BackboneSpec(
        "nn.backbones.revgat:RevGAT",
        "full graph",
        (*ATTENTION, "gnn.embedding_dropout"),
        {"layers": 3, "norm": "batch"},
        head_groups=2,
        hidden_copies=12,
    ),
    "sign": BackboneSpec("nn.backbones.sign:SIGN", "hops", ("gnn.hops",)),
    "gamlp": BackboneSpec("nn.backbones.hop_attention:GAMLP", "hops", HOP_ATTENTION, {"label_hops": [9]}),
    "sagn": BackboneSpec("nn.backbones.hop_attention:SAGN", "hops", HOP_ATTENTION, {"label_hops": [9]}),
    "gin": BackboneSpec(None, graph_layer="nn.graphs.layers:GIN"),
    "own": BackboneSpec(None, settings=ATTENTION + HOP_ATTENTION, reads_edge_features=True),  # `gnn.backbone`
}

PENALTY, DGNN = ("debias.penalty",), _keys("debias", "penalty lr lambda1 lambda2")
DEBIASERS: dict[str, DebiasSpec] = {
    "none": DebiasSpec(None, ("nodes", "pairs", "graphs")),
    "vd": DebiasSpec("methods.shift.dgnn:VD", ("nodes",), DGNN, reads_hidden=True),
    "dvd": DebiasSpec("methods.shift.dgnn:DVD", ("nodes",), DGNN, reads_hidden=True),
    "stablegnn": DebiasSpec(
        "methods.shift.stable:StableGNN",
        ("graphs",),
        _keys("debias", "penalty lr estimator clusters steps unweighted"),
        network="nn.graphs.network:ClusterNetwork",
    ),
    "ciga": DebiasSpec(
        "methods.shift.ciga:CIGA",
        ("graphs",),
        _keys("debias", "penalty version ratio alpha beta input contrast detach"),
        network="nn.graphs.subgraph_network:SubgraphNetwork",
    ),
    "irm": DebiasSpec("methods.shift.environments:IRM", settings=PENALTY),
    "ibirm": DebiasSpec(
        "methods.shift.environments:IBIRM", settings=(*PENALTY, "debias.bottleneck"), reads_hidden=True
    ),
    "vrex": DebiasSpec("methods.shift.environments:VREx", settings=PENALTY),
    "groupdro": DebiasSpec("methods.shift.environments:GroupDRO", settings=(*PENALTY, "debias.lr")),
}
