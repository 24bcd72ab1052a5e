import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from lmgnn.config.recipes import validate
from lmgnn.data.dataset import Dataset, Examples
from lmgnn.data.metrics import score
from lmgnn.errors import UserError
from lmgnn.tasks.task import choose_metric

LOGITS = np.array([[2, -1], [-1, 1], [1, -2], [-3, 3]], np.float32)


def test_a_class_missing_from_training_counts_as_wrong():
    assert score("accuracy", LOGITS, np.array([0, 1, 2, 0])) == 0.5
    assert score("macro_f1", LOGITS, np.array([0, 1, 2, 0])) == pytest.approx((1 / 2 + 2 / 3 + 0) / 3)


def test_roc_auc_skips_one_sided_labels_and_scores_unseen_ones_at_chance():
    truth = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 0], [0, 1, 0]], bool)
    assert score("roc_auc", LOGITS, truth) == (1 + 0.5) / 2


def test_several_labels_are_predicted_at_one_half():
    truth = np.array([[1, 0], [0, 1], [1, 1], [0, 1]], bool)
    assert score("accuracy", LOGITS, truth) == 0.75
    assert score("micro_f1", LOGITS, truth) == pytest.approx(8 / 9)


def test_no_nodes_have_no_score():
    assert score("accuracy", LOGITS[:0], np.array([], int)) is None


def test_the_default_metric_follows_the_labels():
    def asking(metric):
        return validate({"data": {"name": "stdlib"}, "metric": metric})

    def labelled(labels):
        return Dataset(None, None, None, None, *[Examples(np.arange(2), np.array(labels))] * 3)

    assert choose_metric(asking(None), labelled([0, 1])) == "accuracy"
    assert choose_metric(asking(None), labelled(np.eye(2, dtype=bool))) == "roc_auc"
    assert choose_metric(asking(None), labelled([[0.5], [1.5]])) == "rmse"
    with pytest.raises(UserError, match="roc_auc needs"):
        choose_metric(asking("roc_auc"), labelled([1, 1]))


def test_roc_auc_equals_scikit_learn_with_ties():
    random = np.random.default_rng(0)
    logits, truth = random.integers(-3, 3, (200, 5)).astype(np.float32), random.random((200, 5)) < 0.3
    assert score("roc_auc", logits, truth) == pytest.approx(roc_auc_score(truth, logits))
    logits, classes = random.normal(size=(200, 5)), random.integers(5, size=200)
    expected = roc_auc_score(classes, softmax(logits, axis=1), multi_class="ovr")
    assert score("roc_auc", logits, classes) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["micro_f1", "macro_f1"])
def test_f1_of_a_single_label_ignores_true_negatives(metric):
    labels = np.array([[True], [False], [False], [False]])
    assert score(metric, np.full((4, 1), -1.0), labels) == 0
    assert score(metric, np.array([[1.0], [1], [-1], [-1]]), labels) == pytest.approx(2 / 3)


def test_a_class_unseen_in_training_has_a_roc_auc_of_a_half():
    logits = np.array([[5, -5], [-5, 5], [0, 0], [0.1, 0]], np.float32)
    assert score("roc_auc", logits, np.array([0, 1, 2, 2])) == pytest.approx((1 + 1 + 0.5) / 3)
