"""The sizes of a config's dataset, for estimates."""

from dataclasses import dataclass, replace

import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.dataset import Dataset
from lmgnn.tasks.loading import load_dataset


@dataclass(frozen=True)
class Sizes:
    nodes: int
    edges: int  # each direction counts
    classes: int
    train: int
    text_bytes: float  # per node, on average
    node_features: int = 0
    edge_features: int = 0

    @classmethod
    def of(cls, data: Dataset) -> "Sizes":
        text = 0.0 if data.texts is None else pc.mean(pc.binary_length(data.texts)).as_py()
        widths = [0 if x is None else x.shape[1] for x in (data.node_features, data.graph.edge_features)]
        return cls(
            data.graph.num_nodes, data.graph.num_edges, len(data.classes), len(data.train), text, *widths
        )


# The counts are OGB's. The lengths of the texts are rough.
OGB = {
    "ogbn-arxiv": Sizes(169_343, 2 * 1_166_243, 40, 90_941, 1200, node_features=128),
    "ogbn-products": Sizes(2_449_029, 2 * 61_859_140, 47, 196_615, 700, node_features=100),
    "ogbn-proteins": Sizes(132_534, 2 * 39_561_252, 112, 86_619, 550, edge_features=8),
}
BYTES_OF_A_WORD = 6


def dataset_sizes(config: Config) -> Sizes:
    """Return the dataset's sizes. Synthetic data and OGB's node datasets are not loaded; all others are."""
    data, made = config.data, config.data.synthetic
    if data.name == "synthetic":
        classes = made.labels or made.classes
        train = round(made.train * made.nodes)
        text = BYTES_OF_A_WORD * made.words
        sizes = Sizes(made.nodes, 2 * made.edges, classes, train, text, edge_features=made.edge_features)
    elif data.name in OGB:
        sizes = OGB[data.name]
    else:
        sizes = Sizes.of(load_dataset(config))
    return replace(
        sizes,
        text_bytes=sizes.text_bytes * bool(config.encoder.name),
        node_features=sizes.node_features * bool(data.node_features),
        edge_features=sizes.edge_features * (bool(data.edge_features) and config.reads_edge_features),
    )
