"""The tables of nodes and edges, in whichever form a caller gives them."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypeAlias

from lmgnn.config import DataConfig
from lmgnn.data.layout import edge_layout, graph_layout, node_layout
from lmgnn.data.pyg import from_pyg
from lmgnn.data.tables import Tables
from lmgnn.errors import UserError
from lmgnn.io.paths import BucketPath, parse_path
from lmgnn.io.tables.files import read_table
from lmgnn.io.tables.frames import from_frame
from lmgnn.io.tables.layout import Layout
from lmgnn.io.tables.table import Table

Frame: TypeAlias = Any  # paths; a frame of pandas, Polars or Arrow; a dict of columns; or a list of rows


def read_inputs(
    config: DataConfig,
    nodes: Frame,
    edges: Frame,
    graphs: Frame = None,
    graph: Any = None,
    texts: Sequence[str] | None = None,
) -> Tables:
    """Convert paths, frames or a PyG graph to `Tables`. Nodes or edges that are not given are empty."""
    if hasattr(nodes, "edge_index") and graph is None:
        raise UserError("Pass a PyG Data as graph=, with its nodes' texts as texts=.")
    if graph is not None or texts is not None:
        if graph is None or any(each is not None for each in (nodes, edges, graphs)):
            raise UserError("Pass either tables, or a PyG graph and its texts.")
        return Tables(*from_pyg(graph, texts, config))
    return Tables(
        read_input([] if nodes is None else nodes, node_layout(config)),
        read_input([] if edges is None else edges, edge_layout(config)),
        None if graphs is None else read_input(graphs, graph_layout(config)),
    )


def read_input(given: Frame, layout: Layout) -> Table:
    if not is_file(given):
        return from_frame(given, layout.role, layout)
    paths = given if isinstance(given, list | tuple) else [given]
    return read_table(tuple(map(parse_path, paths)), layout)


def is_file(given: Frame) -> bool:
    """Return whether `given` is a path or a list of paths."""
    paths = given if isinstance(given, list | tuple) and given else [given]
    return all(isinstance(each, str | PathLike | BucketPath) for each in paths)
