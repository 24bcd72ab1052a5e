import numpy as np
import pytest

from lmgnn.distributed.ranks import Ranks
from lmgnn.io.sharded import LocalRef, ShardedArray, StridedArray
from lmgnn.training.loading import ResidentArray
from lmgnn.training.worker import Worker

VALUES = np.random.default_rng(0).random((2100, 3, 4)).astype(np.float16)


@pytest.mark.parametrize("kind", [ShardedArray, StridedArray])
def test_resident_rows_equal_stored_ones(configure, kind):
    rows, nodes = kind.of(VALUES), np.random.default_rng(1).permutation(len(VALUES))
    if kind is StridedArray:  # the other ranks' shards are out of reach
        nodes = nodes[rows.owner_rank(nodes, 3) == 1]
        rows = StridedArray(
            [s if n % 3 == 1 else LocalRef(None) for n, s in enumerate(rows.shards)], len(VALUES)
        )
    resident = ResidentArray(Worker(configure(), Ranks(1, 3)), rows)
    assert len(resident.values) == len(nodes)
    assert (resident.take(nodes).numpy() == VALUES[nodes]).all()
