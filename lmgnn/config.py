"""Every setting of a run, with its default. docs/configuration.md explains them."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

Fraction = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Metric = Literal["accuracy", "roc_auc", "micro_f1", "macro_f1"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class DataConfig(Section):
    name: Literal["stdlib"] | None = None
    nodes: Path | None = None
    edges: Path | None = None
    id: str = "id"
    text: str = "text"
    label: str = "label"
    split: str | None = "split"
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    directed: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.name is None and not (self.nodes and self.edges):
            raise ValueError("both data.nodes and data.edges are required")
        if self.name is not None and (self.nodes or self.edges):
            raise ValueError(f"data.name is {self.name}; set it to null to read data.nodes and data.edges")
        return self


class EncoderConfig(Section):
    name: str = "sentence-transformers/all-MiniLM-L6-v2"
    max_length: Annotated[int, Field(ge=4)] = 128
    epochs: PositiveInt = 1
    batch_size: PositiveInt = 32
    micro_batch_size: PositiveInt = 32
    lr: Positive = 1e-4
    head_lr: Positive = 1e-3
    warmup: Fraction = 0.1
    weight_decay: NonNegative = 0.01
    dropout: DropRate = 0.1
    tune_embeddings: bool = False
    precision: Literal["auto", "bf16", "fp32"] = "auto"


class GNNConfig(Section):
    name: Literal["sage", "gcn", "sign"] = "sage"
    layers: PositiveInt = 2
    hops: PositiveInt = 2
    hidden: PositiveInt = 256
    dropout: DropRate = 0.5
    input_dropout: DropRate = 0.1
    fanout: PositiveInt = 10
    eval_fanout: PositiveInt = 50
    epochs: PositiveInt = 50
    patience: PositiveInt | None = 15
    batch_size: PositiveInt = 1024
    lr: Positive = 3e-3
    weight_decay: NonNegative = 0.01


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
    metric: Metric | None = None
    workers: NonNegativeInt | None = None
    cpus_per_worker: PositiveInt | None = None
    gpus_per_worker: Annotated[int, Field(ge=0, le=1)] | None = None
    seed: NonNegativeInt = 0
    output: Path = Path("runs/run")
    overwrite: bool = False
