"""The tables of nodes and edges, in whichever form a caller gives them."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypeAlias

from lmgnn.config import DataConfig
from lmgnn.data.delimited import Keys
from lmgnn.data.fields import edge_keys, graph_keys, node_keys
from lmgnn.data.files import read_table
from lmgnn.data.frames import from_frame
from lmgnn.data.pyg import from_pyg
from lmgnn.data.table import Table
from lmgnn.data.tables import Tables
from lmgnn.errors import UserError
from lmgnn.storage.places import BucketPath, place_of

Frame: TypeAlias = Any  # a path; a frame of pandas, Polars or Arrow; a dict of columns; or a list of rows


def given_tables(
    config: DataConfig,
    nodes: Frame,
    edges: Frame,
    graphs: Frame = None,
    graph: Any = None,
    texts: Sequence[str] | None = None,
) -> Tables:
    """A table that is not given is an empty one."""
    if hasattr(nodes, "edge_index") and graph is None:
        raise UserError("Pass a PyG Data as graph=, with its nodes' texts as texts=.")
    if graph is not None or texts is not None:
        if graph is None or any(each is not None for each in (nodes, edges, graphs)):
            raise UserError("Pass either tables, or a PyG graph and its texts.")
        return Tables(*from_pyg(graph, texts, config))
    return Tables(
        read_given([] if nodes is None else nodes, "nodes", node_keys(config)),
        read_given([] if edges is None else edges, "edges", edge_keys(config)),
        None if graphs is None else read_given(graphs, "graphs", graph_keys(config)),
    )


def read_given(given: Frame, name: str, keys: Keys) -> Table:
    is_file = isinstance(given, str | PathLike | BucketPath)
    return read_table(place_of(given), keys) if is_file else from_frame(given, name)
