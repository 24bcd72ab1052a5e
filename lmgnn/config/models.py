"""The config sections `encoder` and `gnn`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from lmgnn.config.section import (
    AllByName,
    AutoByName,
    DropRate,
    Fraction,
    NoneByName,
    NonNegative,
    OneOrMore,
    Positive,
    Section,
    is_true,
    one_of,
)
from lmgnn.config.variants import BACKBONES, BackboneSpec

WHOLE_GRAPH_DEFAULTS = {"epochs": 200, "patience": 50}  # an epoch is one step


class EncoderConfig(Section):
    name: Annotated[str | None, NoneByName] = "sentence-transformers/all-MiniLM-L6-v2"
    revision: str | None = None
    pooling: Literal["auto", "mean", "cls", "max", "lasttoken"] = "auto"
    prompt: Annotated[str | None, NoneByName] = "auto"
    dimensions: PositiveInt | None = None
    max_length: Annotated[int, Field(ge=4)] = 128
    windows: PositiveInt = 1
    epochs: PositiveInt = 1
    patience: PositiveInt | None = None
    unlabelled_ratio: Positive | None = None
    batch_size: PositiveInt = 32
    micro_batch_size: Annotated[PositiveInt | None, AutoByName] = None
    lr: Positive = 1e-4
    head_lr: Positive = 1e-3
    warmup: Fraction = 0.1
    weight_decay: NonNegative = 0.01
    dropout: DropRate = 0.1
    tune_embeddings: bool = False
    top_layers: Annotated[PositiveInt | Literal["auto"] | None, AllByName] = None
    lora_rank: PositiveInt | None = None
    checkpointing: Annotated[bool | None, AutoByName] = None
    compile: Annotated[bool | None, AutoByName] = None
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    int8: Annotated[bool | None, AutoByName] = None

    def tuned_layers(self, count: int) -> int | None:
        """Return how many of `count` layers are tuned from the top, or None for the whole encoder."""
        if self.top_layers == "auto":
            return None if self.tune_embeddings or self.lora_rank else -(-count // 6)
        return self.top_layers

    @model_validator(mode="after")
    def _saves_what_it_should(self) -> Self:
        if self.tune_embeddings and (self.top_layers not in (None, "auto") or self.lora_rank):
            raise ValueError("encoder.top_layers and encoder.lora_rank need encoder.tune_embeddings=false")
        return self


class GNNConfig(Section):
    name: Annotated[str, one_of(BACKBONES)] = "sage"
    # A class, so that no file can name it: opening a config or a run never imports anything.
    backbone: type[Any] | None = Field(default=None, exclude=True)
    layers: PositiveInt = 2
    hops: PositiveInt = 2
    hidden: PositiveInt = 256
    input_width: PositiveInt | None = None
    heads: PositiveInt = 4
    norm: Literal["layer", "batch", "none"] = "layer"
    head: Literal["mlp", "dot", "bilinear"] | None = None
    symmetric: bool = False
    pooling: Literal["mean", "max", "sum", "diffpool"] = "mean"
    clusters: Annotated[tuple[PositiveInt, ...], OneOrMore, Field(min_length=1)] = (10, 3)
    cluster_loss: NonNegative = 0.1
    label_hops: Annotated[tuple[PositiveInt, ...], OneOrMore] = ()
    label_layers: PositiveInt = 2
    label_dropout: DropRate = 0.0
    dropout: DropRate = 0.5
    embedding_dropout: DropRate = 0.0
    input_dropout: DropRate = 0.1
    edge_dropout: DropRate = 0.1
    attention_dropout: DropRate = 0.0
    whole_graph: bool = False
    checkpointing: bool = False
    fanout: PositiveInt = 10
    eval_fanout: PositiveInt = 50
    epochs: PositiveInt = 50
    patience: PositiveInt | Literal["auto"] | None = 15
    validate_every: PositiveInt = 1
    batch_size: PositiveInt = 1024
    optimizer: Literal["adamw", "adam", "rmsprop"] = "adamw"
    lr: Positive = 3e-3
    warmup_steps: NonNegativeInt = 0
    lr_decay: bool = False
    clip: Positive | None = None
    precision: Literal["auto", "fp32"] = "auto"
    weight_decay: NonNegative = 0.01

    @property
    def spec(self) -> BackboneSpec:
        return BACKBONES[self.name]

    @property
    def reads_hops(self) -> bool:
        return bool(self.backbone.reads_hops) if self.backbone else self.spec.loader == "hops"

    @model_validator(mode="before")
    @classmethod
    def _backbone_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if spec := BACKBONES.get(str(given.get("name"))):
            given = {**spec.defaults, **given}
            if spec.loader == "full graph":
                given.setdefault("whole_graph", True)
        return WHOLE_GRAPH_DEFAULTS | given if is_true(given.get("whole_graph")) else given

    @model_validator(mode="after")
    def _fits_the_backbone(self) -> Self:
        if (self.name == "own") != bool(self.backbone):
            raise ValueError(
                "gnn.name=own and a backbone go together; pass its class in Python, as backbone="
            )
        parts = self.spec.head_groups * self.heads or 1
        if self.hidden % parts:
            raise ValueError(
                f"with {self.heads} heads, {self.name} needs gnn.hidden to be a multiple of {parts}"
            )
        if self.spec.loader == "full graph" and not self.whole_graph:
            raise ValueError(f"{self.name} needs gnn.whole_graph")
        if self.name == "revgat" and self.layers < 2:
            raise ValueError("revgat needs at least 2 gnn.layers")
        if isinstance(self.patience, int) and self.patience < self.validate_every:
            raise ValueError("gnn.patience, in epochs, must be at least gnn.validate_every")
        if self.checkpointing and self.name != "gat":
            raise ValueError("gnn.checkpointing is for gat")
        if self.reads_hops and self.whole_graph:
            raise ValueError(
                f"{self.name} trains on rows of precomputed hops, so gnn.whole_graph does not apply"
            )
        return self
