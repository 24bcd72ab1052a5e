"""SPMotif and house/star: generated graphs whose label is a motif, with a spuriously correlated part."""

from dataclasses import dataclass
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

from lmgnn.config import Config, DataConfig
from lmgnn.data.features import Features
from lmgnn.data.raw import Raw
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table

Edges = list[tuple[int, int]]
Random = np.random.Generator

CYCLE: Edges = [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)]
HOUSE: Edges = [(1, 2), (2, 3), (3, 4), (1, 4), (0, 1), (0, 4)]
CRANE: Edges = [(1, 2), (2, 3), (3, 4), (1, 4), (0, 1), (0, 3)]
STAR: Edges = [(0, leaf) for leaf in range(1, 6)]
CLIQUE: Edges = list(combinations(range(5), 2))
DIAMOND: Edges = [(a, b) for a, b in combinations(range(6), 2) if a + 3 != b]
GRID: Edges = [(a, b) for a, b in combinations(range(9), 2) if b - a == 3 or (b - a == 1 and b % 3)]
DECOYS = [STAR, CLIQUE, DIAMOND, GRID]
FEATURES, NOISE = 4, 0.05
SPLITS = ["train", "valid", "test", "iid_test"]
HOUSE_STAR_COUNTS, SPMOTIF_COUNTS = [2000, 1000, 1000, 500], [9000, 3000, 3000, 900]


@dataclass(frozen=True)
class Made:
    """One generated graph. `decoy` is the kind of its spurious part."""

    edges: Edges
    motif: Edges
    x: Array
    label: str
    decoy: int


def generate(run: Config, paths: list[Path]) -> Raw:
    """Generate the dataset from `data.split_seed`, or 0. The split `iid_test` is drawn like `train`."""
    config = run.data
    make, counts = (
        (_house_star, HOUSE_STAR_COUNTS) if config.name == "house-star" else (_spmotif, SPMOTIF_COUNTS)
    )
    splits = np.repeat(SPLITS, np.ceil(np.multiply(counts, config.scale)).astype(int))
    random = np.random.default_rng(config.split_seed or 0)
    made = [make(number, split, config, random) for number, split in enumerate(splits)]
    sizes = np.array([len(each.x) for each in made])

    def joined(lists: list[Edges]) -> Array:
        firsts = (sizes.cumsum() - sizes).repeat(list(map(len, lists)))
        return np.array(list(chain(*lists)), int).reshape(-1, 2).T + firsts

    columns = {
        "label": [each.label for each in made],
        "decoy": [each.decoy for each in made],
        "split": splits,
    }
    return Raw.of_graphs(
        Table(str(config.name), pa.table(columns)),
        sizes,
        *joined([each.edges for each in made]),
        node_features=Features.ready(np.concatenate([each.x for each in made]).astype(np.float16)),
        columns={"node_features": ("x",)},
        motifs=joined([each.motif for each in made]),
    )


def _house_star(number: int, split: str, config: DataConfig, random: Random) -> Made:
    """Generate one house/star graph.

    A share `bias` of the houses come with a star in training, half in validation, and a quarter in test.
    """
    is_house, share = number % 2 == 1, {"valid": 0.5, "test": 0.25}.get(split, config.bias)
    first = HOUSE if is_house else DECOYS[random.integers(4)]
    decoy = _leaning(0, share, 4, random) if is_house else int(random.integers(4))
    size, more = _size(first), _size(DECOYS[decoy])
    bridge = int(random.integers(size)), size + int(random.integers(more))
    edges, x = [*first, *_shifted(DECOYS[decoy], size), bridge], random.random((size + more, FEATURES))
    return Made(edges, HOUSE * is_house, x, "house" if is_house else "none", decoy)


def _spmotif(number: int, split: str, config: DataConfig, random: Random) -> Made:
    """Generate one SPMotif graph.

    In training, the base and any shared feature each follow the label in a share `bias` of the graphs.
    """
    label, is_biased = number % 3, split in ("train", "iid_test")
    kind, value = (_leaning(label, config.bias if is_biased else 1 / 3, 3, random) for _ in range(2))
    base = _base(kind, split == "test", is_biased and label > 0, random)
    size = _size(base)
    motif = _shifted([CYCLE, HOUSE, CRANE][label], size)
    edges = [*base, *motif, (int(random.integers(size)), size)]
    for _ in range(int(NOISE * len(edges))):
        while (pair := tuple(sorted(random.choice(size + 5, 2, replace=False).tolist()))) in edges:
            pass
        edges += [(pair[0], pair[1])] * (pair[0] < size)
    shape = size + 5, FEATURES
    x = np.full(shape, value) if config.name == "spmotif-mixed" else random.random(shape)
    return Made(edges, motif, x, ["cycle", "house", "crane"][label], kind)


def _base(kind: int, is_large: bool, is_stunted: bool, random: Random) -> Edges:
    """Return the edges of a tree, a ladder or a wheel, for `kind` 0, 1 or 2.

    As in the authors' data, the training trees of two classes are smaller (`is_stunted`).
    """
    if kind == 0:
        height = int(random.integers(3, 6) if is_large else random.integers(3) if is_stunted else 3)
        branches = int(random.integers(2, 4))
        nodes = sum(branches**level for level in range(height + 1))
        return [((child - 1) // branches, child) for child in range(1, nodes)]
    if kind == 1:
        rungs = int(random.integers(30, 50) if is_large else random.integers(8, 12))
        rails = [(a, a + 1) for a in range(2 * rungs - 1) if a != rungs - 1]
        return rails + [(a, a + rungs) for a in range(rungs)]
    nodes = int(random.integers(60, 80) if is_large else random.integers(15, 20))
    return [(0, a) for a in range(1, nodes)] + [(a, a + 1) for a in range(1, nodes - 1)] + [(1, nodes - 1)]


def _leaning(usual: int, share: float, count: int, random: Random) -> int:
    """Return `usual` with probability `share`, and otherwise another of `count` values, uniformly."""
    return usual if random.random() < share else (usual + int(random.integers(1, count))) % count


def _size(edges: Edges) -> int:
    return max((b for _, b in edges), default=0) + 1


def _shifted(edges: Edges, by: int) -> Edges:
    return [(a + by, b + by) for a, b in edges]
