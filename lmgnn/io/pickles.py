"""A restricted unpickler for published datasets. It loads only arrays, sparse matrices, dicts and lists."""

import pickle
import warnings
from typing import IO, Any

# The globals that arrays, sparse matrices and dicts of lists need, under their old and new module names.
ALLOWED = {
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("scipy.sparse.csr", "csr_matrix"),
    ("scipy.sparse._csr", "csr_matrix"),
    ("collections", "defaultdict"),
    ("__builtin__", "list"),
    ("builtins", "list"),
    ("_codecs", "encode"),  # bytes, in protocol 2
}


class DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, which is no array")
        return super().find_class(module, name)


def load_data_pickle(stream: IO[bytes]) -> Any:
    with warnings.catch_warnings(action="ignore"):  # the old module names cause warnings
        return DataUnpickler(stream, encoding="latin1").load()
