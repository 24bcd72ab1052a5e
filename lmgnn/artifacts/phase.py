"""What a phase leaves behind: a model that predicts every node, and its score."""

from dataclasses import dataclass

import numpy as np

from lmgnn.io.sharded import Ref, ShardedArray
from lmgnn.methods.ensemble.members import EnsembleWeights
from lmgnn.training.encoder_objective import Predictor
from lmgnn.training.state import Epoch, LogEntry
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState

BINS = 30


@dataclass(frozen=True)
class Blend:
    first: EnsembleWeights  # it gives the predictions that are spread
    second: EnsembleWeights  # and this, the result
    weights: Weights  # of the linear models
    smoothed: dict[str, ShardedArray]  # what new nodes are smoothed from, by its column in nodes.arrow


@dataclass(frozen=True)
class Model:
    vectors: ShardedArray  # the embeddings that `encoder` gives
    gnn: GNNState
    encoder: Ref[Weights] | None = None  # None while it is as pretrained
    head: Ref[Weights] | None = None
    predictor: Predictor = "gnn"
    blend: Blend | None = None  # of that predictor with others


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


@dataclass(frozen=True)
class Phase:
    model: Model
    logits: ShardedArray
    record: PhaseRecord
