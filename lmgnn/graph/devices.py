"""All that differs between a CPU and a GPU: copies, seeds, free memory and prefetching."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from lmgnn.io.sharded import Array

T = TypeVar("T")
CPU, GPU = torch.device("cpu"), torch.device("cuda")


def device_of(gpus: int | None) -> torch.device:
    return GPU if gpus else CPU


def to_device(values: Array | Tensor, device: torch.device) -> Tensor:
    """Return `values` as a tensor: a view on a CPU, or a GPU copy that the host does not wait for.

    The pinned buffer comes from torch's pool, which reuses it once the copy has ended.
    """
    tensor = values if isinstance(values, Tensor) else torch.from_dlpack(np.ascontiguousarray(values))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def seed_torch(seed: int) -> None:
    """Seed the CPU, and the GPUs if they are in use. `torch.manual_seed` takes a millisecond without them."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def own_random_state() -> AbstractContextManager[None]:
    """Restore the caller's random state afterwards. Unlike a plain `fork_rng`, it starts no GPU for that."""
    return torch.random.fork_rng([GPU] if torch.cuda.is_initialized() else [])


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks of up to 32 MB, since a fresh page costs as much as the work on it.

    It does so for blocks up to the largest that has been freed so far; see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(2**25 - 2**16, np.uint8)


def free_gpu_bytes() -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{torch.get_num_threads()} CPU thread(s)"
    return f"{torch.cuda.get_device_name()} ({torch.cuda.mem_get_info()[1] / 2**30:.0f} GiB)"


@contextmanager
def tf32() -> Iterator[None]:
    """Let a GPU's float32 matrix products use its tensor cores, which keep ten bits of each factor."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before


class Prefetcher:
    """A thread that loads the next step's inputs while this step runs, on a GPU in its own stream."""

    def __init__(self, device: torch.device) -> None:
        self._thread = ThreadPoolExecutor(1, "lmgnn-prefetch")
        self._stream = None if device.type == "cpu" else torch.cuda.Stream()
        self._in_use: deque[tuple[torch.cuda.Event, object]] = deque()
        self._latest: object = None
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream())

    def start(self, load: Callable[[], T]) -> Callable[[], T]:
        """Start `load`, and return a function that waits for its result."""
        if self._stream is None:
            return self._thread.submit(load).result
        return partial(self._take, self._thread.submit(self._on_stream, load))

    def close(self) -> None:
        self._thread.shutdown()
        if self._stream is not None:
            torch.cuda.synchronize()

    def _on_stream(self, load: Callable[[], T]) -> tuple[T, torch.cuda.Event]:
        with torch.cuda.stream(self._stream):
            return load(), torch.cuda.current_stream().record_event()

    def _take(self, loading: Future[tuple[T, torch.cuda.Event]]) -> T:
        """Make the training stream wait for a result, and hold earlier results until it has used them.

        Memory that is freed sooner would go to the next load, while a queued kernel still reads it.
        """
        (result, loaded), training = loading.result(), torch.cuda.current_stream()
        training.wait_event(loaded)
        self._in_use.append((training.record_event(), self._latest))
        self._latest = result
        while self._in_use and self._in_use[0][0].query():
            self._in_use.popleft()
        return result
