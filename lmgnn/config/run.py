"""A run's whole config, and the defaults that follow from its task."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from lmgnn import catalogue
from lmgnn.catalogue import Level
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
from lmgnn.config.metrics import Metric
from lmgnn.config.misfits import misfits
from lmgnn.config.models import GRAPH_DEFAULTS, EncoderConfig, GNNConfig
from lmgnn.config.section import (
    NoneByName,
    NonNegative,
    OneOrMore,
    PathOrBucket,
    Positive,
    Section,
    is_true,
)
from lmgnn.config.versions import FORMAT, with_format_1_defaults
from lmgnn.storage.places import local_cache


class Config(Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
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
        has_only_edges = bool(data.get("edges")) and not data.get("nodes")
        if has_only_edges and not data.get("targets"):
            usual = "edge" if data.get("label") else "link"
        given = {"task": usual} | given
        encoder = given.get("encoder", {})
        if encoder in (None, "none"):
            encoder = given["encoder"] = {"name": None}
        is_textless = (
            not catalogue.has_text(name)
            or data.get("smiles")
            or (data.get("graphs") and not data.get("nodes"))
            or (has_only_edges and not data.get("sequences"))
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
        return with_format_1_defaults(given) if str(given.get("format")) == "1" else given

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if misfit := next(misfits(self), None):
            raise ValueError(misfit)
        return self
