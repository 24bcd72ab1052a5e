"""SciPy's sparse product. It has one thread, and no half precision."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy


def propagate(inputs: Any) -> Iterator[Any]:
    degrees = np.diff(inputs.offsets)
    weights = np.repeat(1 / degrees.clip(min=1), degrees).astype(np.float32)
    shape, x = (len(degrees), len(degrees)), inputs.x.astype(np.float32)
    matrix = scipy.sparse.csr_array((weights, inputs.neighbours, inputs.offsets.astype(np.int32)), shape)
    yield f"{scipy.__version__}, CSR, fp32", lambda: matrix @ x, lambda y: {"means": y[inputs.checked]}
