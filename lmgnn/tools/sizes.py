"""The sizes of a config's dataset, for estimates."""

from dataclasses import replace

from lmgnn.config import Config
from lmgnn.data.store import Manifest
from lmgnn.io.scratch import using_scratch
from lmgnn.pipeline.footprint import Sizes
from lmgnn.tasks.loading import load_dataset

# The counts are OGB's. The lengths of the texts are rough.
OGB = {
    "ogbn-arxiv": Sizes(169_343, 2 * 1_166_243, 40, 90_941, 1200, node_features=128),
    "ogbn-products": Sizes(2_449_029, 2 * 61_859_140, 47, 196_615, 700, node_features=100),
    "ogbn-papers100M": Sizes(111_059_956, 2 * 1_615_685_872, 172, 1_207_179, 800, node_features=128),
    "ogbn-proteins": Sizes(132_534, 2 * 39_561_252, 112, 86_619, 550, edge_features=8),
}
LABELLED = {"ogbn-papers100M": 1_546_782}
BYTES_OF_A_WORD = 6


def dataset_sizes(config: Config) -> Sizes:
    """Return the dataset's sizes. Synthetic nodes and OGB's node datasets are not loaded; all others are."""
    data, made = config.data, config.data.synthetic
    is_chosen = data.predict_for != "all"
    if data.name == "synthetic" and config.task == "node":
        counts = made.nodes, 2 * made.edges, made.labels or made.classes, round(made.train * made.nodes)
        labelled = round(made.nodes * (1 if made.test is None else made.train + made.valid + made.test))
        widths = made.node_features, made.edge_features
        sizes = Sizes(*counts, BYTES_OF_A_WORD * made.words, *widths, labelled if is_chosen else None)
    elif data.name in OGB:
        sizes = replace(OGB[data.name], examples=LABELLED.get(data.name) if is_chosen else None)
    else:
        with using_scratch(config.scratch):
            return Sizes.of(Manifest.of(load_dataset(config)))
    return replace(
        sizes,
        text_bytes=sizes.text_bytes * bool(config.encoder.name),
        node_features=sizes.node_features * bool(data.node_features),
        edge_features=sizes.edge_features * (bool(data.edge_features) and config.reads_edge_features),
    )
