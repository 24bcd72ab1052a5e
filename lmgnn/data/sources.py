"""The dataset that a config asks for."""

from lmgnn.config import Config
from lmgnn.data.dataset import Dataset
from lmgnn.data.stdlib import stdlib_tables
from lmgnn.data.table import Table
from lmgnn.data.tables import from_tables


def load_dataset(config: Config) -> Dataset:
    data = config.data
    if data.nodes and data.edges:
        nodes, edges = Table.read(data.nodes), Table.read(data.edges)
    else:
        nodes, edges = stdlib_tables()
    return from_tables(nodes, edges, data, config.seed)
