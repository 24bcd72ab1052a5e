"""The examples of a task on whole graphs, from tables of nodes and edges or from SMILES."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config, DataConfig
from lmgnn.data.assembly import Builder
from lmgnn.data.dataset import Dataset
from lmgnn.data.fields import read_ids, some_ids
from lmgnn.data.labels.columns import label_columns
from lmgnn.data.molecules import from_smiles
from lmgnn.data.raw import Raw
from lmgnn.data.tables import JoinKeys, Tables, from_tables, row_numbers
from lmgnn.errors import UserError
from lmgnn.io.tables.table import TEXT, Table


class GraphBuilder(Builder):
    @classmethod
    def read(cls, tables: Tables, config: Config, labelled: bool = True) -> Raw:
        data = config.data
        if not data.smiles:
            raw = from_tables(
                tables, config, labelled, _by_graph_and_id if data.graph in tables.edges else None
            )
            return _in_graphs(raw, tables.graphs, data, labelled)
        if tables.graphs is None:
            raise UserError(f"Molecules come as a table of graphs, with a column {data.smiles!r}.")
        return from_smiles(tables.graphs, data)

    def build(self) -> Dataset:
        raw = self.raw
        assert raw.graphs is not None and raw.batch is not None
        sizes = np.bincount(raw.batch)
        splitter = self._splitter(raw.graphs, sizes)
        labels = self._labels(raw.graphs)
        split = self._split(splitter, labels)
        if self.by_time:
            self.view.train_within(np.isin(raw.batch, split.train))
        data = self._labelled(raw.graphs, labels, split)
        data = replace(data, graph_ids=raw.graph_ids, ptr=np.r_[0, sizes.cumsum()])
        return self._shifted(data, raw.graphs, labels, split, splitter.in_distribution())


def _by_graph_and_id(nodes: Table, edges: Table, ends: dict[str, pa.Array], config: DataConfig) -> JoinKeys:
    """Join on the graph and the id together, so that ids need differ only within a graph."""
    ids, own = some_ids(nodes, config.id, "data.id"), some_ids(edges, config.graph, "data.graph")
    keys = _within(some_ids(nodes, config.graph, "data.graph"), ids)
    read_ids(replace(nodes, cells=pa.table({config.id: keys})), config.id)
    return ids, keys, {name: _within(own, end) for name, end in ends.items()}


def _in_graphs(raw: Raw, graphs: Table | None, config: DataConfig, labelled: bool) -> Raw:
    assert raw.edges is not None
    names = some_ids(raw.nodes, config.graph, "data.graph")
    if graphs is None:
        graphs = _graphs_of_nodes(raw.nodes, names, config, labelled)
    ids = read_ids(graphs, config.graph if config.graph in graphs else config.id)
    batch = row_numbers(raw.nodes, config.graph, names, ids, graphs.name)
    graphs.refuse(
        np.bincount(batch, minlength=len(ids)) == 0, ids, f"no node of {raw.nodes.name} is in the graph {{}}."
    )
    raw.edges.refuse(
        batch[raw.src] != batch[raw.dst], raw.ids.take(raw.src), "the edge from {} leads to another graph."
    )
    return replace(raw, graphs=graphs, graph_ids=ids, batch=batch)


def _graphs_of_nodes(nodes: Table, names: pa.Array, config: DataConfig, labelled: bool) -> Table:
    """Build the table of graphs from each graph's first node row. Its rows must agree on label and split."""
    firsts = np.asarray(pc.index_in(names, names))
    shared = [*label_columns(nodes, config), config.split, config.environment] if labelled else []
    for column in (each for each in shared if each and each in nodes):
        if not pa.types.is_nested(nodes.column(column).type):
            cells = nodes.text(column)
            differs = np.asarray(pc.not_equal(cells, cells.take(firsts)))
            nodes.refuse(differs, cells, f"{column} is {{}}, unlike in the first row of this graph.")
    return nodes.take(np.unique(firsts))


def _within(graphs: pa.Array, ids: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(ids.cast(TEXT), graphs.cast(TEXT), pa.scalar(" of graph ", TEXT))
