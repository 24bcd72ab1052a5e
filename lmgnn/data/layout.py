"""The layouts of the tables of nodes, edges and graphs, as the settings give them."""

from lmgnn.config import DataConfig
from lmgnn.io.tables.layout import USUAL_ENDS, Layout

USUAL_TIMES = ["time", "timestamp", "date", "datetime", "year"]
TIME_WORDS = [*USUAL_TIMES, "created", "updated", "since", "when", "ts", "epoch", "month", "week", "day"]
# Columns that are read though no setting names them, because they may hold a split.
SPLIT_COLUMNS = [
    *("*split*", "*train*", "*val*", "*dev*", "*test*", "set", "subset", "dataset", "partition", "part"),
    *("fold", "stage", "phase", "usage", "type", "group", "role", "mode"),
]


def node_layout(config: DataConfig) -> Layout:
    return Layout("nodes", [[config.id]], config.node_header or (), _readable(config))


def edge_layout(config: DataConfig, role: str = "edges") -> Layout:
    return Layout(role, edge_keys(config), config.header or (), _readable(config))


def graph_layout(config: DataConfig) -> Layout:
    keys = [[config.smiles]] if config.smiles else [[config.graph], [config.id]]
    return Layout("graphs", keys, (), _readable(config))


def edge_keys(config: DataConfig) -> list[tuple[str, str]]:
    """List the pairs of column names that may hold an edge's source and target."""
    return USUAL_ENDS if (config.src, config.dst) == USUAL_ENDS[0] else [(config.src, config.dst)]


def input_columns(config: DataConfig) -> list[str]:
    """List the columns that the settings name for any use other than as labels."""
    single = [config.id, config.graph, config.smiles, config.split, config.environment]
    ends = [name for pair in (*edge_keys(config), ("source", "target")) for name in pair]
    return [*filter(None, single), *ends, *config.text, *config.node_features, *config.edge_features]


def _readable(config: DataConfig) -> list[str]:
    times = [f"*{word}*" for word in TIME_WORDS] if config.split_by == "time" else []
    of_edges = ["weight", str(config.edge_weight), str(config.edge_time), *times]
    return [*input_columns(config), *config.label, *of_edges, *SPLIT_COLUMNS, "", "Unnamed: 0"]
