"""The making of a run's report, by one worker, from samples of the run's arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from lmgnn.artifacts.phase import Phase
from lmgnn.config import Config
from lmgnn.data.store import Manifest
from lmgnn.graph.propagation import propagate_sampled
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from lmgnn.inference.propagation import LabelRows, normalise_hops
from lmgnn.io.sharded import Array, RowSource, ShardedArray
from lmgnn.pipeline.stages import Stages
from lmgnn.report.console import BASELINES
from lmgnn.report.findings import Evidence, Sample
from lmgnn.training.labels import Labels
from lmgnn.training.worker import Inputs, Worker

EXAMINED, MAPPED, PAIRED = 200_000, 600, 400  # nodes
MAX_EXACT_EDGES, SAMPLED_PATHS = 2_000_000, 512  # with more edges, a node's hop labels follow so many paths


@dataclass(frozen=True)
class _Results:
    data: Manifest
    inputs: Inputs
    logits: dict[str, RowSource]  # the result first, then each baseline
    labels: Labels  # with the result as their teacher
    pretrained: ShardedArray
    tuned: ShardedArray | None
    hop_weights: list[float] | None  # the last that were learned
    has_baselines: bool


def report(
    run: Stages,
    metrics: dict[str, Any],
    best: Phase,
    baselines: Mapping[str, RowSource],
    pretrained: ShardedArray,
) -> str:
    """Return report.html as text."""
    data, learned = run.data, [record.hop_weights for record in run.records if record.hop_weights]
    results = _Results(
        replace(data, valid=data.valid.sample(EXAMINED)) if data.has_labels else data,
        run.arrays.inputs,
        {"this run": best.logits, **{BASELINES[key]: each for key, each in baselines.items()}},
        run.pseudo_labels(best, 1.0),
        pretrained,
        None if run.latest.vectors is pretrained else run.latest.vectors,
        learned[-1] if learned else None,
        run.task.has_baselines,
    )
    with run.arrays.stage("report"):
        return run.group.run_once(_render, run.config, metrics, results).get()


def _render(worker: Worker, config: Config, metrics: dict[str, Any], run: _Results) -> str:
    from lmgnn.report.page import render  # matplotlib is slow to import

    data, inputs, rows = run.data, run.inputs, run.data.valid.rows
    evidence = Evidence(
        {name: run.labels.target.in_units(each.take(rows)) for name, each in run.logits.items()}
    )
    if data.labels_nodes:
        evidence = replace(
            evidence, degrees=inputs.graph.get().offsets[rows + 1] - inputs.graph.get().offsets[rows]
        )
    if run.has_baselines and not data.regression:
        mapped, paired = data.valid.sample(MAPPED), data.train.sample(PAIRED)
        ids, texts = (each and each.take(paired.rows) for each in (inputs.ids, inputs.texts))
        inverse = _inverse_labels(run, paired.rows, config.ld.hops)
        evidence = replace(
            evidence,
            mapped=Sample(
                mapped, run.pretrained.take(mapped.rows), run.tuned.take(mapped.rows) if run.tuned else None
            ),
            paired=Sample(paired, run.pretrained.take(paired.rows), None, inverse, ids, texts),
        )
    return render(config, data, metrics, evidence)


def _inverse_labels(run: _Results, nodes: Array, hops: int) -> Array:
    """Return the inverse labels [nodes, classes] that a further round of LD would start with.

    They are the hop labels of the result's predictions, averaged with the last learned hop weights, or
    equally if none were learned.
    """
    graph, rows = run.inputs.graph.get(), LabelRows(run.labels)
    fanout = (
        EVERY_NEIGHBOUR if graph.num_edges <= MAX_EXACT_EDGES else max(round(SAMPLED_PATHS ** (1 / hops)), 2)
    )
    subgraph = Sampler(graph).sample(nodes, [fanout] * hops)
    found = propagate_sampled(subgraph.blocks, torch.from_numpy(rows.take(subgraph.nodes)).float()).numpy()
    hop_labels = normalise_hops(found).astype(np.float32) if rows.is_partial else found
    return np.asarray(np.average(hop_labels, axis=1, weights=run.hop_weights))
