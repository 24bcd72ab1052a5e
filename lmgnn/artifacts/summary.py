"""Scores over seeds as OGB's leaderboard reports them: the mean and the unbiased standard deviation."""

import json
from collections.abc import Sequence
from statistics import mean, stdev
from typing import Any

import yaml

from lmgnn.artifacts.folder import run_files
from lmgnn.config.identity import differences, identity_settings
from lmgnn.config.recipes import Settings
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath


def summarize(runs: Sequence[AnyPath]) -> str:
    """Return the mean and standard deviation of the runs' scores, as text. Only their seeds may differ."""
    configs, metrics = zip(*map(read_run, runs), strict=True)
    for run, config in zip(runs, configs, strict=True):
        if differing := [key for key in differences(configs[0], config) if key != "seed"]:
            raise UserError(f"{run} and {runs[0]} differ in {differing[0]}, not only in the seed.")
    seeds = sorted(config["seed"] for config in configs)
    if len(set(seeds)) < len(seeds):
        raise UserError(f"Some runs have the same seed: {seeds}.")

    lines = [f"{metrics[0]['metric']} over seeds {', '.join(map(str, seeds))}"]
    for split in ("valid", "test"):
        if None not in (scores := [run[split] for run in metrics]):
            lines.append(
                f"{split:5} {mean(scores):.4f}" + (f" ± {stdev(scores):.4f}" if len(runs) > 1 else "")
            )
    return "\n".join(lines)


def read_run(run: AnyPath) -> tuple[Settings, dict[str, Any]]:
    """Return a finished run's identity settings, with its data and encoder digests, and its metrics."""
    try:
        settings = identity_settings(yaml.safe_load((run_files(run) / "config.yaml").read_bytes()))
        metrics = json.loads((run_files(run) / "metrics.json").read_bytes())
        digests = {f"their {part}": each for part, each in metrics["digests"].items() if part != "split"}
    except (OSError, ValueError, KeyError, yaml.YAMLError) as error:
        raise UserError(f"{run} is not a finished run: {error}") from error
    return settings | digests, metrics
