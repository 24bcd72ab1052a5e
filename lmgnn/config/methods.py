"""The config sections of the training methods, link prediction, debiasing and the hyperparameter search."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from lmgnn.config.section import (
    AutoByName,
    DropRate,
    Fraction,
    NonNegative,
    OneOrMore,
    Positive,
    Section,
    one_of,
)
from lmgnn.config.variants import BACKBONES, DEBIASERS, DebiasSpec

NODE_BACKBONES = {name: spec for name, spec in BACKBONES.items() if spec.path}
USUAL_SPACE: dict[str, Any] = {
    "encoder.lr": {"low": 3e-5, "high": 5e-4, "log": True},
    "pseudo_labels.weight": {"low": 0.1, "high": 0.8},
    "ld.alpha": {"low": 0, "high": 1},
    "gnn.lr": {"low": 1e-3, "high": 1e-2, "log": True},
    "gnn.dropout": {"low": 0.1, "high": 0.7},
}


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
    nodes: Literal["all", "useful"] = "all"


class LDConfig(Section):
    alpha: Fraction = 0.5
    hops: PositiveInt = 2
    lr: Positive | None = None


class SearchConfig(Section):
    encoders: Literal["auto"] | Annotated[tuple[str, ...], OneOrMore] = Field(
        default="auto", union_mode="left_to_right"
    )
    backbones: Annotated[tuple[Annotated[str, one_of(NODE_BACKBONES)], ...], OneOrMore] = ("sign", "gamlp")
    seeds: PositiveInt = 2


class JointConfig(Section):
    fanout: PositiveInt = 3


class LinkConfig(Section):
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    negatives: Annotated[int, Field(ge=1, le=1000)] = 1
    eval_negatives: Annotated[int, Field(ge=1, le=1000)] | None = None
    bipartite: Annotated[bool | None, AutoByName] = None


class DebiasConfig(Section):
    name: Annotated[str, one_of(DEBIASERS)] = "none"
    penalty: NonNegative = 1.0
    lr: Positive | None = None
    lambda1: NonNegative = 100.0
    lambda2: NonNegative = 100.0
    estimator: Literal["weighted", "published"] = "weighted"
    clusters: Annotated[int, Field(ge=2)] = 7
    steps: PositiveInt = 50
    unweighted: DropRate = 0.5
    version: Annotated[int, Field(ge=1, le=2)] = 2
    ratio: Annotated[float, Field(gt=0, le=1)] = 0.5
    alpha: NonNegative = 1.0
    beta: NonNegative = 1.0
    input: Literal["feat", "raw"] = "feat"
    contrast: Literal["feat", "rep"] = "feat"
    detach: bool = False
    bottleneck: NonNegative = 1.0

    @property
    def spec(self) -> DebiasSpec:
        return DEBIASERS[self.name]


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
        """Flatten `tune.space` to dotted keys. An override gives them nested."""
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
