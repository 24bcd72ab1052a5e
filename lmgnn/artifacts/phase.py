"""The result of a phase: a model, its logits for every example, and its record in metrics.json."""

from dataclasses import dataclass

import numpy as np

from lmgnn.config import Config
from lmgnn.io.sharded import Ref, ShardedArray
from lmgnn.methods.ensemble.members import EnsembleWeights
from lmgnn.training.encoder_objective import Predictor
from lmgnn.training.state import Epoch, LogEntry
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState

BINS = 30


@dataclass(frozen=True)
class Blend:
    """The fitted blend: two weighted ensembles, with label propagation between them."""

    first: EnsembleWeights  # of the ensemble whose predictions are propagated
    second: EnsembleWeights  # of the ensemble that gives the result
    weights: Weights  # of the linear models
    smoothed: dict[str, ShardedArray]  # what propagation to new nodes needs, by column of nodes.arrow


@dataclass(frozen=True)
class Model:
    vectors: ShardedArray  # the embeddings that `encoder` gives
    gnn: GNNState
    config: Config  # with this model's `encoder` and `gnn`
    encoder: Ref[Weights] | None = None  # None until the encoder is tuned
    head: Ref[Weights] | None = None
    predictor: Predictor = "gnn"
    blend: Blend | None = None  # of `predictor` with the baselines
    encoder_parameters: int = 0
    others: tuple["Model", ...] = ()  # further GNNs, whose logits are averaged with this model's

    @property
    def by_embeddings(self) -> list["Model"]:
        """List the first of this model and its `others` to read each set of embeddings."""
        firsts: dict[int, Model] = {}
        for each in (self, *self.others):
            firsts.setdefault(id(each.vectors), each)
        return list(firsts.values())


@dataclass(frozen=True)
class Weighting:
    """The weights that a method gave the training examples, at the best epoch."""

    mean: float
    std: float
    edges: list[float]  # of a histogram
    counts: list[int]
    correlation: list[float]  # in the last hidden layer, before and after weighting

    @classmethod
    def of(cls, state: Weights) -> "Weighting | None":
        if "weights" not in state:
            return None
        weights, correlation = state["weights"].astype(float), state["correlation"].tolist()
        counts, edges = np.histogram(weights, BINS, (0, max(weights.max(), 1)))
        return cls(float(weights.mean()), float(weights.std()), edges.tolist(), counts.tolist(), correlation)


@dataclass(frozen=True)
class PhaseRecord:
    """One entry of `phases` in metrics.json."""

    name: str
    round: int
    seconds: float
    valid: float
    epochs: list[Epoch]
    trace: list[LogEntry]
    hop_weights: list[float] | None = None
    weighting: Weighting | None = None
    variant: str = ""  # what sets it apart in the search of `quality=best`


@dataclass(frozen=True)
class Phase:
    model: Model
    logits: ShardedArray
    record: PhaseRecord
    number: int  # in the run, from 1
