"""A parallel map over independent batches on a CPU. Threads that share one batch wait for each other."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Batch = TypeVar("Batch")
T = TypeVar("T")


def thread_map(job: Callable[[Batch], T], batches: Sequence[Batch]) -> Iterator[T]:
    """Yield `job(batch)` in order, without gradients, dividing torch's threads among the batches."""
    threads = torch.get_num_threads()
    pool_size = min(threads, len(batches))

    def set_up() -> None:
        torch.get_num_threads()  # a thread's first call resets its count
        torch.set_num_threads(threads // pool_size)
        torch.set_grad_enabled(False)

    try:
        with ThreadPoolExecutor(pool_size, initializer=set_up) as pool:
            yield from pool.map(job, batches)
    finally:
        torch.set_num_threads(threads)  # the count that new threads start with
