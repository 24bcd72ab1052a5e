"""torch's sparse CSR product, in each form that the device has."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch


def propagate(inputs: Any) -> Iterator[Any]:
    offsets, neighbours = (torch.from_numpy(a).int() for a in (inputs.offsets, inputs.neighbours))
    degrees = offsets.diff()
    weights = (1 / degrees.clamp(min=1)).repeat_interleave(degrees)
    matrix = torch.sparse_csr_tensor(offsets, neighbours, weights, (len(degrees), len(degrees)))

    def read(y: torch.Tensor) -> dict[str, Any]:
        return {"means": y[inputs.checked].float().numpy()}

    x = torch.from_numpy(inputs.x)
    yield f"{torch.__version__}, CSR, fp32", partial(torch.matmul, matrix, x.float()), read
    for dtype in (torch.float32, torch.float16, torch.bfloat16):  # only the reducing product has all three
        work = partial(torch.sparse.mm, matrix.to(dtype), x.to(dtype), "sum")
        with suppress(RuntimeError):  # but not in older versions
            work()
            yield f"{torch.__version__}, CSR with reduce, {dtype}", work, read
