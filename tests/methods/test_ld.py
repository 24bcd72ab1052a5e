import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from transformers import PretrainedConfig

from lmgnn.config.recipes import read_settings, validate
from lmgnn.config.variants import METHODS, resolve
from lmgnn.data.dataset import Examples
from lmgnn.data.targets import Classification
from lmgnn.distributed.ranks import Ranks
from lmgnn.graph.csr import Graph
from lmgnn.graph.propagation import Transition
from lmgnn.io.sharded import LocalRef, ShardedArray
from lmgnn.methods.ld import Deconvolution
from lmgnn.nn.backbones.base import LayeredBackbone, Shape
from lmgnn.nn.encoders.tokens import Tokens
from lmgnn.training.encoder_objective import EncoderJob
from lmgnn.training.labels import Labels
from lmgnn.training.loop import LoopConfig, fit
from lmgnn.training.worker import GNNState, Inputs, Worker
from tests.support import whole_blocks

PATH = Graph.from_edges(np.array([0, 1]), np.array([1, 2]), 3)
Y = torch.tensor([[1, 0], [0, 1], [0.8, 0.2]])


def hop_labels(graph, labels, hops):
    return torch.stack(list(Transition(graph).powers(labels, hops)), dim=1)


def test_hop_labels_inverse_labels_and_target_on_a_path():
    hops, deconvolution = hop_labels(PATH, Y, 2), Deconvolution(2, alpha=0.5, independent=False)
    assert_close(deconvolution.hop_weights, torch.full((3,), 1 / 3))
    deconvolution.hop_logits.data = torch.tensor([0.5, 0.3, 0.2]).log()
    assert_close(hops[:, 1], torch.tensor([[0, 1], [0.9, 0.1], [0, 1]]))
    assert_close(hops[:, 2], torch.tensor([[0.9, 0.1], [0, 1], [0.9, 0.1]]))
    assert_close(deconvolution.inverse_labels(hops), torch.tensor([[0.68, 0.32], [0.27, 0.73], [0.58, 0.42]]))
    assert_close(deconvolution(hops), torch.tensor([[0.84, 0.16], [0.135, 0.865], [0.69, 0.31]]))


def test_the_inverse_of_a_filter_is_a_mixture_of_hop_labels():
    filtered = torch.tensor([0.7, 0.3]) @ hop_labels(PATH, torch.eye(3), 1)
    inverse = torch.tensor([1.428571, -0.75, 0.321429]) @ hop_labels(PATH, filtered, 2)
    assert_close(inverse, torch.eye(3))


@pytest.mark.parametrize("multilabel", [False, True])
def test_an_isolated_node_keeps_its_own_label(multilabel):
    graph = Graph.from_edges(np.array([0]), np.array([1]), 3)
    assert_close(Deconvolution(3, 1.0, multilabel)(hop_labels(graph, Y, 3))[2], Y[2])


class OneHotEncoder(nn.Module):
    """A linear map, from zero, of a text of one token."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(3, 3))

    def forward(self, tokens, nodes):
        return self.weight[tokens.values[nodes]]

    device, transformer = torch.device("cpu"), nn.Identity()
    transformer.config = PretrainedConfig(num_hidden_layers=0)

    def prepare(self, tokens, nodes, sort, states):
        return tokens, nodes

    def run(self, prepared):
        return self(*prepared)

    def lengths(self, tokens, nodes):
        return tokens.lengths(nodes)


class Average(LayeredBackbone):
    """P alone."""

    depth = 1

    def layer(self, index, x, block):
        return block.mean(x)


class LinearWorker(Worker):
    def encoder_to_tune(self, weights):
        return OneHotEncoder()

    def gnn(self, state):
        return Average(state.shape, self.config.gnn)


@pytest.mark.parametrize(
    ("setting", "accuracy"),
    [("ld.alpha=0", 0.0), ("method=joint", 1.0), ("ld.alpha=1", 1.0)],
    ids=["plain labels", "joint", "ld"],
)
def test_the_learning_bias(setting, accuracy):
    graph, truth = Graph.from_edges(np.array([0, 2]), np.array([1, 3]), 4), np.array([1, 0, 2, 1])
    tokens, nodes = Tokens(np.array([0, 1, 1, 2]), np.arange(5), 0), np.arange(4)
    labels = Labels(Classification(3, False), LocalRef(Examples(nodes, truth)))
    hops = ShardedArray.of(hop_labels(graph, labels.take(nodes), 1).numpy())
    worker = LinearWorker(
        validate(read_settings("demo", [setting, "ld.hops=1", "encoder.dropout=0"])), Ranks()
    )
    job = EncoderJob(1, None, None, GNNState(Shape(3, 3)), Inputs(LocalRef(graph), tokens), labels, hops)

    objective = resolve(METHODS[worker.config.method].objectives["nodes"])(worker, job)
    next(fit(worker, objective, LoopConfig(1, 500, torch.optim.Adam(objective.parameters(), 0.05))))

    predicted = worker.gnn(job.gnn)(objective.encoder(tokens, nodes), whole_blocks(graph, 1)).argmax(1)
    assert (predicted.numpy() == truth).mean() == accuracy
    if setting == "ld.alpha=1":
        assert objective.head.hop_weights[1] > 0.99
