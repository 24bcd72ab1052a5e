"""The blend's sequence of steps, which training and prediction both follow. docs/blend.md explains it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic, Literal, TypeVar

from lmgnn.io.sharded import RowSource, ShardedArray
from lmgnn.methods.ensemble.label_propagation import FAR, NEAR, Reach
from lmgnn.methods.ensemble.members import PATTERN, Members

Logits = TypeVar("Logits")
Round = Literal["first", "second"]
MAX_PATTERN_CLASSES = 1000  # that model has a weight for each pair of classes


class BlendSteps(ABC, Generic[Logits]):
    """The steps of the blend. Training fits each step's weights, and prediction uses the saved ones."""

    def run(self, members: Members) -> Logits:
        """Combine the members, propagate those guesses with the known labels, and combine again."""
        guesses = self.combine(members, "first")
        near, far = self.propagate(guesses, NEAR), self.propagate(guesses, FAR)
        logits = dict(members.logits)
        if members.target.width <= MAX_PATTERN_CLASSES:
            logits[PATTERN] = self.linear(PATTERN, list(near.values()))
        return self.combine(
            replace(members, logits=logits, shares={**members.shares, **near, **far}), "second"
        )

    @abstractmethod
    def combine(self, members: Members, round: Round) -> Logits:
        """Return the weighted sum of the members' logits."""

    @abstractmethod
    def propagate(self, guesses: Logits, reach: Reach) -> dict[str, ShardedArray]:
        """Return each class's share around each node, with `guesses` where a node has no label."""

    @abstractmethod
    def linear(self, name: str, inputs: list[ShardedArray]) -> RowSource:
        """Return the logits [nodes, classes] of the linear model `name` on the concatenated `inputs`."""
