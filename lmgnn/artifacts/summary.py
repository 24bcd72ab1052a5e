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
        if config.get("rehearsal"):
            raise UserError(f"{run} is a rehearsal, whose scores mean nothing.")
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
    if all("evaluator" in each for each in metrics):
        lines += ["", *_leaderboard_form(configs[0], metrics, lines[1:])]
    return "\n".join(lines)


def _leaderboard_form(config: Settings, metrics: Sequence[dict[str, Any]], scores: list[str]) -> list[str]:
    """Return what OGB's submission form asks for, apart from the links, the contact and the tuning."""
    encoder, blend = config["encoder.name"], " + blend" if config["blend"] else ""
    valid, test = (line.partition(" ")[2].strip().replace(" ±", ",") for line in scores)
    fields = {
        "OGB package version": metrics[0]["evaluator"].removeprefix("ogb "),
        "Dataset": config["data.name"],
        "Method": f"{config['method']} + {config['gnn.name']}{blend}",
        "External data": f"Yes: the raw texts or sequences, and {encoder}" if encoder else "No",
        "Test performance": test,
        "Validation performance": valid,
        "Parameters": max(each["parameters"] for each in metrics),
        "Hardware": "; ".join(sorted({each["hardware"] for each in metrics})),
    }
    lines = ["For OGB's leaderboard:", *(f"  {name:24}{value}" for name, value in fields.items())]
    lines += [f"The leaderboard asks for 10 seeds, and these are {len(metrics)}."] * (len(metrics) < 10)
    return lines + ["The blend fits weights on validation labels. Set blend=false to submit."] * bool(blend)


def read_run(run: AnyPath) -> tuple[Settings, dict[str, Any]]:
    """Return a finished run's identity settings, with its data and encoder digests, and its metrics."""
    try:
        saved = yaml.safe_load((run_files(run) / "config.yaml").read_bytes())
        settings = identity_settings(saved) | {"time_limit": saved.get("time_limit")}
        metrics = json.loads((run_files(run) / "metrics.json").read_bytes())
        digests = {f"their {part}": each for part, each in metrics["digests"].items() if part != "split"}
    except (OSError, ValueError, KeyError, yaml.YAMLError) as error:
        raise UserError(f"{run} is not a finished run: {error}") from error
    return settings | digests, metrics
