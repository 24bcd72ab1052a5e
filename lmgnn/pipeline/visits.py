"""The choice of the unlabelled nodes that an encoder phase visits, as in LightGBM's one-side sampling."""

import math
from dataclasses import replace

import numpy as np

from lmgnn.inference import jobs
from lmgnn.pipeline.arrays import Arrays
from lmgnn.pipeline.blending import Baseline
from lmgnn.training.labels import Labels

SURPRISING_SHARE = 0.2
STRIDE = 4  # one in so many of the others is visited, and stands for them all


def useful_nodes(arrays: Arrays, labels: Labels, text: Baseline, phase: int) -> Labels:
    """Keep the pseudo-labels that are farthest from what the `text` predicts, and a sample of the rest."""
    group, nodes = arrays.group, labels.rows()
    parts = group.map(jobs.surprises, arrays.shards, labels, text.members.logits[text.name])
    surprises = np.concatenate([part.get() for part in parts])[nodes]
    others = np.flatnonzero(~labels.is_gold(nodes))
    dull = others[np.argsort(-surprises[others], kind="stable")[math.ceil(SURPRISING_SHARE * len(others)) :]]
    counts = np.ones(len(nodes), np.uint8)
    counts[dull] = 0
    counts[np.random.default_rng([arrays.config.seed, phase]).permutation(np.sort(dull))[::STRIDE]] = STRIDE
    return replace(labels, visible=group.put(nodes[counts > 0]), stands_for=group.put(counts[counts > 0]))
