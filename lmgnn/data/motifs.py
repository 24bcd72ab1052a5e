"""Generated graphs whose label is a motif, beside another part that misleads in training: SPMotif and house/star."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa

from lmgnn.config import DataConfig
from lmgnn.data.features import Features
from lmgnn.data.raw import Raw
from lmgnn.data.table import Table
from lmgnn.store import Array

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


@dataclass(frozen=True)
class Made:
    edges: Edges
    motif: Edges
    x: Array
    label: str
    decoy: int


def generate(config: DataConfig) -> Raw:
    """`iid_test` is drawn like the training graphs. The seed is `data.split_seed`, or 0."""
    make: Callable[[int, str, DataConfig, Random], Made] = (
        _house_star if config.name == "house-star" else _spmotif
    )
    counts = [2000, 1000, 1000, 500] if config.name == "house-star" else [9000, 3000, 3000, 900]
    splits = np.repeat(
        ["train", "valid", "test", "iid_test"], np.ceil(np.multiply(counts, config.scale)).astype(int)
    )
    random = np.random.default_rng(config.split_seed or 0)
    made = [make(number, split, config, random) for number, split in enumerate(splits)]
    sizes = np.array([len(each.x) for each in made])
    firsts = sizes.cumsum() - sizes

    def joined(lists: list[Edges]) -> Array:
        return np.concatenate(
            [np.array(each, int).reshape(-1, 2) + first for each, first in zip(lists, firsts, strict=True)]
        ).T

    src, dst = joined([each.edges for each in made])
    table = pa.table(
        {"label": [each.label for each in made], "decoy": [each.decoy for each in made], "split": splits}
    )
    return Raw(
        *(
            pa.array(np.arange(sizes.sum()) - firsts.repeat(sizes)),
            src,
            dst,
            Table("the nodes", pa.table({})),
        ),
        graphs=Table(str(config.name), table),
        node_features=Features.ready(np.concatenate([each.x for each in made]).astype(np.float16)),
        graph_ids=pa.array(np.arange(len(made))),
        graph_of=np.arange(len(made)).repeat(sizes),
        columns={"node_features": ("x",)},
        motifs=joined([each.motif for each in made]),
    )


def _house_star(number: int, split: str, config: DataConfig, random: Random) -> Made:
    """A house comes with a star in a share `bias` of the training graphs, in half of validation, and in a quarter of test."""
    is_house, share = number % 2 == 1, {"valid": 0.5, "test": 0.25}.get(split, config.bias)
    first = HOUSE if is_house else DECOYS[random.integers(4)]
    decoy = _leaning(0, share, 4, random) if is_house else int(random.integers(4))
    size, more = _size(first), _size(DECOYS[decoy])
    edges = [
        *first,
        *_shifted(DECOYS[decoy], size),
        (int(random.integers(size)), size + int(random.integers(more))),
    ]
    return Made(
        edges,
        HOUSE * is_house,
        random.random((size + more, FEATURES)),
        "house" if is_house else "none",
        decoy,
    )


def _spmotif(number: int, split: str, config: DataConfig, random: Random) -> Made:
    """In training, the base and any shared feature each follow the label in a share `bias` of the graphs."""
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
    x = (
        np.full((size + 5, FEATURES), value)
        if config.name == "spmotif-mixed"
        else random.random((size + 5, FEATURES))
    )
    return Made(edges, motif, x, ["cycle", "house", "crane"][label], kind)


def _base(kind: int, is_large: bool, is_stunted: bool, random: Random) -> Edges:
    """A tree, a ladder or a wheel. As in the authors' data, the training trees of two classes are stunted."""
    if kind == 0:
        height = int(random.integers(3, 6) if is_large else random.integers(3) if is_stunted else 3)
        branches = int(random.integers(2, 4))
        return [
            ((child - 1) // branches, child)
            for child in range(1, (branches ** (height + 1) - 1) // (branches - 1))
        ]
    if kind == 1:
        rungs = int(random.integers(30, 50) if is_large else random.integers(8, 12))
        return [(a, a + 1) for a in range(2 * rungs - 1) if a != rungs - 1] + [
            (a, a + rungs) for a in range(rungs)
        ]
    nodes = int(random.integers(60, 80) if is_large else random.integers(15, 20))
    return [(0, a) for a in range(1, nodes)] + [(a, a + 1) for a in range(1, nodes - 1)] + [(1, nodes - 1)]


def _leaning(usual: int, share: float, count: int, random: Random) -> int:
    return usual if random.random() < share else (usual + int(random.integers(1, count))) % count


def _size(edges: Edges) -> int:
    return max((b for _, b in edges), default=0) + 1


def _shifted(edges: Edges, by: int) -> Edges:
    return [(a + by, b + by) for a, b in edges]
