import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmgnn.io.sharded import LARGEST_SHARD, ShardedArray, StridedArray, row_shards


@given(st.integers(1, 20_000_000))
def test_shards_cover_the_rows_evenly(count):
    shards = row_shards(count)
    assert [shard.start for shard in shards] + [count] == [0] + [shard.stop for shard in shards]
    sizes = [len(shard) for shard in shards]
    assert max(sizes) - min(sizes) <= 1 <= min(sizes) <= max(sizes) <= LARGEST_SHARD


@given(st.lists(st.integers(0, 4999), max_size=200), st.sampled_from([ShardedArray, StridedArray]))
def test_take_equals_indexing(nodes, kind):
    array, nodes = np.arange(30_000).reshape(5000, 2, 3), np.array(nodes, np.int64)
    rows = kind.of(array)
    assert len(rows.shards) > 1
    np.testing.assert_array_equal(rows.take(nodes), array[nodes])


def test_each_worker_keeps_its_part_of_the_first_nodes():
    owner_rank = StridedArray.of(np.zeros(100_000)).owner_rank(np.arange(1024), workers=4)
    assert np.bincount(owner_rank).tolist() == [256] * 4
