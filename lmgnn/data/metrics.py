"""Metrics on logits or predicted numbers. scikit-learn is imported lazily, because that takes a second."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from lmgnn.config import ERRORS, Metric
from lmgnn.io.sharded import Array

NEVER = -1e4  # the logit of a class that did not occur in training
CURVE_POINTS = 101


def is_rankable(labels: Array) -> bool:
    """Return whether some label has both a positive and a negative example, as ROC-AUC needs."""
    return bool(_rankable(_indicators(labels)).any())


def score(metric: Metric, outputs: Array, labels: Array) -> float | None:
    """Score `outputs` [examples, width] against `Examples.labels`. Return None if the metric is undefined."""
    if len(labels) == 0:
        return None
    if metric in ERRORS:
        return _error(metric, outputs, labels)
    if metric == "mrr" or metric.startswith("hits@"):
        return _ranking(metric, outputs[labels > 0], outputs[labels == 0])
    if metric in ("roc_auc", "average_precision"):
        scores, truth = _ranked(outputs, labels)
        if not truth.shape[1]:
            return None
        return _roc_auc(scores, truth) if metric == "roc_auc" else _average_precision(scores, truth)
    return score_decisions(
        metric, outputs > 0 if labels.ndim == 2 else outputs.argmax(axis=1), labels, outputs.shape[1]
    )


def is_of_decisions(metric: Metric) -> bool:
    """Return whether the metric reads only which classes are predicted."""
    return not (metric in (*ERRORS, "mrr", "roc_auc", "average_precision") or metric.startswith("hits@"))


def score_decisions(metric: Metric, predicted: Array, labels: Array, width: int) -> float:
    """Score the `predicted` class [examples], or labels [examples, width], among `width` outputs."""
    classes = labels.shape[1] if labels.ndim == 2 else max(labels.max() + 1, width)
    if labels.ndim == 2:
        predicted = np.pad(predicted, [(0, 0), (0, classes - width)])
    if metric == "accuracy":  # with several labels, all that are given must be right
        return float(((predicted == labels) | (labels < 0)).reshape(len(labels), -1).all(axis=1).mean())
    return _of_decisions(metric, predicted, labels, classes)


def roc_curve(logits: Array, labels: Array) -> list[float] | None:
    """Return the true positive rate at 101 evenly spaced false positive rates, averaged over the labels."""
    from sklearn import metrics

    steps = np.linspace(0, 1, CURVE_POINTS)
    curves = [np.interp(steps, *metrics.roc_curve(y, z)[:2]) for y, z in _columns(*_ranked(logits, labels))]
    return np.mean(curves, axis=0).round(4).tolist() if curves else None


def _error(metric: Metric, numbers: Array, labels: Array) -> float:
    """Return RMSE or MAE as OGB does: per target over the examples that have it, then averaged."""
    from sklearn.metrics import mean_absolute_error, root_mean_squared_error

    error: Callable[..., float] = root_mean_squared_error if metric == "rmse" else mean_absolute_error
    pairs = zip(labels.T, numbers.T, ~np.isnan(labels.T), strict=True)
    return float(np.mean([error(truth[given], said[given]) for truth, said, given in pairs if given.any()]))


def _ranking(metric: Metric, positives: Array, negatives: Array) -> float | None:
    """Return Hits@K against all negatives, or MRR against each positive's own, where a tie counts half."""
    if metric != "mrr":
        most = int(metric.removeprefix("hits@"))
        if len(negatives) >= most:
            return float((positives > np.partition(negatives, -most)[-most]).mean())
        return 1.0
    if len(negatives) % len(positives):
        return None
    own, positives = negatives.reshape(len(positives), -1), positives[:, None]
    return float(np.mean(1 / (1 + ((own > positives).sum(axis=1) + (own >= positives).sum(axis=1)) / 2)))


def _of_decisions(metric: Metric, predicted: Array, labels: Array, classes: int) -> float:
    from sklearn.metrics import matthews_corrcoef, precision_recall_fscore_support

    if labels.ndim == 2:
        if metric == "mcc":
            return float(np.mean([matthews_corrcoef(y, said) for y, said in _columns(predicted, labels)]))
        predicted, labels = predicted & (labels >= 0), labels > 0  # a true negative counts in none of these
    elif metric == "mcc":
        return float(matthews_corrcoef(labels, predicted))
    average, _, name = metric.rpartition("_")
    # scikit-learn takes one column of labels for two classes.
    is_binary = classes == 1 or (classes == 2 and labels.ndim == 1 and not average)
    average = "binary" if is_binary else average or "macro"
    found = precision_recall_fscore_support(labels, predicted, average=average, zero_division=0)
    return float(found[["precision", "recall", "f1"].index(name)])


def _roc_auc(scores: Array, truth: Array) -> float:
    """Return the mean ROC AUC over labels, by the Mann-Whitney statistic.

    All labels are ranked at once, because one call per label would slow every epoch.
    """
    from scipy.stats import rankdata

    ranks = rankdata(np.where(truth < 0, np.inf, scores.astype(np.float64)), axis=0)
    positives, negatives = (truth > 0).sum(axis=0), (truth == 0).sum(axis=0)
    wins = (ranks * (truth > 0)).sum(axis=0) - positives * (positives + 1) / 2
    return float(np.mean(wins / (positives * negatives)))


def _average_precision(scores: Array, truth: Array) -> float:
    from sklearn.metrics import average_precision_score

    return float(np.mean([average_precision_score(*column) for column in _columns(scores, truth)]))


def _ranked(logits: Array, labels: Array) -> tuple[Array, Array]:
    """Return scores and indicators [examples, rankable labels]. Of two classes, only the second is kept."""
    if labels.ndim == 1:
        logits = torch.tensor(logits).double().log_softmax(1).numpy()
    scores, truth = _padded(logits, labels), _indicators(labels)
    kept = np.flatnonzero(_rankable(truth))[int(labels.ndim == 1 and scores.shape[1] == 2) :]
    return scores[:, kept], truth[:, kept]


def _columns(scores: Array, truth: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each label's truth and scores, over the examples where that label is not missing."""
    return ((y[y >= 0] > 0, z[y >= 0]) for y, z in zip(truth.T, scores.T, strict=True) if (y >= 0).any())


def _padded(logits: Array, labels: Array) -> Array:
    classes = labels.shape[1] if labels.ndim == 2 else max(labels.max() + 1, logits.shape[1])
    return np.pad(logits, [(0, 0), (0, classes - logits.shape[1])], constant_values=NEVER)


def _indicators(labels: Array) -> Array:
    return labels if labels.ndim == 2 else labels[:, None] == np.arange(labels.max() + 1)


def _rankable(truth: Array) -> Array:
    """Mark the labels that have both a positive and a negative example. OGB skips the others too."""
    return np.asarray((truth > 0).any(axis=0) & (truth == 0).any(axis=0))
