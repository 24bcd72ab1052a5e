"""Which settings decide what a run learns, and so whether two runs are the same but for their seed."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from lmgnn.recipes import Settings

# Where a run takes place and how it saves memory and time.
INCIDENTAL = {
    *("output", "overwrite", "cache", "checkpoint_seconds", "wait_seconds", "data.root", "data.mirror"),
    *("report", "trackers", "tune"),
    *("workers", "cpus_per_worker", "gpus_per_worker"),
    *("encoder.micro_batch_size", "encoder.checkpointing", "gnn.checkpointing"),
}
# Their folder changes with the machine, and with each upload of a Ray job. Digests watch their content.
FILES = {"data.nodes", "data.edges", "data.graphs", "data.sequences", "encoder.name"}


def decisive(settings: Settings) -> Settings:
    """From a config as config.yaml holds it, to those settings by their dotted keys."""
    return {
        key: PurePath(value).name if key in FILES and value else value
        for key, value in flatten(settings)
        if key not in INCIDENTAL and not key.startswith("tune.")
    }


def differences(earlier: Settings, now: Settings) -> list[str]:
    """The keys whose values differ. A metric left to its default is the one that the other run chose."""
    unset = {"metric"} if None in (earlier.get("metric"), now.get("metric")) else set()
    return [key for key in earlier if key not in unset and key in now and earlier[key] != now[key]]


def flatten(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its dotted key."""
    for key, value in settings.items():
        yield from flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
