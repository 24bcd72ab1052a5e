import numpy as np
import torch
from torch.testing import assert_close

from lmgnn.data.dataset import Examples
from lmgnn.data.targets import Classification
from lmgnn.io.sharded import LocalRef, ShardedArray
from lmgnn.training.labels import Labels

LOGITS = np.array([[1, 0], [0, 2], [3, 1], [0, 0], [-1, 1]], np.float32)


def labels(gold, multilabel=False):
    gold = LocalRef(Examples(np.array([1, 3]), np.array(gold)))
    return Labels(
        Classification(2, multilabel), gold, ShardedArray.of(LOGITS), temperature=0.5, pseudo_weight=0.8
    )


def test_gold_on_training_nodes_and_sharpened_predictions_elsewhere():
    expected = torch.tensor(LOGITS * 2).softmax(1)
    expected[[1, 3]] = torch.eye(2)
    assert_close(labels([0, 1]).take(np.arange(5)), expected)


def test_several_labels_use_the_sigmoid():
    expected = torch.tensor(LOGITS * 2).sigmoid()
    expected[1], expected[3] = 1, 0
    assert_close(labels([[True, True], [False, False]], multilabel=True).take(np.arange(5)), expected)


def test_weights_make_a_mean_of_each_kind():
    weights = labels([0, 1]).weights
    assert_close(weights(np.array([0, 1, 2, 3, 4])), torch.tensor([0.8 / 3, 0.1, 0.8 / 3, 0.1, 0.8 / 3]))
    assert_close(weights(np.array([3])), torch.tensor([0.2]))
    assert_close(weights(np.array([0, 4])), torch.tensor([0.4, 0.4]))


def test_an_epoch_can_draw_a_fresh_part_of_the_unlabelled_nodes():
    gold = LocalRef(Examples(np.arange(10), np.zeros(10, int)))
    labels = Labels(Classification(2, False), gold, ShardedArray.of(np.zeros((100, 2))), pseudo_weight=0.5)
    first, second = (set(labels.draw(np.random.default_rng(seed), ratio=1.5)) for seed in (0, 1))
    assert len(first) == len(second) == 25
    assert first != second
    assert first & second >= set(range(10))
