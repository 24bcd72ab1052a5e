"""Tables from PyG's `Data`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lmgnn.config import DataConfig
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.frames import as_array, from_frame
from lmgnn.io.tables.table import Table

MASKS = {"train_mask": "train", "val_mask": "valid", "valid_mask": "valid", "test_mask": "test"}


def is_many(graph: Any) -> bool:
    """Return whether `graph` is a list or a dataset of `Data`, rather than a single one."""
    return (
        not hasattr(graph, "to_dict")
        and hasattr(graph, "__len__")
        and hasattr(next(iter(graph), None), "edge_index")
    )


def from_pyg(graph: Any, texts: Sequence[str] | None, config: DataConfig) -> list[Table]:
    """Convert a `Data` to tables of nodes and edges, with ids from 0. Several give a table of graphs too."""
    if is_many(graph):
        return _from_pyg_graphs(list(graph), texts, config)
    if getattr(graph, "edge_index", None) is None:
        raise UserError(f"graph must be a PyG Data with an edge_index, not this {type(graph).__name__}.")
    count = graph.num_nodes if texts is None or "x" in graph or "num_nodes" in graph else len(texts)
    nodes: dict[str, Any] = {config.id: np.arange(count)} | ({} if texts is None else {config.text[0]: texts})
    if "y" in graph:
        nodes |= _labels(as_array(graph.y))
    if masks := {key: as_array(graph[key]) for key in MASKS if key in graph}:
        if any(mask.shape != (count,) or mask.dtype != bool for mask in masks.values()):
            raise UserError("Each of the graph's masks must hold one boolean for each node.")
        if (sum(masks.values(), np.zeros(count)) > 1).any():
            raise UserError("The graph's masks overlap. A node can be in one split only.")
        nodes["split"] = np.select(list(masks.values()), [MASKS[key] for key in masks], "none")
    edges = dict(zip((config.src, config.dst), as_array(graph.edge_index), strict=True))
    for table, column, key in [
        (nodes, "x", "x"),
        (edges, "edge_attr", "edge_attr"),
        (edges, "weight", "edge_weight"),
    ]:
        if key in graph:
            table[column] = graph[key]
    return [from_frame(nodes, "graph"), from_frame(edges, "graph.edge_index")]


def _from_pyg_graphs(graphs: list[Any], texts: Sequence[str] | None, config: DataConfig) -> list[Table]:
    from torch_geometric.data import Batch

    batch = Batch.from_data_list(graphs, exclude_keys=["y", *MASKS])
    nodes, edges = from_pyg(batch, texts, config)
    columns = {config.id: np.arange(len(graphs))}
    if "y" in graphs[0]:
        columns |= _labels(np.stack([as_array(torch.as_tensor(each.y)).ravel() for each in graphs]))
    members = nodes.cells.append_column(config.graph, pa.array(as_array(batch.batch)))
    return [Table(nodes.name, members), edges, from_frame(columns, "graph")]


def _labels(y: Array) -> dict[str, Any]:
    """Convert `y` to a column `label`, or `label0`, `label1`, ... NaN and negative integers are missing."""
    y = y.reshape(len(y), -1)
    columns = [pa.array(each, mask=np.isnan(each) if each.dtype.kind == "f" else each < 0) for each in y.T]
    return {f"label{number if len(columns) > 1 else ''}": each for number, each in enumerate(columns)}
