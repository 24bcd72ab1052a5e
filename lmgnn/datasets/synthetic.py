"""Seeded graphs of any size, with power-law degrees and labels that both the text and the edges predict.

Each node has a hidden class. An edge joins two nodes drawn in proportion to their weights (Chung and Lu,
2002), the second from the first one's class with probability `homophily`, and otherwise from the others.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyarrow import parquet

from lmgnn.config import SyntheticConfig
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, wrap_io_errors, writing_whole
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, allocate, joined_arrays, joined_texts, slices
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, Table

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
EDGES_IN_A_BLOCK = 2**21


def synthetic_tables(
    config: SyntheticConfig, in_blocks: bool = True, with_texts: bool = True
) -> tuple[Table, Table]:
    """Generate the node table and the edge table, as a user's files would hold them.

    Unless `in_blocks`, a large graph is drawn all at once in memory, as format 1 did.
    """
    random = np.random.default_rng(config.seed)
    in_blocks = in_blocks and config.edges > EDGES_IN_A_BLOCK
    classes = random.permutation(np.arange(config.nodes, dtype=np.int32) % config.classes)
    ends = np.cumsum([config.train, config.valid, 1 if config.test is None else config.test])
    split = np.searchsorted(ends, random.permutation(config.nodes) / config.nodes, side="right").astype(
        np.int8
    )
    nodes = {"id": np.arange(config.nodes, dtype=np.int32)}
    for_texts = random.spawn(1)[0] if in_blocks else random
    if with_texts or not in_blocks:
        nodes["text"] = _texts(classes, config, for_texts, in_blocks)
    labels = pa.array(classes) if config.labels is None else _label_sets(classes, config.labels, random)
    nodes["label"] = labels if config.test is None else labels.take(pa.array(nodes["id"], mask=split > 2))
    nodes["split"] = pa.array(["train", "valid", "test", ""], TEXT).take(split)
    src, dst = synthetic_edges(classes, config, random, in_blocks)
    if config.node_features:
        nodes["features"] = _node_features(classes, config, random)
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
    classes: Array, config: SyntheticConfig, random: np.random.Generator, in_blocks: bool = False
) -> tuple[Array, Array]:
    """Return the sources and targets [edges] of exactly `config.edges` distinct pairs of nodes.

    A duplicate is drawn again with the same kind, within or between classes, which keeps the homophily.
    With `in_blocks`, the edges from each range of nodes are drawn separately. A pair can then be drawn from
    only one of its two ends, so that no two blocks have the same.
    """
    weights = random.permutation(np.arange(1, config.nodes + 1) ** (-1 / (config.exponent - 1)))
    degrees = weights * (2 * config.edges / weights.sum())
    degrees = degrees.clip(max=np.sqrt(2 * config.edges))  # above this, two hubs would want several edges

    # `ends` repeats each node by its weight, class by class, so a uniform draw from a range is weighted.
    counts = np.ceil(degrees / 2).astype(np.int64)
    by_class = np.argsort(classes, kind="stable").astype(np.int32)
    ends, firsts = np.repeat(by_class, counts[by_class]), np.r_[0, counts[by_class].cumsum()]
    sizes = np.bincount(classes, counts).astype(np.int64)
    starts = sizes.cumsum() - sizes

    blocks = -(-config.edges // EDGES_IN_A_BLOCK) if in_blocks else 1
    cuts = np.unique(firsts[np.searchsorted(firsts, np.linspace(0, len(ends), blocks + 1))])  # between nodes
    del weights, degrees, counts, by_class, firsts

    def draw(count: int, alike: bool, block: int, random: np.random.Generator) -> Array:
        src = ends[cuts[block] + random.integers(cuts[block + 1] - cuts[block], size=count * (1 + in_blocks))]
        start, size = starts[classes[src]], sizes[classes[src]]
        dst = ends[
            start + random.integers(size) if alike else (start + random.integers(size, len(ends))) % len(ends)
        ]
        is_kept = (src != dst) & ((src ^ dst) & 1 == (src < dst)) if in_blocks else src != dst
        src, dst = src[is_kept], dst[is_kept]
        return np.asarray(np.minimum(src, dst).astype(np.int64) << 32 | np.maximum(src, dst))

    def distinct(count: int, alike: bool, block: int, random: np.random.Generator) -> Array:
        pairs = np.empty(0, np.int64)
        for attempt in range(MAX_DRAWS):
            if len(pairs) >= count:
                return np.delete(pairs, random.choice(len(pairs), len(pairs) - count, replace=False))
            wanted = min((count - len(pairs) + 16) * 2**attempt, count + 16)
            pairs = np.concatenate(
                [
                    pairs,
                    *(draw(min(2**22, wanted - n), alike, block, random) for n in range(0, wanted, 2**22)),
                ]
            )
            pairs.sort()
            pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        raise UserError(
            f"{config.nodes:,} nodes in {config.classes} classes have no room for {count:,} edges "
            f"{'within' if alike else 'between'} classes. Lower data.synthetic.edges."
        )

    src, dst = allocate(config.edges, np.int32), allocate(config.edges, np.int32)
    places = np.round(cuts / len(ends) * config.edges).astype(np.int64).tolist()

    def fill(block: int, random: np.random.Generator) -> None:
        rows = slice(places[block], places[block + 1])
        within = round(config.homophily * (count := rows.stop - rows.start))
        pairs = np.concatenate(
            [distinct(within, True, block, random), distinct(count - within, False, block, random)]
        )
        pairs.sort()
        src[rows], dst[rows] = pairs >> 32, pairs.astype(np.int32)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(fill, range(len(cuts) - 1), random.spawn(len(cuts) - 1) if in_blocks else [random]))
    return src, dst


def _texts(classes: Array, config: SyntheticConfig, random: np.random.Generator, in_blocks: bool) -> pa.Array:
    """Generate texts. A word is one of its class's favourites with probability `signal`, or else any word."""
    favourites = random.integers(len(WORDS), size=(config.classes, FAVOURITES), dtype=np.uint8)

    def generate(rows: slice) -> pa.Array:
        shape = (rows.stop - rows.start, config.words)
        words = np.where(
            random.random(shape, np.float32) < config.signal,
            favourites[classes[rows, None], random.integers(FAVOURITES, size=shape, dtype=np.uint8)],
            random.integers(len(WORDS), size=shape, dtype=np.uint8),
        )
        spelled = pa.array(WORDS, TEXT).take(words.ravel())
        texts = pa.LargeListArray.from_arrays(np.arange(len(words) + 1) * config.words, spelled)
        return pc.binary_join(texts, pa.scalar(" ", TEXT))

    parts = slices(config.nodes, WIDE_ROWS_AT_ONCE if in_blocks else config.nodes)
    return joined_texts(map(generate, parts))


