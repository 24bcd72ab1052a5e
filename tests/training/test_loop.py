import numpy as np
import pytest
import torch
from torch import nn

from lmgnn.config.recipes import load_config
from lmgnn.distributed.ranks import Ranks
from lmgnn.errors import UserError
from lmgnn.training.loop import LoopConfig, fit
from lmgnn.training.objective import Objective
from lmgnn.training.worker import Worker


class Slope(Objective):
    """The loss is -slope * position, in two pieces; validation likes position 3 best."""

    def __init__(self, slope=1.0):
        super().__init__()
        self.slope, self.position = slope, nn.Parameter(torch.zeros(1))

    def batches(self, random):
        return [np.arange(1)]

    def losses(self, batch, step):
        yield -0.25 * self.slope * self.position.sum()
        yield -0.75 * self.slope * self.position.sum()

    def validate(self):
        return -round(abs(self.position.item() - 3), 4)


def descend(objective, epochs, **plan):
    optimizer = torch.optim.SGD(objective.parameters(), lr=1.0)
    loop = LoopConfig(1, epochs, optimizer, **plan)
    return next(fit(Worker(load_config("demo"), Ranks()), objective, loop)).position.history


def test_the_best_epoch_is_kept_and_patience_stops():
    history = descend(objective := Slope(), 50, patience=2)
    assert [epoch.valid for epoch in history] == [-2, -1, 0, -1, -2]
    assert [epoch.loss for epoch in history] == [0, -1, -2, -3, -4]
    assert objective.position.item() == 3


def test_clipping_and_the_schedule_shape_the_step():
    descend(objective := Slope(100), 2, clip=1.0, rate=lambda step, steps: (steps - step) / steps)
    assert objective.position.item() == pytest.approx(1 + 0.5)


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(UserError, match="diverged"):
        descend(Slope(float("nan")), 1)


def test_only_some_epochs_and_the_last_are_validated():
    history = descend(objective := Slope(), 5, validate_every=2)
    assert [epoch.valid for epoch in history] == [None, -1, None, -1, -2]
    assert objective.position.item() == 4
