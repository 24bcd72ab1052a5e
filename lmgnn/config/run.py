"""A run's whole config: the defaults that follow from its task, and what does not fit together."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from lmgnn import catalogue
from lmgnn.catalogue import OGB_FEATURES, Level
from lmgnn.config.data import DataConfig
from lmgnn.config.methods import (
    USUAL_SPACE,
    DebiasConfig,
    JointConfig,
    LDConfig,
    LinkConfig,
    PseudoLabelConfig,
    Range,
    SCRConfig,
    TuneConfig,
)
from lmgnn.config.models import GRAPH_BACKBONES, GRAPH_DEFAULTS, EncoderConfig, GNNConfig
from lmgnn.config.section import (
    NoneByName,
    NonNegative,
    OneOrMore,
    PathOrBucket,
    Positive,
    Section,
    is_true,
)
from lmgnn.errors import suggest
from lmgnn.storage.places import local_cache

ERRORS = ("rmse", "mae")
SCORES = (
    "accuracy",
    "precision",
    "recall",
    "f1",
    "micro_f1",
    "macro_f1",
    "mcc",
    "roc_auc",
    "average_precision",
)
METHODS = {
    "edge": ("frozen", "finetune", "joint"),
    "link": ("frozen", "finetune", "joint"),
    "graph": ("frozen",),
}
DEBIASED = {"vd": ("node",), "dvd": ("node",), "stablegnn": ("graph",), "ciga": ("graph",)}
TARGETS = {
    "node": ("pagerank", "clustering"),
    "graph": ("density", "clustering", "triangles", "diameter", "mean_path"),
}


def direction(metric: str | None) -> int:
    """1 where higher is better, and -1 where lower is."""
    return -1 if metric in ERRORS else 1


def _known_metric(name: str) -> str:
    if name not in (*SCORES, *ERRORS, "mrr") and not re.fullmatch(r"hits@[1-9][0-9]{0,8}", name):
        raise ValueError(
            f"metric cannot be {name!r}. {suggest(name, [*SCORES, *ERRORS, 'mrr', 'hits@50'])}".rstrip(".")
        )
    return name


Metric = Annotated[str, AfterValidator(_known_metric)]


class Config(Section):
    data: DataConfig
    task: Level = "node"
    encoder: EncoderConfig = EncoderConfig()
    gnn: GNNConfig = GNNConfig()
    method: Literal["frozen", "finetune", "glem", "joint", "ld"] = "ld"
    rounds: PositiveInt = 1
    pseudo_labels: PseudoLabelConfig = PseudoLabelConfig()
    ld: LDConfig = LDConfig()
    joint: JointConfig = JointConfig()
    link: LinkConfig = LinkConfig()
    debias: DebiasConfig = DebiasConfig()
    scr: SCRConfig = SCRConfig()
    blend: bool = True
    metric: Metric | None = None
    tune: TuneConfig = TuneConfig()
    report: bool = True
    trackers: Annotated[tuple[Literal["tensorboard", "wandb"], ...], OneOrMore] = ()
    workers: NonNegativeInt | None = None
    cpus_per_worker: PositiveInt | None = None
    gpus_per_worker: Annotated[int, Field(ge=0, le=1)] | None = None
    wait_seconds: Positive = 300
    checkpoint_seconds: NonNegative = 300
    cache: Annotated[PathOrBucket | None, NoneByName] = Field(default_factory=local_cache)
    seed: NonNegativeInt = 0
    output: PathOrBucket = Path("runs/run")
    overwrite: bool = False

    @property
    def split_seed(self) -> int:
        return self.seed if self.data.split_seed is None else self.data.split_seed

    @property
    def of_pairs(self) -> bool:
        return self.task in ("edge", "link")

    @property
    def precomputes_hops(self) -> bool:
        """For training. Pairs are sampled instead, since a link must be hidden from its own prediction."""
        return self.gnn.reads_hops and self.task == "node"

    @property
    def unweighted_epochs(self) -> int:
        """StableGNN's first ones. None of them can be the best epoch."""
        return int(self.debias.unweighted * self.gnn.epochs) * (self.debias.name == "stablegnn")

    @property
    def reads_edge_features(self) -> bool:
        """In its messages."""
        return self.task == "graph" or self.gnn.name in ("gat", "own")

    @property
    def search_space(self) -> dict[str, Range | tuple[Any, ...]]:
        """`tune.space`, or those of the usual keys that this method reads."""
        read = {"frozen": (), "glem": ("encoder", "pseudo_labels"), "ld": ("encoder", "pseudo_labels", "ld")}
        sections = ("gnn", *read.get(self.method, ("encoder",)))
        return self.tune.space or {
            key: Range(**each) for key, each in USUAL_SPACE.items() if key.partition(".")[0] in sections
        }

    @model_validator(mode="before")
    @classmethod
    def _defaults_that_follow(cls, given: Any) -> Any:
        data = given["data"] if isinstance(given.get("data"), dict) else {}
        name = data.get("name") and str(data["name"])
        usual = "graph" if data.get("graphs") or data.get("smiles") else catalogue.tasks_of(name)[0]
        given = {"task": usual} | given
        encoder = given.get("encoder", {})
        if encoder in (None, "none"):
            encoder = given["encoder"] = {"name": None}
        is_textless = (
            not catalogue.has_text(name)
            or data.get("smiles")
            or (data.get("graphs") and not data.get("nodes"))
        )
        if isinstance(encoder, dict) and is_textless:
            encoder = given["encoder"] = {"name": None} | encoder
        if isinstance(encoder, dict) and encoder.get("name", "") in (None, "none"):
            given = {"method": "frozen"} | given
        if given["task"] != "node":
            given = {"method": "frozen", "blend": False} | given
        if isinstance(gnn := given.get("gnn", {}), dict):
            if given["task"] != "node" or is_true(data.get("inductive")):
                given["gnn"] = gnn = {"label_hops": ()} | gnn
            is_directed = is_true(data.get("directed", name == "ogbl-citation2"))
            usual_gnn = {
                "graph": GRAPH_DEFAULTS,
                "link": {"head": "bilinear" if is_directed else "dot"},
                "edge": {"head": "mlp"},
            }
            given["gnn"] = usual_gnn.get(str(given["task"]), {}) | gnn
        return given

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        if self.encoder.name is not None and (self.data.smiles or not catalogue.has_text(self.data.name)):
            raise ValueError("this data has no text for an encoder; set encoder.name=none")
        if self.encoder.name is None and self.data.name in OGB_FEATURES and not self.data.node_features:
            raise ValueError("without an encoder, data.node_features is required")
        if self.encoder.name is None and self.method != "frozen":
            raise ValueError(f"method {self.method} tunes an encoder, and there is none; set method=frozen")
        return self

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        task, data, gnn = self.task, self.data, self.gnn
        tasks = ("graph",) if data.graphs or data.smiles else catalogue.tasks_of(data.name)
        methods, targets = METHODS.get(task, (self.method,)), TARGETS.get(task, ())
        of_nodes = {"blend": self.blend, "gnn.label_hops": gnn.label_hops, "scr.weight": self.scr.weight}
        problems: dict[str, object] = {
            f"this data is for task={' or '.join(tasks)}, not {task}": task not in tasks,
            f"method {self.method} does not fit task={task}, whose nodes have no labels; choose "
            + " or ".join(methods): self.method not in methods,
            **{
                f"{key} needs labelled nodes, so task=node": task != "node" and each
                for key, each in of_nodes.items()
            },
            f"task=graph takes gnn.name={', '.join(GRAPH_BACKBONES)}, in batches of graphs": task == "graph"
            and (gnn.name not in GRAPH_BACKBONES or gnn.whole_graph),
            "gin and gnn.pooling are for task=graph": task != "graph"
            and (gnn.name == "gin" or gnn.pooling != "mean"),
            "gnn.head is for task=edge or link, which need one": self.of_pairs != bool(gnn.head),
            "only task=node reads data.edge_weight; list that column in data.edge_features": task != "node"
            and data.edge_weight not in ("auto", None),
            "data.split_by=size is for task=graph": data.split_by == "size" and task != "graph",
            "no edge joins two graphs, so task=graph needs no data.inductive": data.inductive
            and task == "graph",
            "in an inductive split no label reaches a held-out node, so gnn.label_hops would mislead": data.inductive
            and gnn.label_hops,
            f"data.targets of task={task} can be {', '.join(targets) or 'none'}": set(data.targets)
            - set(targets),
            "a link is there or not, so it has no regression": task == "link"
            and (data.regression or self.metric in ERRORS),
        }
        problems |= self._problems_of_shift()
        if problem := next((problem for problem, holds in problems.items() if holds), None):
            raise ValueError(problem)
        return self

    def _problems_of_shift(self) -> dict[str, object]:
        name, data, gnn = self.debias.name, self.data, self.gnn
        tasks = DEBIASED.get(name, ("node", "graph"))
        of_nodes = data.selection_bias or data.labels_per_class or data.isolate_held_out
        return {
            f"debias.name={name} is for task={' or '.join(tasks)}": name != "none" and self.task not in tasks,
            f"debias.name={name} needs a hidden layer, so gnn.layers from 2": name in ("vd", "dvd", "ibirm")
            and gnn.name in ("sage", "gcn", "plain-gat")
            and gnn.layers < 2
            and self.task == "node",
            "ciga pools by mean, max or sum": name == "ciga" and gnn.pooling == "diffpool",
            "data.selection_bias, labels_per_class and isolate_held_out are for task=node": of_nodes
            and self.task != "node",
            "data.isolate_held_out needs method=frozen, no label votes, a backbone that samples, and no data.inductive": data.isolate_held_out
            and (self.method != "frozen" or gnn.label_hops or gnn.reads_hops or data.inductive),
        }
