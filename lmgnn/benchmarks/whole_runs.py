"""Benchmarks of a whole `lmgnn train`, start-up included, against LD as published and PyG's GLEM."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lmgnn.benchmarks.benchmark import OURS, Benchmark, Outcome, Result, run_benchmark
from lmgnn.benchmarks.encoder_benchmarks import encoder_inputs
from lmgnn.config import Config
from lmgnn.data.dataset import Dataset
from lmgnn.errors import UserError

Say = Callable[[str], None]
Curve = list[tuple[float, float]]  # the seconds since the start, and the validation score, after each phase
TEXTS_TIMED = 8
PHASE_END = re.compile(r"Round \d+, \w+ phase(?!, without tuning)")


def pipeline(command: list[str], config: Config, data: Dataset, pythons: Sequence[str], say: Say) -> Outcome:
    """Time a whole run against LD's published encoder passes, which are timed on a few texts and scaled."""
    assert data.texts is not None
    inputs = encoder_inputs(config) | {"texts": data.texts[:TEXTS_TIMED].to_pylist()}
    outcome = run_benchmark(
        Benchmark("", inputs, {"published": "as_published:passes"}, {}, repeats=2), [], say
    )
    for result in outcome.results.values():
        result.times = [seconds * data.graph.num_nodes / len(inputs["texts"]) for seconds in result.times]
        result.set_up += f", timed on {len(inputs['texts'])} texts and scaled; not a tuned peer"
    curve, metrics = _train(command, say)
    scores = f"valid {metrics['valid']:.4f}" + (
        "" if metrics["test"] is None else f", test {metrics['test']:.4f}"
    )
    return Outcome({OURS: Result(scores, [curve[-1][0]])} | outcome.results, outcome.missing)


def glem(command: list[str], config: Config, data: Dataset, pythons: Sequence[str], say: Say) -> Outcome:
    """Time lmgnn and PyG's GLEM up to the highest validation accuracy that both reach."""
    assert data.texts is not None
    if data.multilabel or config.metric not in (None, "accuracy"):
        raise UserError("This benchmark needs a recipe with one class per node, scored by accuracy.")
    inputs = encoder_inputs(config) | {"texts": data.texts.to_pylist(), "classes": len(data.classes)}
    inputs |= {"offsets": data.graph.offsets, "neighbours": data.graph.neighbours}
    inputs |= {"train": data.train.rows, "train_labels": data.train.labels.astype(np.int64)}
    inputs |= {"valid": data.valid.rows, "valid_labels": data.valid.labels.astype(np.int64)}
    outcome = run_benchmark(Benchmark("", inputs, {"pyg": "with_pyg_glem:glem"}, {}, repeats=0), pythons, say)

    curves, labels = {OURS: _train(command, say)[0]}, {OURS: "the recipe"}
    for key, result in outcome.results.items():
        times, scores = result.outputs["curve"].T
        curves[key] = list(zip(result.seconds - times[-1] + times, scores, strict=True))
        labels[key] = result.set_up
    goal, results = min(max(score for _, score in curve) for curve in curves.values()), {}
    for key, curve in curves.items():
        course = ", ".join(f"{score:.4f} at {seconds:.0f} s" for seconds, score in curve)
        reached = next(float(seconds) for seconds, score in curve if score >= goal - 1e-6)
        results[key] = Result(f"{labels[key]}, to valid {goal:.4f} ({course})", [reached])
    return Outcome(results, outcome.missing)


def _train(command: list[str], say: Say) -> tuple[Curve, dict[str, Any]]:
    """Run `lmgnn train` with an empty cache, and return its curve and its metrics.

    A phase ends when the log says so. The last point is the end of the command, after saving and the report.
    """
    say(f"  lmgnn train {' '.join(command)}")
    with TemporaryDirectory(prefix="lmgnn-bench-") as folder:
        places = [f"output={Path(folder, 'run')}", f"cache={Path(folder, 'cache')}"]
        start, arguments = time.perf_counter(), [sys.executable, "-m", "lmgnn", "train", *command, *places]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
            log = [(time.perf_counter() - start, line) for line in run.stdout or ()]
        total = time.perf_counter() - start
        if run.returncode:
            raise UserError(f"The run failed:\n{''.join(line for _, line in log)[-2000:]}")
        metrics = json.loads(Path(folder, "run", "metrics.json").read_text())
    ends = [seconds for seconds, line in log if PHASE_END.match(line)][: len(metrics["phases"]) - 1]
    return [
        *zip(ends, (phase["valid"] for phase in metrics["phases"]), strict=False),
        (total, metrics["valid"]),
    ], metrics
