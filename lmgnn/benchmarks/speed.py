"""The speed benchmarks by name, and what each reports. docs/performance.md has their results."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from lmgnn.benchmarks import encoder_benchmarks, graph_benchmarks, whole_runs
from lmgnn.benchmarks.benchmark import OURS, Benchmark, Outcome, is_peer, run_benchmark
from lmgnn.config import Config
from lmgnn.config.recipes import load_config
from lmgnn.data.dataset import Dataset
from lmgnn.distributed.rates import bandwidth, matrix_rate
from lmgnn.distributed.resources import allot
from lmgnn.errors import UserError
from lmgnn.pipeline.ingest import read_data
from lmgnn.report.console import ConsoleLog

USUAL_RECIPES = ["cora-text", "arxiv-2023"]
Case = tuple[str, Outcome, Benchmark | None]  # with its title


@dataclass(frozen=True)
class Request:
    name: str
    recipes: Sequence[str] = ()
    overrides: Sequence[str] = ()
    pythons: Sequence[str] = ()
    scale: float = 1.0


def benchmark(request: Request, display: ConsoleLog) -> dict[str, Any]:
    """Run the requested benchmark, print each case, and return the results.

    A ratio is the peer's time over ours, summed over the cases, with each sample scaled to its whole.
    """
    for python in request.pythons:
        if not shutil.which(python):
            raise UserError(f"--python {python} is not a program. Give one such as ENV/bin/python.")
    _check(request)
    cases = []
    missing: dict[str, str] = {}
    for title, outcome, benchmark in _on_the_same_cores(_run(request, display)):
        missing |= outcome.missing
        cases.append(_case(title, outcome, benchmark))
        display.say(
            *_describe(cases[-1]), *(f"  {key}: missing ({why})" for key, why in outcome.missing.items())
        )

    def ratios(measure: str) -> dict[str, float]:
        totals = {key: sum(c[measure][key] / c["share"] for c in cases) for key in cases[0][measure]}
        return {key: round(totals[key] / totals[OURS], 2) for key in totals if is_peer(key)}

    memory = {"memory_ratios": ratios("megabytes")} if cases[0]["megabytes"] else {}
    facts = {"missing": missing, "threads": torch.get_num_threads(), "cases": cases}
    return {"name": request.name, "ratios": ratios("seconds")} | memory | facts


def _check(request: Request) -> None:
    """Raise `UserError` for an option that the benchmark would ignore."""
    name, used = request.name, ["gpus_per_worker", *(f"encoder.{key}" for key in encoder_benchmarks.SETTINGS)]
    if name in ("pipeline", "glem"):
        if request.scale != 1:
            raise UserError(f"{name} times a whole run, and takes no --scale.")
    elif name not in ("embed", "finetune") and (request.recipes or request.overrides):
        raise UserError(f"{name} runs on a generated graph, and takes no recipe or settings.")
    for override in request.overrides:
        if "=" not in override:
            raise UserError(f"{override} is not key=value. Name a recipe or a YAML file with --recipe.")
        key = override.partition("=")[0]
        if name in ("embed", "finetune") and key not in used and not key.startswith("data."):
            raise UserError(f"{name} does not use {key}. It takes data.* and {', '.join(used)}.")


def _on_the_same_cores(cases: Iterator[Case]) -> Iterator[Case]:
    """Yield `cases` while this process is pinned to one core for each of torch's threads.

    Child processes inherit the cores, so a loader's thread or a Ray worker cannot use an extra one.
    """
    if sys.platform != "linux":
        yield from cases
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[: torch.get_num_threads()])
    try:
        yield from cases
    finally:
        os.sched_setaffinity(0, allowed)


def _run(request: Request, display: ConsoleLog) -> Iterator[Case]:
    name, pythons = request.name, request.pythons
    if name in ("pipeline", "glem"):
        for recipe, config, data in _recipes(request, USUAL_RECIPES[:1], display):
            command = [recipe, *request.overrides]
            config = allot(config, torch.get_num_threads(), torch.cuda.device_count())  # the run's own device
            yield recipe, getattr(whole_runs, name)(command, config, data, pythons, display.say), None
    elif name in ("embed", "finetune"):
        for recipe, config, data in _recipes(request, USUAL_RECIPES, display):
            benchmark = getattr(encoder_benchmarks, name)(config, data, request.scale)
            yield f"{recipe}: {benchmark.title}", run_benchmark(benchmark, pythons, display.say), benchmark
    else:
        benchmark = getattr(graph_benchmarks, name)(request.scale)
        yield benchmark.title, run_benchmark(benchmark, pythons, display.say), benchmark


def _recipes(
    request: Request, usual: list[str], display: ConsoleLog
) -> Iterator[tuple[str, Config, Dataset]]:
    recipes = request.recipes or [name for name in usual if Path(str(load_config(name).data.nodes)).exists()]
    if not recipes:
        display.say(f"The files of {' and '.join(usual)} are not under data/, so this runs on the demo.")
    for recipe in recipes or ["demo"]:
        config = load_config(recipe, request.overrides)
        if config.encoder.name is None:
            raise UserError(f"{request.name} times an encoder, and {recipe} has none.")
        yield recipe, config, read_data(config, display)


def _case(title: str, outcome: Outcome, benchmark: Benchmark | None) -> dict[str, Any]:
    results, limits = outcome.results.items(), {}
    if benchmark is not None:
        rate = matrix_rate(
            torch.device(benchmark.inputs.get("device", "cpu")), benchmark.inputs.get("bf16", False)
        )
        for name, needed, best in [
            ("GFLOP/s", benchmark.flops, rate),
            ("GB/s", benchmark.traffic, bandwidth()),
        ]:
            if needed:
                reached = needed / outcome.results[OURS].seconds
                limits[name] = {"reached": round(reached / 1e9, 1), "limit": round(best / 1e9, 1)}
    return {
        "title": title,
        "share": benchmark.share if benchmark else 1,
        "seconds": {key: result.seconds for key, result in results},
        "times": {key: result.times for key, result in results},
        "megabytes": {key: round(result.megabytes, 1) for key, result in results if result.megabytes},
        "set_ups": {key: result.set_up for key, result in results},
        "differences": {key: result.errors for key, result in results if key != OURS},
        "hardware": limits,
    }


def _describe(case: dict[str, Any]) -> Iterator[str]:
    yield f"\n{case['title']}"
    for key, seconds in case["seconds"].items():
        memory = f"{case['megabytes'][key]:8,.0f} MB" if key in case["megabytes"] else ""
        ratio = seconds / case["seconds"][OURS]
        yield f"  {key:22}{seconds:10.3f} s{ratio:7.2f}x{memory}  {case['set_ups'][key]}"
    for unit, rates in case["hardware"].items():
        reached, limit = rates["reached"], rates["limit"]
        yield f"  {OURS} reaches {reached:,} {unit}: {reached / limit:.0%} of this machine's {limit:,}"
