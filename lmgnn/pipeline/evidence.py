"""Collection of the rows that a run's report needs, while its workers are still alive."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmgnn.artifacts.phase import Phase
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.pipeline.blending import Baseline
from lmgnn.pipeline.stages import Stages
from lmgnn.report.console import BASELINES
from lmgnn.report.findings import Evidence, Sample

MAPPED, PAIRED = 600, 400  # nodes


def report(
    run: Stages,
    metrics: dict[str, Any],
    best: Phase,
    baselines: Mapping[str, Baseline],
    pretrained: ShardedArray,
) -> str:
    """Collect the report's samples from the run, and return report.html as text."""
    from lmgnn.report.page import render  # matplotlib is slow to import

    with run.arrays.stage("report"):
        data = run.arrays.data
        logits = {BASELINES[key]: each.take(data.valid.rows) for key, each in baselines.items()}
        logits = {"this run": best.logits.take(data.valid.rows)} | logits
        evidence = Evidence({name: run.target.in_units(each) for name, each in logits.items()})
        if run.task.has_baselines and not data.regression:
            mapped, paired, tuned = data.valid.sample(MAPPED), data.train.sample(PAIRED), run.latest.vectors
            evidence = Evidence(
                logits,
                Sample(
                    mapped,
                    pretrained.take(mapped.rows),
                    None if tuned is pretrained else tuned.take(mapped.rows),
                ),
                Sample(
                    paired,
                    pretrained.take(paired.rows),
                    inverse_labels=_inverse_labels(run, best, paired.rows),
                ),
            )
        return render(run.config, data, metrics, evidence)


def _inverse_labels(run: Stages, best: Phase, nodes: Array) -> Array:
    """Return the inverse labels [nodes, classes] that a further round of LD would start with.

    They are the hop labels of the best phase's predictions, averaged with the last learned hop weights, or
    equally if none were learned.
    """
    hop_labels = run.arrays.hop_labels(run.pseudo_labels(best, 1.0)).take(nodes).astype(np.float32)
    learned = [record.hop_weights for record in run.records if record.hop_weights]
    return np.asarray(np.average(hop_labels, axis=1, weights=learned[-1] if learned else None))
