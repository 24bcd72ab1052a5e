import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmgnn.pipeline.driver import train
from lmgnn.training.shuffling import LazyBatches
from tests.support import stopped


@given(st.integers(1, 3000), st.integers(1, 70), st.booleans())
def test_lazy_batches_are_even_and_hold_each_row_once(count, size, is_sorted):
    rows = 3 * np.arange(count)
    batches = list(LazyBatches(rows, size, np.random.default_rng(count), np.sin if is_sorted else None))
    assert np.sort(np.concatenate(batches)).tolist() == rows.tolist()
    assert len(batches) == -(-count // size) and max(map(len, batches)) <= size


def test_a_lazy_batch_is_spread_evenly_and_differs_between_epochs():
    first, second = (LazyBatches(np.arange(10**6), 10_000, np.random.default_rng(n))[0] for n in (0, 1))
    for part in (first // 10**5, first % 10):
        assert abs(np.bincount(part) - 1000).max() < 120
    assert 60 < len(np.intersect1d(first, second)) < 140


def test_a_run_with_lazy_batches_resumes_to_the_same_result(configure, tmp_path, monkeypatch):
    monkeypatch.setattr("lmgnn.training.shuffling.MAX_SHUFFLED_AT_ONCE", 10)
    settings = ["rounds=1", "gnn.epochs=2", "blend=false", "checkpoint_seconds=0"]
    whole = train(configure(*settings, f"output={tmp_path / 'whole'}"))
    assert stopped(configure(*settings), "phase2-step") is None
    assert train(configure(*settings))["phases"][-1]["epochs"] == whole["phases"][-1]["epochs"]
