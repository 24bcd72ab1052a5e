"""Every setting of a run, with its default. docs/configuration.md explains them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    field_validator,
    model_validator,
)

from lmgnn.storage.places import Place, local_cache, to_place

Fraction = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
PathOrBucket = Annotated[Place, PlainValidator(to_place), PlainSerializer(str)]
Metric = Literal["accuracy", "roc_auc", "micro_f1", "macro_f1"]
NoneByName = BeforeValidator(lambda value: None if value in ("none", "false") else value)
OneOrMore = BeforeValidator(
    lambda value: () if value in (None, "none") else value.split(",") if isinstance(value, str) else value
)

# Where a backbone needs other defaults than those of `GNNConfig`.
BACKBONE_DEFAULTS: dict[str, dict[str, Any]] = {
    "gat": {"dropout": 0.25},
    "revgat": {"layers": 3, "norm": "batch", "whole_graph": True},
    "gamlp": {"label_hops": [9]},
    "sagn": {"label_hops": [9]},
}
WHOLE_GRAPH_DEFAULTS = {"epochs": 200, "patience": 50}  # an epoch is one step
USUAL_SPACE: dict[str, Any] = {
    "encoder.lr": {"low": 3e-5, "high": 5e-4, "log": True},
    "pseudo_labels.weight": {"low": 0.1, "high": 0.8},
    "ld.alpha": {"low": 0, "high": 1},
    "gnn.lr": {"low": 1e-3, "high": 1e-2, "log": True},
    "gnn.dropout": {"low": 0.1, "high": 0.7},
}
OGB_FEATURES = {"ogbn-arxiv": "node", "ogbn-products": "node", "ogbn-proteins": "edge"}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class SyntheticConfig(Section):
    nodes: Annotated[int, Field(ge=20, lt=2**31)] = 10_000
    edges: NonNegativeInt = 100_000
    exponent: Annotated[float, Field(gt=2)] = 2.5
    classes: Annotated[int, Field(ge=2)] = 10
    labels: PositiveInt | None = None
    homophily: Fraction = 0.7
    words: PositiveInt = 12
    signal: Fraction = 0.25
    edge_features: NonNegativeInt = 0
    train: Annotated[float, Field(gt=0, le=1)] = 0.6
    valid: Fraction = 0.2
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _can_exist(self) -> Self:
        if self.train + self.valid > 1:
            raise ValueError("data.synthetic.train and data.synthetic.valid add up to more than 1")
        if self.nodes < 2 * self.classes:
            raise ValueError("a synthetic graph needs at least two nodes for each class")
        return self


class DataConfig(Section):
    name: Literal["stdlib", "synthetic", "ogbn-arxiv", "ogbn-products", "ogbn-proteins", "python"] | None = (
        None
    )
    synthetic: SyntheticConfig = SyntheticConfig()
    root: PathOrBucket | None = None
    mirror: Annotated[str, Field(pattern="^https?://")] | None = None
    nodes: PathOrBucket | None = None
    edges: PathOrBucket | None = None
    id: str = "id"
    text: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] = ("text",)
    label: str = "label"
    split: str | None = "split"
    src: str = "src"
    dst: str = "dst"
    split_seed: NonNegativeInt | None = None
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    sequences: PathOrBucket | None = None
    node_features: Annotated[tuple[str, ...], OneOrMore] = ()
    edge_features: Annotated[tuple[str, ...], OneOrMore] = ()
    edge_weight: Annotated[str | None, NoneByName] = "auto"
    directed: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.name is None and not (self.nodes and self.edges):
            raise ValueError("both data.nodes and data.edges are required")
        if self.name is not None and (self.nodes or self.edges):
            raise ValueError(f"data.name is {self.name}; set it to null to read data.nodes and data.edges")
        if self.name != "synthetic" and self.synthetic != SyntheticConfig():
            raise ValueError("data.synthetic needs data.name=synthetic")
        for key, columns in {"text": self.text, "node_features": self.node_features}.items():
            if self.label.strip().lower() in (column.strip().lower() for column in columns):
                raise ValueError(f"data.{key} holds {self.label!r}, the label that is to be predicted")
        if self.src == self.dst:
            raise ValueError("data.src and data.dst name the same column")
        return self

    @model_validator(mode="after")
    def _fits_ogb(self) -> Self:
        if self.name not in OGB_FEATURES:
            if self.root or self.mirror:
                raise ValueError("data.root and data.mirror are for OGB datasets")
            return self
        for key in (
            "id",
            "text",
            "label",
            "split",
            "src",
            "dst",
            "label_separator",
            "sequences",
            "edge_weight",
        ):
            if getattr(self, key) != DataConfig.model_fields[key].default:
                raise ValueError(
                    f"{self.name} has its own texts, labels and split, so data.{key} cannot be set"
                )
        for kind, columns in {"node": self.node_features, "edge": self.edge_features}.items():
            if columns and (kind, columns) != (OGB_FEATURES[self.name], ("features",)):
                raise ValueError(f"{self.name} offers only data.{OGB_FEATURES[self.name]}_features=features")
        return self


class EncoderConfig(Section):
    name: Annotated[str | None, NoneByName] = "sentence-transformers/all-MiniLM-L6-v2"
    max_length: Annotated[int, Field(ge=4)] = 128
    windows: PositiveInt = 1
    epochs: PositiveInt = 1
    unlabelled_ratio: Positive | None = None
    batch_size: PositiveInt = 32
    micro_batch_size: PositiveInt = 32
    lr: Positive = 1e-4
    head_lr: Positive = 1e-3
    warmup: Fraction = 0.1
    weight_decay: NonNegative = 0.01
    dropout: DropRate = 0.1
    tune_embeddings: bool = False
    top_layers: PositiveInt | None = None
    lora_rank: PositiveInt | None = None
    checkpointing: bool = False
    precision: Literal["auto", "bf16", "fp32"] = "auto"

    @model_validator(mode="after")
    def _saves_what_it_should(self) -> Self:
        if self.tune_embeddings and (self.top_layers or self.lora_rank):
            raise ValueError("encoder.top_layers and encoder.lora_rank need encoder.tune_embeddings=false")
        return self


class GNNConfig(Section):
    name: Literal["sage", "gcn", "gat", "revgat", "sign", "gamlp", "sagn", "own"] = "sage"
    # A class, so that no file can name it: opening a config or a run never imports anything.
    backbone: type[Any] | None = Field(default=None, exclude=True)
    layers: PositiveInt = 2
    hops: PositiveInt = 2
    hidden: PositiveInt = 256
    heads: PositiveInt = 4
    norm: Literal["layer", "batch"] = "layer"
    label_hops: Annotated[tuple[PositiveInt, ...], OneOrMore] = ()
    dropout: DropRate = 0.5
    input_dropout: DropRate = 0.1
    edge_dropout: DropRate = 0.1
    attention_dropout: DropRate = 0.0
    whole_graph: bool = False
    checkpointing: bool = False
    fanout: PositiveInt = 10
    eval_fanout: PositiveInt = 50
    epochs: PositiveInt = 50
    patience: PositiveInt | None = 15
    batch_size: PositiveInt = 1024
    optimizer: Literal["adamw", "rmsprop"] = "adamw"
    lr: Positive = 3e-3
    warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegative = 0.01

    @property
    def reads_hops(self) -> bool:
        return bool(self.backbone.reads_hops) if self.backbone else self.name in ("sign", "gamlp", "sagn")

    @property
    def reads_edge_features(self) -> bool:
        return self.name in ("gat", "own")

    @model_validator(mode="before")
    @classmethod
    def _backbone_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = BACKBONE_DEFAULTS.get(str(given.get("name")), {}) | given
        is_whole = str(given.get("whole_graph")).lower() in ("true", "yes", "on", "1")
        return WHOLE_GRAPH_DEFAULTS | given if is_whole else given

    @model_validator(mode="after")
    def _fits_the_backbone(self) -> Self:
        if (self.name == "own") != bool(self.backbone):
            raise ValueError(
                "gnn.name=own and a backbone go together; pass its class in Python, as backbone="
            )
        parts = {"gat": self.heads, "revgat": 2 * self.heads}.get(self.name, 1)
        if self.hidden % parts:
            raise ValueError(
                f"with {self.heads} heads, {self.name} needs gnn.hidden to be a multiple of {parts}"
            )
        if self.name == "revgat" and (self.layers < 2 or not self.whole_graph):
            raise ValueError("revgat needs gnn.whole_graph and at least 2 gnn.layers")
        if self.checkpointing and self.name != "gat":
            raise ValueError("gnn.checkpointing is for gat")
        if self.reads_hops and self.whole_graph:
            raise ValueError(
                f"{self.name} trains on rows of precomputed hops, so gnn.whole_graph does not apply"
            )
        return self


class SCRConfig(Section):
    weight: NonNegative = 0.0
    start: NonNegativeInt = 1000
    decay: DropRate = 0.99
    temperature: Positive = 0.5
    threshold: Fraction = 0.85
    fall: Fraction = 0.1
    fall_steps: PositiveInt = 3000


class PseudoLabelConfig(Section):
    temperature: Positive = 0.2
    weight: Fraction = 0.5
    gnn_weight: Fraction = 0.2


class LDConfig(Section):
    alpha: Fraction = 0.5
    hops: PositiveInt = 2
    lr: Positive | None = None


class JointConfig(Section):
    fanout: PositiveInt = 3


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("a range in tune.space needs low below high, and with log, above 0")
        return self


class TuneConfig(Section):
    space: dict[str, Range | tuple[Any, ...]] | None = None
    trials: Annotated[int, Field(ge=1, le=1000)] = 20
    seeds: PositiveInt = 1

    @field_validator("space", mode="before")
    @classmethod
    def _by_dotted_key(cls, given: Any) -> Any:
        """Keys may be nested, as an override leaves them, or dotted."""
        if given is None:
            return None
        if not given or not isinstance(given, dict):
            raise ValueError("tune.space needs keys with their values, such as {gnn.name: [sage, gcn]}")
        space: dict[str, Any] = {}
        for key, values in given.items():
            if isinstance(values, dict) and values.keys() & Range.model_fields:
                space[key] = Range(**values)
            elif isinstance(values, dict):
                space |= cls._by_dotted_key({f"{key}.{inner}": each for inner, each in values.items()})
            elif isinstance(values, str):
                space[key] = values.split(",")
            elif values:
                space[key] = values
            else:
                raise ValueError(f"tune.space has no values for {key}")
        return space


class Config(Section):
    data: DataConfig
    task: Literal["node"] = "node"
    encoder: EncoderConfig = EncoderConfig()
    gnn: GNNConfig = GNNConfig()
    method: Literal["frozen", "finetune", "glem", "joint", "ld"] = "ld"
    rounds: PositiveInt = 1
    pseudo_labels: PseudoLabelConfig = PseudoLabelConfig()
    ld: LDConfig = LDConfig()
    joint: JointConfig = JointConfig()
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
    def search_space(self) -> dict[str, Range | tuple[Any, ...]]:
        """`tune.space`, or those of the usual keys that this method reads."""
        read = {"frozen": (), "glem": ("encoder", "pseudo_labels"), "ld": ("encoder", "pseudo_labels", "ld")}
        sections = ("gnn", *read.get(self.method, ("encoder",)))
        return self.tune.space or {
            key: Range(**each) for key, each in USUAL_SPACE.items() if key.partition(".")[0] in sections
        }

    @model_validator(mode="before")
    @classmethod
    def _frozen_without_encoder(cls, given: Any) -> Any:
        if given.get("encoder", {}) in (None, "none"):
            given = given | {"encoder": {"name": None}}
        if isinstance(given.get("encoder"), dict) and given["encoder"].get("name", "") in (None, "none"):
            return {"method": "frozen"} | given
        return given

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        if self.encoder.name is None and not self.data.node_features:
            raise ValueError("without an encoder, data.node_features is required")
        if self.encoder.name is None and self.method != "frozen":
            raise ValueError(f"method {self.method} tunes an encoder, and there is none; set method=frozen")
        return self
