"""A run's whole config, and the defaults that follow from its task."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from lmgnn.config.catalogue import TABLES, find_dataset
from lmgnn.config.compatibility import incompatibilities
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
    SearchConfig,
    TuneConfig,
)
from lmgnn.config.metrics import Metric
from lmgnn.config.models import EncoderConfig, GNNConfig
from lmgnn.config.quality import implied_settings
from lmgnn.config.section import (
    AutoByName,
    NoneByName,
    NonNegative,
    OneOrMore,
    PathOrBucket,
    Positive,
    Section,
    is_true,
    one_of,
)
from lmgnn.config.variants import METHODS, TASKS, MethodSpec, TaskSpec
from lmgnn.config.versions import FORMAT, with_format_1_defaults
from lmgnn.io.paths import at_home, local_cache


class Config(Section):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    data: DataConfig
    task: Annotated[str, one_of(TASKS)] = "node"
    quality: Literal["fast", "default", "best"] = "default"
    time_limit: Positive | None = None
    encoder: EncoderConfig = EncoderConfig()
    gnn: GNNConfig = GNNConfig()
    method: Annotated[str, one_of(METHODS)] = "ld"
    rounds: Annotated[PositiveInt | None, AutoByName] = 1
    pseudo_labels: PseudoLabelConfig = PseudoLabelConfig()
    ld: LDConfig = LDConfig()
    joint: JointConfig = JointConfig()
    link: LinkConfig = LinkConfig()
    debias: DebiasConfig = DebiasConfig()
    scr: SCRConfig = SCRConfig()
    blend: bool = True
    blend_nearest: NonNegativeInt = 20
    blend_steps: PositiveInt = 10
    metric: Metric | None = None
    search: SearchConfig = SearchConfig()
    tune: TuneConfig = TuneConfig()
    report: bool = True
    trackers: Annotated[tuple[Literal["tensorboard", "wandb"], ...], OneOrMore] = ()
    workers: NonNegativeInt | None = None
    cpus_per_worker: PositiveInt | None = None
    gpus_per_worker: Annotated[int, Field(ge=0, le=1)] | None = None
    wait_seconds: Positive = 300
    checkpoint_seconds: NonNegative = 300
    cache: Annotated[PathOrBucket | None, NoneByName] = Field(default_factory=local_cache)
    cache_limit: Positive = 100
    storage: Literal["auto", "memory", "disk"] = "auto"
    scratch: Annotated[Path | None, AfterValidator(lambda path: path and at_home(path))] = None
    seed: NonNegativeInt = 0
    output: PathOrBucket = Path("runs/run")
    overwrite: bool = False
    rehearsal: bool = False

    @property
    def split_seed(self) -> int:
        return self.seed if self.data.split_seed is None else self.data.split_seed

    @property
    def task_spec(self) -> TaskSpec:
        return TASKS[self.task]

    @property
    def method_spec(self) -> MethodSpec:
        return METHODS[self.method]

    @property
    def of_pairs(self) -> bool:
        return self.task_spec.unit == "pairs"

    @property
    def precomputes_hops(self) -> bool:
        """Whether training reads precomputed hop features.

        Pair tasks sample instead, because a link must be hidden from its own prediction.
        """
        return self.gnn.reads_hops and self.task_spec.unit == "nodes"

    @property
    def unweighted_epochs(self) -> int:
        """The number of epochs before StableGNN weights the examples. None of them can be the best epoch."""
        return (
            int(self.debias.unweighted * self.gnn.epochs)
            if "debias.unweighted" in self.debias.spec.settings
            else 0
        )

    @property
    def reads_edge_features(self) -> bool:
        """Whether the GNN uses edge features in its messages."""
        return self.task_spec.unit == "graphs" or self.gnn.spec.reads_edge_features

    @property
    def search_space(self) -> dict[str, Range | tuple[Any, ...]]:
        """`tune.space`, or by default the entries of `USUAL_SPACE` that this method reads."""
        read = self.method_spec.settings
        return self.tune.space or {
            key: Range(**each) for key, each in USUAL_SPACE.items() if key in read or key.startswith("gnn.")
        }

    def with_data(self, **settings: Any) -> Self:
        """Return a copy with these keys of `data` replaced, unchecked."""
        return self.model_copy(update={"data": self.data.model_copy(update=settings)})

    @model_validator(mode="wrap")
    @classmethod
    def _with_defaults(cls, given: Any, build: Callable[[Any], Self]) -> Self:
        """Fill in the defaults that follow from other settings. Those of `quality` still count as unset."""
        given, implied = cls._defaults_of_the_task(given), []
        if given["task"] == "node" and str(given.get("format")) != "1":
            data = given["data"] if isinstance(given.get("data"), dict) else {}
            usual = (find_dataset(data.get("name")) or TABLES).defaults
            for key, value in implied_settings(given, {**usual, **data}).items():
                section, _, name = key.rpartition(".")
                if (
                    isinstance(place := given.get(section, {}) if section else given, dict)
                    and name not in place
                ):
                    given = given | ({section: place | {name: value}} if section else {name: value})
                    implied.append((section, name))
        config = build(given)
        for section, name in implied:
            (getattr(config, section) if section else config).model_fields_set.discard(name)
        return config

    @staticmethod
    def _defaults_of_the_task(given: Any) -> Any:
        data = given["data"] if isinstance(given.get("data"), dict) else {}
        dataset = find_dataset(data.get("name")) or TABLES
        usual = "graph" if data.get("graphs") or data.get("smiles") else dataset.tasks[0]
        has_only_edges = bool(data.get("edges")) and not data.get("nodes")
        if has_only_edges:
            usual = task_of_edges(data.get("targets"), data.get("label"))
        given = {"task": usual} | given
        encoder = given.get("encoder", {})
        if encoder in (None, "none"):
            encoder = given["encoder"] = {"name": None}
        is_textless = (
            not dataset.has_text
            or data.get("smiles")
            or (data.get("graphs") and not data.get("nodes"))
            or (has_only_edges and not data.get("sequences"))
        )
        if isinstance(encoder, dict) and is_textless:
            encoder = given["encoder"] = {"name": None} | encoder
        if isinstance(encoder, dict) and encoder.get("name", "") in (None, "none"):
            given = {"method": "frozen"} | given
        task = TASKS.get(str(given["task"]), TASKS["node"])
        if task.unit != "nodes":
            given = {"method": "frozen", "blend": False} | given
        if isinstance(gnn := given.get("gnn", {}), dict):
            usual_gnn = dict(task.gnn_defaults)
            if task.unit != "nodes" or is_true(data.get("inductive")):
                usual_gnn["label_hops"] = ()
            if usual_gnn.get("head") == "dot" and is_true({**dataset.defaults, **data}.get("directed")):
                usual_gnn["head"] = "bilinear"  # a dot product is symmetric, so it ignores direction
            given["gnn"] = usual_gnn | gnn
        return with_format_1_defaults(given) if str(given.get("format")) == "1" else given

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if problem := next(incompatibilities(self), None):
            raise ValueError(problem)
        return self


def task_of_edges(targets: object, label: object) -> str:
    """Return the default task of edges without a table of nodes, from `data.targets` and `data.label`."""
    return "node" if targets else "edge" if label else "link"
