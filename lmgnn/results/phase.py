"""What a phase leaves behind: a model that predicts every node, and its score."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lmgnn.methods.pooling import Mixture
from lmgnn.store import Rows, Stored
from lmgnn.training.progress import Epoch, Moment
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState

# What turns embeddings into logits: the GNN, the GNN without message passing, or a linear head.
Predictor = Literal["gnn", "gnn_alone", "linear"]
BINS = 30


@dataclass(frozen=True)
class Blend:
    first: Mixture  # it gives the predictions that are spread
    second: Mixture  # and this, the result
    weights: Weights  # of the linear models
    smoothed: dict[str, Rows]  # what new nodes are smoothed from, by its column in nodes.arrow


@dataclass(frozen=True)
class Model:
    vectors: Rows  # the embeddings that `encoder` gives
    gnn: GNNState
    encoder: Stored[Weights] | None = None  # None while it is as pretrained
    head: Stored[Weights] | None = None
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
    trace: list[Moment]
    hop_weights: list[float] | None = None
    weighting: Weighting | None = None


@dataclass(frozen=True)
class Phase:
    model: Model
    logits: Rows
    record: PhaseRecord
