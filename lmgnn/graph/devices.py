"""Transfer of NumPy arrays to the device."""

from functools import cache

import torch
from torch import Tensor

from lmgnn.io.sharded import Array


def to_device(array: Array, device: torch.device) -> Tensor:
    """Return `array` as a tensor: a view on a CPU, or a GPU copy made from pinned memory on a side stream."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    with torch.cuda.stream(_copying()):
        tensor = tensor.pin_memory().to(device, non_blocking=True)
    _copying().synchronize()
    tensor.record_stream(torch.cuda.current_stream())
    return tensor


@cache
def _copying() -> torch.cuda.Stream:
    return torch.cuda.Stream()
