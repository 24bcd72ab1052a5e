"""File formats of tables, recognised by suffix."""

from pathlib import PurePath

from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath

COMPRESSED = {".gz", ".bz2", ".zst"}
PARQUET = {".parquet", ".pq"}
JSON = {".jsonl", ".ndjson", ".json"}
WORKBOOK = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
GRAPH_FORMATS = {
    ".graphml": "GraphML",
    ".gexf": "GEXF",
    ".gml": "GML",
    ".net": "Pajek",
    ".mtx": "Matrix Market",
    ".dot": "Graphviz",
    ".gv": "Graphviz",
}
OTHER_FORMATS = {
    *(".zip", ".xz", ".tar", ".tgz", ".7z", ".pkl", ".pickle", ".pt", ".npy", ".npz", ".feather", ".arrow"),
    *(".xml", ".h5", ".hdf5", ".mat", ".rds", ".rdata", ".db", ".sqlite", ".duckdb", ".orc", ".avro"),
}
READABLE = "CSV, TSV, Parquet, JSON or Excel"


def file_kind(file: AnyPath) -> str:
    """Return the file's suffix in lower case, ignoring a compression suffix such as .gz."""
    name = PurePath(file.name.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSED else name.suffix


def check_readable(file: AnyPath) -> None:
    """Raise a `UserError` if the suffix is that of a known format that lmgnn does not read."""
    kind = file_kind(file)
    if kind in GRAPH_FORMATS:
        raise UserError(
            f"{file} is a {GRAPH_FORMATS[kind]} file, which lmgnn does not read. "
            f"Export its nodes and its edges as two tables, in {READABLE}."
        )
    if kind in OTHER_FORMATS:
        raise UserError(f"{file} is a {kind} file. Save it as {READABLE}.")
