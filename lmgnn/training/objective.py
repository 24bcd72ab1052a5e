"""`Objective`: what the training loop needs to know of a phase."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from lmgnn.io.sharded import Array


@dataclass(frozen=True)
class Step:
    number: int  # within the phase, from 0
    key: int  # for sampling; the same on every rank
    epoch: int = 0


class Objective(nn.Module, ABC):
    """The modules that a phase trains, with its batches and its loss."""

    # Whether `losses` has just yielded a step's last piece, whose gradients can be sent while they are
    # computed. An objective whose backward pass has collectives of its own must leave this false.
    on_last_piece = False

    @abstractmethod
    def batches(self, random: np.random.Generator) -> Sequence[Array]:
        """Return one epoch of global batches, the same on every rank and equally many in every epoch."""

    def load(self, batch: Array, step: Step) -> Any:
        """Do the host's work for this rank's part of `batch`. It runs a step ahead, in another thread."""
        return batch

    @abstractmethod
    def losses(self, loaded: Any, step: Step) -> Iterator[Tensor]:
        """Yield this rank's part of the loss in pieces that fit in memory, from the result of `load`.

        The pieces of all ranks sum to the loss of the global batch. On a GPU, nothing here should wait for a
        result: no `.item()`, and no copy but by `to_device`.
        """

    def shrink(self, loaded: Any) -> str | None:
        """Use less memory after `loaded` ran out of it, and say how. Return None if that is not possible."""
        return None

    def in_forward_order(self) -> list[nn.Parameter]:
        """List the parameters by their first use, so that the backward pass completes the last ones first."""
        return list(self.parameters())

    def validate(self) -> float | None:
        """Return the validation score, the same on every rank, or None to keep the last epoch's weights."""
        return None

    def check(self) -> float:
        """Return a quick validation loss, the same on every rank, for `LoopConfig.idle_checks`."""
        raise NotImplementedError

    def final_arrays(self) -> dict[str, Array]:
        """Return the entries of the state that are computed once, after the last step."""
        return {}

    def hop_weights(self) -> list[float] | None:
        return None

    def trainable_state_dict(self) -> dict[str, Tensor]:
        """Return every tensor that training may change. An encoder's frozen weights can be loaded again."""
        state = self.state_dict(keep_vars=True).items()
        return {name: t.detach() for name, t in state if t.requires_grad or not isinstance(t, nn.Parameter)}


def even_batches(nodes: Array, size: int) -> list[Array]:
    """Split `nodes` into nearly equal batches of at most `size`.

    This avoids a small last batch, whose few nodes would count as a whole step.
    """
    return np.array_split(nodes, -(-len(nodes) // size))
