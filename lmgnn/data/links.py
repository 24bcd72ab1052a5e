"""The links that are held out, and the negatives that they are ranked against."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.dataset import Labelled, Pairs
from lmgnn.data.table import Table
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.graph.negatives import corrupt
from lmgnn.store import Array

ABSENT = ["0", "0.0", "-1", "false"]


def check_all_are_links(edges: Table, label: str) -> None:
    """Some tables list negatives too."""
    if label in edges and not pa.types.is_nested(edges.column(label).type):
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(edges.text(label)))
        if set(pc.unique(cells).to_pylist()) <= {*ABSENT, "1", "1.0", "true", ""}:
            problem = f"{label} is {{}}, but task=link takes every row for an edge. "
            problem += "Leave out such rows, or rename that column."
            edges.refuse(np.asarray(pc.is_in(cells, pa.array(ABSENT, cells.type))), cells, problem)


def held_out_links(
    graph: Graph, src: Array, dst: Array, parts: Array, node_parts: Array | None, config: Config
) -> tuple[Pairs, Labelled, Labelled]:
    """`parts` has each edge row's split. No negative is an edge of `graph`, or leaves its nodes' part."""
    random, directed, found = np.random.default_rng(config.split_seed), config.data.directed, []
    count = config.link.eval_negatives or (100 if config.metric == "mrr" else 1)
    for part in (1, 2):
        ends = np.stack([src, dst], axis=1)[(parts == part) & (src != dst)]
        positives = np.unique(ends if directed else np.sort(ends, axis=1), axis=0)
        if not directed:  # so that either end may be the one that stays
            positives = random.permuted(positives, axis=1)
        among = None if node_parts is None else np.flatnonzero(node_parts == part)
        found.append((positives, corrupt(graph, positives.repeat(count, axis=0), among, random)))
    if not len(found[0][0]):
        raise UserError("No edge is left to validate on. Raise data.split_shares, or check the split column.")
    return link_examples(*found)


def link_examples(*parts: tuple[Array, Array]) -> tuple[Pairs, Labelled, Labelled]:
    """From the positives and negatives of validation, and then of test."""
    labels = [np.repeat([True, False], list(map(len, part)))[:, None] for part in parts]
    rows = np.split(np.arange(sum(map(len, labels))), [len(labels[0])])
    valid, test = map(Labelled, rows, labels)
    return Pairs(np.concatenate([each for part in parts for each in part], dtype=np.int32)), valid, test
