import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmgnn.store import LARGEST_SHARD, Rows, row_shards


@given(st.integers(1, 20_000_000))
def test_shards_cover_the_rows_evenly(count):
    shards = row_shards(count)
    assert [shard.start for shard in shards] + [count] == [0] + [shard.stop for shard in shards]
    sizes = [len(shard) for shard in shards]
    assert max(sizes) - min(sizes) <= 1 <= min(sizes) <= max(sizes) <= LARGEST_SHARD


@given(st.lists(st.integers(0, 4999), max_size=200))
def test_take_equals_indexing(nodes):
    array, nodes = np.arange(30_000).reshape(5000, 2, 3), np.array(nodes, np.int64)
    rows = Rows.of(array)
    assert len(rows.shards) > 1
    np.testing.assert_array_equal(rows.take(nodes), array[nodes])
