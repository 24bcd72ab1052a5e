"""Seeded graphs of any size, with power-law degrees and labels that both the text and the edges predict.

Each node has a hidden class. An edge joins two nodes drawn in proportion to their weights (Chung and Lu,
2002), the second from the first one's class with probability `homophily`, and otherwise from the others.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from lmgnn.config import SyntheticConfig
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, wrap_io_errors, writing_whole
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table

# Each is one token in BERT's vocabulary.
WORDS = """
apple arm army art baby bag ball bank bar bath beach bear bed bell bird blood board boat bone book bottle box
brain bread bridge brother bus cake camera camp captain car castle cat chair cheese child church circle city
clock cloud coast coat coffee corn court cow crown cup dance desert desk doctor dog door dragon dream dress
drum eagle earth egg engine eye farm father field film finger fire fish flag floor flower forest fox fruit
game garden gate ghost glass gold grass guitar hair hammer hand harbor hat heart hill honey horse hospital
hotel house ice iron island judge key king kitchen knife lake lamp law leaf letter library lion machine map
market milk mirror money monkey moon mother mountain mouse museum music night nurse ocean office oil opera
orange painting paper park pen piano pilot planet poem police prison queen radio rain rice ring river road
rock roof rose salt sand school sheep ship shirt shoe silver sky snake snow soldier song soup star station
steel stone storm street sugar summer sun sword table tea teacher temple tennis tiger tower train tree truck
valley village wall water wheel wind window wine winter wolf wood
""".split()  # noqa: SIM905
FAVOURITES = 4  # words of each class
LABEL_NOISE = 0.05
MAX_DRAWS = 30


def synthetic_tables(config: SyntheticConfig) -> tuple[Table, Table]:
    """Generate the node table and the edge table, as a user's files would hold them."""
    random = np.random.default_rng(config.seed)
    classes = random.permutation(np.arange(config.nodes, dtype=np.int32) % config.classes)
    place = random.permutation(config.nodes) / config.nodes
    split = np.searchsorted([config.train, config.train + config.valid], place, side="right")
    nodes = {
        "id": np.arange(config.nodes, dtype=np.int32),
        "text": _texts(classes, config, random),
        "label": classes if config.labels is None else _label_sets(classes, config.labels, random),
        "split": pa.array(["train", "valid", "test"]).take(split),
    }
    src, dst = synthetic_edges(classes, config, random)
    edges = {"src": src, "dst": dst}
    if config.edge_features:
        edges["features"] = _edge_features(classes[src] == classes[dst], config.edge_features, random)
    return Table("the synthetic nodes", pa.table(nodes)), Table("the synthetic edges", pa.table(edges))


def write_synthetic(config: SyntheticConfig, folder: AnyPath) -> list[AnyPath]:
    files = [folder / "nodes.parquet", folder / "edges.parquet"]
    with wrap_io_errors("write to", folder):
        if taken := [file for file in files if file.exists()]:
            raise UserError(f"{taken[0]} exists already. Choose another folder.")
        nodes, edges = synthetic_tables(config)
        with writing_whole(files[0]) as first, writing_whole(files[1]) as second:
            parquet.write_table(nodes.cells, first)
            parquet.write_table(edges.cells, second)
    return files


def synthetic_edges(
    classes: Array, config: SyntheticConfig, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return the sources and targets [edges] of exactly `config.edges` distinct pairs of nodes.

    A duplicate is drawn again with the same kind, within or between classes, which keeps the homophily.
    """
    weights = random.permutation(np.arange(1, config.nodes + 1) ** (-1 / (config.exponent - 1)))
    degrees = weights * (2 * config.edges / weights.sum())
    degrees = degrees.clip(max=np.sqrt(2 * config.edges))  # above this, two hubs would want several edges

    # `ends` repeats each node by its weight, class by class, so a uniform draw from a range is weighted.
    counts = np.ceil(degrees / 2).astype(np.int64)
    by_class = np.argsort(classes, kind="stable").astype(np.int32)
    ends = np.repeat(by_class, counts[by_class])
    sizes = np.bincount(classes, counts).astype(np.int64)
    starts = sizes.cumsum() - sizes

    def draw(count: int, alike: bool) -> Array:
        src = ends[random.integers(len(ends), size=count)]
        start, size = starts[classes[src]], sizes[classes[src]]
        dst = ends[
            start + random.integers(size) if alike else (start + random.integers(size, len(ends))) % len(ends)
        ]
        return (np.minimum(src, dst).astype(np.int64) << 32 | np.maximum(src, dst))[src != dst]

    def distinct(count: int, alike: bool) -> Array:
        pairs = np.empty(0, np.int64)
        for attempt in range(MAX_DRAWS):
            if len(pairs) >= count:
                return np.delete(pairs, random.choice(len(pairs), len(pairs) - count, replace=False))
            wanted = min((count - len(pairs) + 16) * 2**attempt, count + 16)
            pairs = np.concatenate(
                [pairs, *(draw(min(2**22, wanted - n), alike) for n in range(0, wanted, 2**22))]
            )
            pairs.sort()
            pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        raise UserError(
            f"{config.nodes:,} nodes in {config.classes} classes have no room for {count:,} edges "
            f"{'within' if alike else 'between'} classes. Lower data.synthetic.edges."
        )

    within = round(config.homophily * config.edges)
    pairs = np.concatenate([distinct(within, alike=True), distinct(config.edges - within, alike=False)])
    pairs.sort()
    return (pairs >> 32).astype(np.int32), pairs.astype(np.int32)


def _texts(classes: Array, config: SyntheticConfig, random: np.random.Generator) -> pa.Array:
    """Generate texts. A word is one of its class's favourites with probability `signal`, or else any word."""
    shape = (config.nodes, config.words)
    favourites = random.integers(len(WORDS), size=(config.classes, FAVOURITES), dtype=np.uint8)
    words = np.where(
        random.random(shape, np.float32) < config.signal,
        favourites[classes[:, None], random.integers(FAVOURITES, size=shape, dtype=np.uint8)],
        random.integers(len(WORDS), size=shape, dtype=np.uint8),
    )
    spelled = pa.array(WORDS, pa.large_string()).take(words.ravel())
    texts = pa.LargeListArray.from_arrays(np.arange(config.nodes + 1) * config.words, spelled)
    return pc.binary_join(texts, pa.scalar(" ", pa.large_string()))


def _label_sets(classes: Array, labels: int, random: np.random.Generator) -> pa.Array:
    """Generate each node's labels: its class's own set, with each label flipped at the rate `LABEL_NOISE`."""
    profiles = random.random((classes.max() + 1, labels)) < 0.2
    positive = profiles[classes] ^ (random.random((len(classes), labels), np.float32) < LABEL_NOISE)
    return pa.LargeListArray.from_arrays(np.r_[0, positive.sum(axis=1).cumsum()], np.nonzero(positive)[1])


def _edge_features(alike: Array, width: int, random: np.random.Generator) -> pa.Array:
    """Generate uniform noise [edges, width], with the first feature higher on edges within a class."""
    features = np.empty((len(alike), width), np.float16)
    for column in range(width):
        features[:, column] = random.random(len(alike), np.float32) + (alike / 2 if column == 0 else 0)
    return pa.FixedSizeListArray.from_arrays(features.ravel(), width)
