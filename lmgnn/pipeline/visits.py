"""The choice of the unlabelled nodes that an encoder phase visits."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lmgnn.graph.propagation import is_large
from lmgnn.inference import jobs
from lmgnn.inference.selection import select
from lmgnn.io.sharded import Array, RowSource, Selection
from lmgnn.pipeline.arrays import Arrays
from lmgnn.training.labels import Labels
from lmgnn.training.worker import Worker

SURPRISING_SHARE = 0.2
STRIDE = 4  # one in so many of the others is visited, and stands for them all
KEPT_SHARE = SURPRISING_SHARE + (1 - SURPRISING_SHARE) / STRIDE


def visits(
    arrays: Arrays, labels: Labels, text: Callable[[], RowSource], phase: int
) -> tuple[Labels, Selection]:
    """Return `labels` limited to the nodes that the phase may visit, and those nodes.

    In a large graph they are drawn first, so that no later work is spent on the others. The `useful` ones are
    those whose pseudo-labels are farthest from what the `text` predicts, and a sample of the rest, as in
    LightGBM's one-side sampling.
    """
    group, config, nodes = arrays.group, arrays.config, arrays.predicted
    is_useful, ratio = config.pseudo_labels.nodes == "useful", config.encoder.unlabelled_ratio
    if not labels.pseudo_weight:
        return labels, select(group, jobs.labelled_nodes, labels) if group.on_disk else nodes
    if ratio is not None and is_large(nodes.count) and config.format > 1:
        most = ratio * config.encoder.epochs * len(arrays.data.train) / (KEPT_SHARE if is_useful else 1)
        nodes = select(group, _drawn, labels, math.ceil(most), phase)
        labels = replace(labels, visible=nodes.nodes)
    if is_useful:
        surprises = nodes.array(group.map(jobs.surprises, nodes.shards(), labels, text()))
        ((kept, counts, size),) = group.scatter(_useful, 3, [phase], labels, surprises)
        return replace(labels, visible=kept, stands_for=counts), Selection(size.get(), kept)
    return labels, nodes


def _drawn(worker: Worker, labels: Labels, count: int, phase: int) -> Array:
    """Return the training nodes, and at most `count` others."""
    others = (nodes := labels.rows())[~labels.is_gold(nodes)]
    drawn = np.random.default_rng(worker.key(phase)).choice(others, min(count, len(others)), replace=False)
    return np.sort(np.concatenate([labels.gold.get().rows, drawn]))


def _useful(worker: Worker, phase: int, labels: Labels, surprises: RowSource) -> tuple[Array, Array, int]:
    """Return the nodes to keep, how many nodes each stands for, and their number."""
    nodes = labels.rows()
    others = np.flatnonzero(~labels.is_gold(nodes))
    by_surprise = np.argsort(-surprises.take(nodes[others]), kind="stable")
    dull = others[by_surprise[math.ceil(SURPRISING_SHARE * len(others)) :]]
    counts = np.ones(len(nodes), np.uint8)
    counts[dull] = 0
    counts[np.random.default_rng([worker.config.seed, phase]).permutation(np.sort(dull))[::STRIDE]] = STRIDE
    return nodes[counts > 0], counts[counts > 0], int(np.count_nonzero(counts))
