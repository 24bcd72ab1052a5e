"""The tables of nodes and edges, in whichever form a caller gives them."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypeAlias

from lmgnn.config import DataConfig
from lmgnn.data.delimited import Keys
from lmgnn.data.fields import edge_keys, node_keys
from lmgnn.data.files import read_table
from lmgnn.data.frames import from_frame, from_pyg
from lmgnn.data.table import Table
from lmgnn.errors import UserError
from lmgnn.storage.places import BucketPath, place_of

Frame: TypeAlias = Any  # a path; a frame of pandas, Polars or Arrow; a dict of columns; or a list of rows
Tables = tuple[Table, Table]


def given_tables(
    config: DataConfig, nodes: Frame, edges: Frame, graph: Any = None, texts: Sequence[str] | None = None
) -> Tables:
    if hasattr(nodes, "edge_index") and graph is None:
        raise UserError("Pass a PyG Data as graph=, with its nodes' texts as texts=.")
    if graph is not None and nodes is None and edges is None:
        return from_pyg(graph, texts, config)
    if nodes is None or graph is not None or texts is not None:
        raise UserError("Pass either nodes and edges, or a PyG graph and its texts.")
    edges = [] if edges is None else edges
    return _table(nodes, "nodes", node_keys(config)), _table(edges, "edges", edge_keys(config))


def _table(given: Frame, name: str, keys: Keys) -> Table:
    is_file = isinstance(given, str | PathLike | BucketPath)
    return read_table(place_of(given), keys) if is_file else from_frame(given, name)
