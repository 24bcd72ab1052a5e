"""Reading the pickles that some published datasets come as, without running what they name."""

import pickle
import warnings
from typing import IO, Any

# All that arrays, sparse matrices and dicts of lists are made of, under old and new names of their modules.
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
    with warnings.catch_warnings(action="ignore"):  # of the modules' old names
        return DataUnpickler(stream, encoding="latin1").load()