def _node_features(classes: Array, config: SyntheticConfig, random: np.random.Generator) -> pa.Array:
    """Generate unit noise [nodes, width] around a centre for each class, whose spread is twice `signal`."""
    centres = random.normal(0, 2 * config.signal, (config.classes, config.node_features))
    parts = (centres[classes[rows]] for rows in slices(config.nodes, WIDE_ROWS_AT_ONCE))
    noisy = ((each + random.standard_normal(each.shape, np.float32)).astype(np.float16) for each in parts)
    return pa.FixedSizeListArray.from_arrays(joined_arrays(noisy, config.nodes).ravel(), config.node_features)


def _label_sets(classes: Array, labels: int, random: np.random.Generator) -> pa.Array:
    """Generate each node's labels: its class's own set, with each label flipped at the rate `LABEL_NOISE`."""
    profiles = random.random((classes.max() + 1, labels)) < 0.2
    positive = profiles[classes] ^ (random.random((len(classes), labels), np.float32) < LABEL_NOISE)
    return pa.LargeListArray.from_arrays(np.r_[0, positive.sum(axis=1).cumsum()], np.nonzero(positive)[1])


def _edge_features(alike: Array, width: int, random: np.random.Generator) -> pa.Array:
    """Generate uniform noise [edges, width], with the first feature higher on edges within a class."""
    features = allocate((len(alike), width), np.float16)
    for column in range(width):
        features[:, column] = random.random(len(alike), np.float32) + (alike / 2 if column == 0 else 0)
    return pa.FixedSizeListArray.from_arrays(features.ravel(), width)
