"""Scores over seeds, as OGB's leaderboard wants them: the mean and the unbiased standard deviation."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import yaml

from lmgnn.errors import UserError

# Where a run took place and how it saved memory, not what it learned.
MAY_DIFFER = {"seed", "output", "workers", "cpus_per_worker", "gpus_per_worker", "data.root", "data.mirror"}
MAY_DIFFER |= {"encoder.micro_batch_size", "encoder.checkpointing", "gnn.checkpointing"}


def summarize(runs: Sequence[Path]) -> str:
    configs, metrics = zip(*map(_read, runs), strict=True)
    for run, config in zip(runs, configs, strict=True):
        if differing := [
            key for key in config if key not in MAY_DIFFER and config[key] != configs[0].get(key)
        ]:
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


def _read(run: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings by dotted key, and the metrics."""
    try:
        config, metrics = (
            yaml.safe_load((run / "config.yaml").read_bytes()),
            (run / "metrics.json").read_bytes(),
        )
        return dict(_flatten(config)), json.loads(metrics)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"{run} is not a finished run: {error}") from error


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
