import numpy as np
import pytest

from tests.support import train_quickly


@pytest.fixture
def fit(tmp_path_factory):
    """lmgnn.train, quickly, and without an encoder unless one is given."""

    def fit(gnn=None, **settings):
        settings = {"encoder": None, "gnn": gnn or {}} | settings
        return train_quickly(tmp_path_factory.mktemp("fit"), **settings)

    return fit


@pytest.fixture
def communities():
    """Six groups of 20 nodes with most edges inside. `x` hints at the group, and `value` is noisy `group`."""
    random, group = np.random.default_rng(0), np.arange(120) % 6
    pairs = [
        (a, b)
        for a in range(120)
        for b in range(a)
        if random.random() < (0.3 if group[a] == group[b] else 0.004)
    ]
    src, dst = np.array(pairs).T
    nodes = {"id": np.arange(120), "x": np.eye(6)[group] + 0.3 * random.normal(size=(120, 6)), "group": group}
    return nodes | {"value": 1000 + 50 * group + random.normal(size=120)}, {"src": src, "dst": dst}
