from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from lmgnn.inference.threads import thread_map


@pytest.mark.parametrize(("batches", "threads_each"), [(1, 4), (2, 2), (9, 1)])
def test_batches_share_the_threads_and_give_them_back(batches, threads_each):
    torch.set_num_threads(4)
    seen = thread_map(lambda n: (n, torch.get_num_threads(), torch.is_grad_enabled()), range(batches))
    assert list(seen) == [(n, threads_each, False) for n in range(batches)]
    with ThreadPoolExecutor() as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 4
