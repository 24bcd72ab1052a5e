import numpy as np
import torch
from torch.testing import assert_close

from tests.support import label_votes, random_graph, transition

GRAPH, TRAIN, HOPS = random_graph(), np.arange(1, 40, 2), (1, 2, 9)


def test_no_training_node_hears_its_own_label():
    votes, _ = label_votes(GRAPH, TRAIN, torch.eye(20), HOPS)  # every node has a class of its own
    assert votes[TRAIN, :, np.arange(20)].eq(0).all()
    assert_close(votes[TRAIN[:-2], 2].sum(1), torch.ones(18))  # but each hears others; two are isolated


def test_other_nodes_hear_every_training_label():
    labels, others = torch.rand(20, 3), np.arange(0, 40, 2)
    votes, _ = label_votes(GRAPH, TRAIN, labels, HOPS)
    for place, hop in enumerate(HOPS):
        reach = transition(GRAPH).matrix_power(hop)[others][:, TRAIN]
        assert_close(votes[others, place], (reach @ labels / reach.sum(1, keepdim=True)).nan_to_num())
