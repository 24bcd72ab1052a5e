"""Scores of a split, computed on the workers."""

import numpy as np

from lmgnn.data.dataset import Examples
from lmgnn.data.metrics import is_of_decisions, score_decisions
from lmgnn.data.targets import TargetType
from lmgnn.distributed.group import Group
from lmgnn.io.sharded import Array, Ref, RowSource, Selection, Shard, get_all, indices
from lmgnn.training.worker import Worker

MAX_SCORED = 2**23  # logits that one job reads


def score_split(
    group: Group,
    target: TargetType,
    logits: RowSource,
    examples: Ref[Examples],
    size: int,
    predicted: Selection,
) -> float | None:
    """Return the run's metric on `size` examples, given `logits` for the `predicted` ones.

    In a large split, each shard is first reduced to what the metric reads, on the machine that stores it.
    """
    if size * target.width <= MAX_SCORED:
        return group.run_once(_score, target, logits, examples).get()
    parts = list(group.map(_reduce, predicted.shards(), target, logits, examples))
    return group.run_once(_score_parts, target, parts, examples).get()


def _score(worker: Worker, target: TargetType, logits: RowSource, examples: Ref[Examples]) -> float | None:
    return target.score(worker.config.metric, logits.take(examples.get().rows), examples.get().labels)


def _reduce(
    worker: Worker, shard: Shard, target: TargetType, logits: RowSource, examples: Ref[Examples]
) -> Array:
    nodes, rows = indices(shard), examples.get().rows
    outputs = logits.take(rows[np.searchsorted(rows, nodes[0]) : np.searchsorted(rows, nodes[-1], "right")])
    if not is_of_decisions(str(worker.config.metric)):
        return outputs
    return outputs.argmax(axis=1).astype(np.int32) if target.exclusive else outputs > 0


def _score_parts(
    worker: Worker, target: TargetType, parts: list[Ref[Array]], examples: Ref[Examples]
) -> float | None:
    outputs, metric = np.concatenate(get_all(parts)), str(worker.config.metric)
    if is_of_decisions(metric):
        return score_decisions(metric, outputs, examples.get().labels, target.width)
    return target.score(metric, outputs, examples.get().labels)
