import sys

import numpy as np
import pytest
import torch
from sklearn import metrics

from lmgnn.config.catalogue import DATASETS
from lmgnn.config.variants import resolve
from lmgnn.data.metrics import roc_curve, score

sys.modules["outdated"] = None  # or ogb looks for updates online
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("dataset", "metric", "width"),
    [("ogbg-moltox21", "roc_auc", 12), ("ogbg-molmuv", "average_precision", 17), ("ogbg-molesol", "rmse", 1)],
)
def test_scores_of_graphs(dataset, metric, width):
    from ogb.graphproppred import Evaluator

    said, truth = RANDOM.normal(size=(2, 80, width)).round(1)
    truth = truth if metric == "rmse" else (truth > 0.5) * (np.arange(width) > 0) * 1.0
    truth[RANDOM.random(truth.shape) < 0.3] = np.nan
    (expected,) = Evaluator(dataset).eval({"y_true": truth, "y_pred": said}).values()
    labels = truth if metric == "rmse" else np.nan_to_num(truth, nan=-1).astype(np.int8)
    assert score(metric, said, labels) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("dataset", "metric"), [("ogbl-ddi", "hits@20"), ("ogbl-ppa", "hits@100"), ("ogbl-citation2", "mrr")]
)
def test_scores_of_links(dataset, metric):
    from ogb.linkproppred import Evaluator

    positives, negatives = RANDOM.normal(1, size=10).round(1), RANDOM.normal(size=(10, 9)).round(1)
    given = {
        "y_pred_pos": torch.tensor(positives),
        "y_pred_neg": torch.tensor(negatives if metric == "mrr" else negatives.ravel()),
    }
    theirs = Evaluator(dataset).eval(given)
    ours = score(metric, np.r_[positives, negatives.ravel()][:, None], (np.arange(100) < 10)[:, None])
    assert ours == pytest.approx(theirs["mrr_list"].mean().item() if metric == "mrr" else theirs[metric])


@pytest.mark.parametrize(("classes", "average"), [(2, "binary"), (4, "macro")])
def test_decisions(classes, average):
    logits, truth = RANDOM.normal(size=(50, classes)), RANDOM.integers(classes, size=50)
    for name in ("precision", "recall", "f1"):
        assert score(name, logits, truth) == getattr(metrics, f"{name}_score")(
            truth, logits.argmax(1), average=average
        )
    assert score("mcc", logits, truth) == metrics.matthews_corrcoef(truth, logits.argmax(1))
    assert np.trapezoid(roc_curve(logits, truth), dx=0.01) == pytest.approx(
        score("roc_auc", logits, truth), abs=0.01
    )


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("ogbn-arxiv", np.arange(200) % 3),
        ("ogbn-proteins", np.arange(200)[:, None] % np.arange(2, 114) == 0),
        ("ogbg-molbace", np.arange(200) % 2),
        ("ogbg-molclintox", (np.arange(200)[:, None] % [2, 3] - [0, 1]).astype(np.int8)),
        ("ogbg-molesol", np.linspace(0, 1, 200)[:, None]),
        *((f"ogbl-{name}", np.arange(200)[:, None] < 20) for name in ("collab", "citation2", "vessel")),
    ],
)
def test_each_datasets_evaluator_gives_its_metric_and_our_score(name, labels):
    width, spec = labels.shape[1] if labels.ndim == 2 else labels.max() + 1, DATASETS[name]
    outputs = np.random.default_rng(0).normal(size=(200, width)).astype(np.float32)
    metric, official = resolve(spec.evaluator)(name, outputs, labels)
    assert metric == (spec.metric or ("accuracy" if labels.ndim == 1 else "roc_auc"))
    assert official == pytest.approx(score(metric, outputs, labels))
