"""The links that are held out, and the negatives that they are ranked against."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.dataset import Examples, Pairs
from lmgnn.data.raw import Raw
from lmgnn.data.splits.splitters import TEST, VALID
from lmgnn.errors import UserError
from lmgnn.graph.negatives import NegativeSampler
from lmgnn.graph.sides import SOURCES, TARGETS, UNKNOWN, find_sides, nearly_sides
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table

ABSENT = ["0", "0.0", "-1", "false"]


def check_all_are_links(edges: Table, label: str) -> None:
    """Refuse an edge table whose label column marks some rows as negatives."""
    if label in edges and not pa.types.is_nested(edges.column(label).type):
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(edges.text(label)))
        if set(pc.unique(cells).to_pylist()) <= {*ABSENT, "1", "1.0", "true", ""}:
            problem = f"{label} is {{}}, but task=link takes every row for an edge. "
            problem += "To predict it, set task=edge; or leave out such rows, or rename that column."
            edges.refuse(np.asarray(pc.is_in(cells, pa.array(ABSENT, cells.type))), cells, problem)


def read_sides(raw: Raw, config: Config, notes: list[str]) -> Array | None:
    """Return each node's side [nodes], or None if the graph is not bipartite or `link.bipartite` is false."""
    if config.link.bipartite is False:
        return None
    is_edge = raw.src != raw.dst
    graph = raw.src[is_edge], raw.dst[is_edge], len(raw.ids)
    sides = find_sides(*graph, insist=bool(config.link.bipartite))
    if sides is None and (sides := nearly_sides(*graph)) is not None and not config.link.bipartite:
        assert raw.edges is not None
        raw.edges.refuse(
            is_edge & (sides[raw.src] == sides[raw.dst]) & (sides[raw.src] != UNKNOWN),
            raw.ids.take(raw.src),
            "the edge from {} stays within one side of a graph that otherwise has two. To take negatives and "
            "suggestions from the other side, set link.bipartite=true; from all nodes, false.",
        )
    if sides is None and config.link.bipartite:
        raise UserError("link.bipartite is true, but the edges do not divide the nodes into two sides.")
    if sides is not None:
        notes.append(
            f"The graph has two sides, of {(sides == SOURCES).sum():,} and {(sides == TARGETS).sum():,} "
            "nodes, so negatives and suggestions come from the other side. link.bipartite=false ends that."
        )
    return sides


def held_out_links(
    src: Array, dst: Array, parts: Array, samplers: dict[int, NegativeSampler], config: Config
) -> tuple[Pairs, Examples, Examples]:
    """Draw negatives for the held-out links, and return the pairs with the validation and test examples.

    `parts` [edge rows] has each row's split. `samplers` has the negative sampler for VALID, then for TEST.
    """
    random, directed, found = np.random.default_rng(config.split_seed), config.data.directed, []
    count = config.link.eval_negatives or (100 if config.metric == "mrr" else 1)
    for part, sampler in samplers.items():
        ends = np.stack([src, dst], axis=1)[(parts == part) & (src != dst)]
        positives = np.unique(ends if directed else np.sort(ends, axis=1), axis=0)
        if not directed:  # so that a negative may keep either end
            positives = random.permuted(positives, axis=1)
        found.append((positives, sampler.corrupt(positives.repeat(count, axis=0), random)))
    if not len(found[0][0]):
        raise UserError("No edge is left to validate on. Raise data.split_shares, or check the split column.")
    return link_examples(*found)


def link_examples(*parts: tuple[Array, Array]) -> tuple[Pairs, Examples, Examples]:
    """Build the pairs and both splits' examples from (positives, negatives) for validation, then test."""
    labels = [np.repeat([True, False], list(map(len, part)))[:, None] for part in parts]
    rows = np.split(np.arange(sum(map(len, labels))), [len(labels[0])])
    valid, test = map(Examples, rows, labels)
    ends = np.concatenate([each for part in parts for each in part], dtype=np.int32)
    return Pairs(ends, periods=np.repeat(np.array([VALID, TEST], np.int8), list(map(len, rows)))), valid, test
