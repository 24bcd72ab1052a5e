import numpy as np
import pytest

from lmgnn.store import DealtRows, Held, Rows
from lmgnn.training.loading import ResidentRows
from lmgnn.training.ranks import Ranks
from lmgnn.training.worker import Worker

VALUES = np.random.default_rng(0).random((2100, 3, 4)).astype(np.float16)


@pytest.mark.parametrize("kind", [Rows, DealtRows])
def test_resident_rows_equal_stored_ones(configure, kind):
    rows, nodes = kind.of(VALUES), np.random.default_rng(1).permutation(len(VALUES))
    if kind is DealtRows:  # the other ranks' shards are out of reach
        nodes = nodes[rows.keepers(nodes, 3) == 1]
        rows = DealtRows([s if n % 3 == 1 else Held(None) for n, s in enumerate(rows.shards)], len(VALUES))
    resident = ResidentRows(Worker(configure(), Ranks(1, 3)), rows)
    assert len(resident.values) == len(nodes)
    assert (resident.take(nodes).numpy() == VALUES[nodes]).all()
