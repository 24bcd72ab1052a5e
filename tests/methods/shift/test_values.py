"""The methods' terms, on examples that can be worked out by hand."""

import math

import numpy as np
import pytest
import torch

from lmgnn.config import DebiasConfig
from lmgnn.data.targets import Classification, Regression
from lmgnn.methods.shift.ciga import contrast, hinge
from lmgnn.methods.shift.debiaser import GlobalBatch, mean_correlation
from lmgnn.methods.shift.dgnn import VD, decorrelation, importance_of
from lmgnn.methods.shift.environments import IBIRM, IRM, GroupDRO, VREx
from lmgnn.methods.shift.stable import balance, dependence_of, hsic, kernels
from lmgnn.nn.graphs.subgraph_network import best_edges

TWO = Classification(2, False)
SIX = torch.tensor([[1.0, 1], [1, 1], [0, 0], [0, 0], [1, 0], [0, 1]])


def tensor(*values):
    return torch.tensor(values, dtype=torch.float32)


def near(value, tolerance=1e-6):
    return pytest.approx(value, abs=tolerance)


def test_vd_and_dvd():
    hidden, ones = tensor([1, 1, 0], [1, 1, 1], [0, 0, 1], [0, 0, 0]), torch.ones(4)
    importance = importance_of(tensor([1, -1], [2, -2], [3, 3]).T)
    assert importance.tolist() == [1, 4, 0]
    assert (decorrelation(hidden, ones), decorrelation(hidden, ones, importance)) == (0.125, 1.0625)
    hidden = tensor([1, 1, 0], [1, 1, 0], [0, 0, 1], [0, 0, 1])
    assert (decorrelation(hidden, ones), decorrelation(hidden, ones, torch.ones(3))) == (0.375, 0.75)
    assert decorrelation(SIX, torch.ones(6)) == near(1 / 72)
    assert decorrelation(SIX, tensor(0.75, 0.75, 0.75, 0.75, 1.5, 1.5)) == near(0)


def learned_weights(**settings):
    method = VD(DebiasConfig(name="vd", **settings), TWO, 6)
    optimizer = torch.optim.Adam(method.parameters(), 0.01)
    for _ in range(400):
        optimizer.zero_grad()
        method(GlobalBatch(torch.arange(6), torch.zeros(6, 2), torch.eye(2)[[0] * 6], SIX)).backward()
        optimizer.step()
    return method


def test_without_its_term_dgnn_only_shrinks_the_weights():
    assert learned_weights(penalty=0, lambda1=1, lambda2=3).weights.tolist() == near([0.75] * 6, 1e-4)


def test_with_it_the_weights_decorrelate():
    method = learned_weights(lambda1=0.001, lambda2=1)
    assert method.weights[4] > 1.5 * method.weights[0]
    assert method.correlation[0] == near(1 / 3) and method.correlation[1] < 0.05


def test_each_loss_of_dgnn_reaches_only_its_own_parameters():
    method, hidden, logits = (
        VD(DebiasConfig(name="vd"), TWO, 6),
        SIX.clone().requires_grad_(),
        torch.randn(6, 2),
    )
    gradients = []
    for each in (logits.requires_grad_(), 5 * logits):
        loss = method(GlobalBatch(torch.arange(6), each, torch.eye(2)[[0] * 6], hidden))
        of_roots, of_hidden, of_logits = torch.autograd.grad(
            loss, [method.roots, hidden, each], allow_unused=True
        )
        assert of_hidden is None and of_logits.any() and of_roots.any()
        gradients.append(of_roots)
    assert gradients[0].equal(gradients[1])


def test_hsic():
    pair = tensor([0, 1], [0, 1])[..., None]
    assert hsic(kernels(pair)) == near((1 - math.exp(-0.5)) ** 2)
    assert dependence_of(pair, "published")(tensor(0.5, 0.5)) == near(0.013807)
    linear = tensor([1, 2, 3], [2, 4, 6])[..., None]
    assert hsic(linear @ linear.mT) == near(4, 1e-5)
    assert hsic(kernels(tensor([0, 0, 1, 1], [0, 1, 0, 1])[..., None])) == near(0)

    (a, b, c), centring = (grams := kernels(torch.randn(3, 7, 2))), torch.eye(7) - 1 / 7
    expected = sum((u @ centring @ v @ centring).trace() for u, v in [(a, b), (a, c), (b, c)]) / 36
    assert hsic(grams, torch.full((7,), 1 / 7)) == near(expected.item())

    columns, shares = SIX.T[..., None], tensor(1, 1, 1, 1, 2, 2) / 8
    assert (hsic(kernels(columns)), hsic(kernels(columns), shares)) == (near(0.006193), near(0))
    assert hsic(kernels(columns * 6 * shares[:, None])) == near(0.0055, 1e-4)


@pytest.mark.parametrize("estimator", ["published", "weighted"])
def test_hsic_falls_in_the_inner_loop(estimator):
    house = torch.arange(128) % 2
    star = torch.where(torch.rand(128) < 0.85, house, 1 - house)
    factors, even = torch.stack([house, star]).float(), torch.full((128,), 1 / 128)
    blocks = factors[..., None] * 3 * torch.randn(2, 1, 8) + 0.3 * torch.randn(2, 128, 8)
    shares, dependence = balance(blocks, DebiasConfig(estimator=estimator)), dependence_of(blocks, estimator)
    assert shares.sum() == near(1, 1e-5) and dependence(shares) < dependence(even) > 0
    if estimator == "weighted":
        assert mean_correlation(factors.T, shares, 2) < 0.3 < 0.6 < mean_correlation(factors.T, even, 2)


def test_cigas_terms():
    classes = torch.tensor([0, 0, 1, 1])
    assert contrast(torch.eye(2)[classes], classes) == near(math.log(1 + 2 / math.e))
    assert contrast(torch.ones(4, 2), classes) == near(math.log(3))
    assert contrast(torch.eye(2), torch.arange(2)) == 0
    assert hinge(tensor(0.2, 1, 0.5), tensor(0.6, 0.4, 1)) == near(0.8)
    graphs, scores = torch.tensor([0] * 10 + [1] * 4 + [3]), torch.arange(15.0) % 11
    assert best_edges(scores, graphs, 0.25).nonzero().ravel().tolist() == [7, 8, 9, 10, 14]


def test_the_baselines():
    def loss(kind, task, logits, targets, **settings):
        method = kind(DebiasConfig(**settings), task, np.arange(len(logits)))
        return method(GlobalBatch(torch.arange(len(logits)), logits, targets, logits)).item(), method

    risks = Regression(1, (0,), (1,)), tensor([0.2], [0.6]).sqrt(), torch.zeros(2, 1)
    assert loss(VREx, *risks)[0] == near(0.4 + 0.08)
    value, method = loss(GroupDRO, *risks, lr=1)
    assert value == near(0.4395, 1e-4) and method.log_shares.softmax(0).tolist() == near(
        [0.4013, 0.5987], 1e-4
    )
    one = TWO, tensor([1, 0]), tensor([1, 0])
    assert loss(IRM, *one)[0] - loss(IRM, *one, penalty=0)[0] == near(0.0723, 1e-4)
    assert loss(IBIRM, *risks)[0] - loss(IRM, *risks, name="irm")[0] == near(risks[1].var().item())
