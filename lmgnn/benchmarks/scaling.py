"""Strong and weak scaling: whole runs on synthetic graphs, over numbers of workers and sizes."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import psutil

from lmgnn.config.identity import result_settings
from lmgnn.config.recipes import load_config
from lmgnn.config.versions import FORMAT
from lmgnn.distributed.start import has_cluster
from lmgnn.distributed.usage import private_bytes
from lmgnn.errors import UserError
from lmgnn.io.digest import digest
from lmgnn.io.paths import AnyPath, remove, wrap_io_errors, write_whole

SAMPLE_SECONDS = 0.5


@dataclass(frozen=True)
class Point:
    workers: int
    scale: float  # of the recipe's nodes and edges


@dataclass(frozen=True)
class Measurement:
    workers: int
    nodes: int
    edges: int
    seconds: float
    peak_bytes: int | None  # None on a given cluster, whose processes are not ours to count
    valid: float
    stages: dict[str, float]
    usage: dict[str, dict[str, int]]  # by stage, as in metrics.json


def experiments(workers: Sequence[int], scales: Sequence[float]) -> dict[str, list[Point]]:
    """Return the points of each scaling series, by name.

    `strong` runs the smallest graph on each number of workers, `weak` grows the graph with the workers, and
    `size` runs every graph on the most workers.
    """
    workers, scales = sorted(workers), sorted(scales)
    series = {
        "strong": [Point(count, scales[0]) for count in workers],
        "weak": [Point(count, scales[0] * count / workers[0]) for count in workers],
        "size": [Point(workers[-1], scale) for scale in scales],
    }
    return {name: points for name, points in series.items() if len(points) > 1} or {"size": series["size"]}


def measure(recipe: str, overrides: Sequence[str], point: Point, output: AnyPath) -> Measurement:
    """Time one run from scratch, without the cache. A point that `output` already has is not run again."""
    data = load_config(recipe, overrides).data
    if data.name != "synthetic":
        raise UserError("Scaling needs a recipe with data.name=synthetic, such as synthetic-products.")
    nodes, edges = (round(point.scale * count) for count in (data.synthetic.nodes, data.synthetic.edges))
    settings = ["cpus_per_worker=1", *overrides, f"workers={point.workers}"]
    settings += [f"data.synthetic.nodes={nodes}", f"data.synthetic.edges={edges}"]
    config = load_config(recipe, settings)
    key = digest(FORMAT, result_settings(config.model_dump(mode="json")), sorted(settings))[:8]
    saved, run = (output / f"{nodes}-nodes-{point.workers}-workers-{key}{end}" for end in (".json", ""))

    with wrap_io_errors("use", output):
        if not saved.exists():
            remove(run)  # a resumed run would be timed in part
            command = [
                sys.executable,
                "-m",
                "lmgnn",
                "train",
                recipe,
                *settings,
                "cache=none",
                f"output={run}",
            ]
            seconds, peak = _watch(command)
            metrics = json.loads((run / "metrics.json").read_bytes())
            peak_bytes = None if has_cluster() else peak
            result = Measurement(
                point.workers,
                nodes,
                edges,
                seconds,
                peak_bytes,
                *(metrics[key] for key in ("valid", "stages", "usage")),
            )
            write_whole(saved, json.dumps(asdict(result), indent=2).encode())
            remove(run)
        return Measurement(**json.loads(saved.read_bytes()))


def _watch(command: list[str]) -> tuple[float, int]:
    """Run `command`. Return its seconds, and the peak bytes of its processes together.

    They are the bytes that cannot be paged out: each process's own memory, and the object store.
    """
    start, peak, shared = time.perf_counter(), 0, psutil.virtual_memory().shared
    process = psutil.Popen(command)
    try:
        while process.poll() is None:
            total = psutil.virtual_memory().shared - shared
            with suppress(psutil.Error):
                for member in [process, *process.children(recursive=True)]:
                    with suppress(psutil.Error):
                        total += private_bytes(member.pid)
            peak = max(peak, total)
            time.sleep(SAMPLE_SECONDS)
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait()
    if process.returncode:
        raise UserError(f"This run failed: {subprocess.list2cmdline(command[2:])}")
    return time.perf_counter() - start, peak
