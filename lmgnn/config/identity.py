"""The settings that determine what a run learns, used to tell whether two runs differ only in their seed."""

from pathlib import PurePath

from lmgnn.config.recipes import Settings, flatten
from lmgnn.config.unread import unread_settings
from lmgnn.config.versions import FORMAT_1_SETTINGS

# Settings that do not change what is learned: where a run executes, and how it saves memory and time.
INCIDENTAL = {
    *("output", "overwrite", "cache", "checkpoint_seconds", "wait_seconds", "data.root", "data.mirror"),
    *("report", "trackers", "tune", "time_limit", "cache_limit", "storage", "scratch"),
    *("workers", "cpus_per_worker", "gpus_per_worker"),
    *("encoder.micro_batch_size", "encoder.checkpointing", "gnn.checkpointing"),
    *("encoder.compile", "gnn.precision"),
}
# Paths that are compared by file name only, because their folder changes with the machine and with each
# upload of a Ray job. Digests check their content.
FILES = {"data.nodes", "data.edges", "data.graphs", "data.sequences", "data.predict_for", "encoder.name"}


def identity_settings(settings: Settings) -> Settings:
    """Return the settings that determine what a run learns, by dotted key, from those in config.yaml."""
    values = upgraded(dict(flatten(settings)))
    unread = unread_settings(values)
    return {
        key: _file_names(value) if key in FILES and value else value
        for key, value in values.items()
        if key not in INCIDENTAL and key not in unread and not key.startswith("tune.")
    }


def result_settings(settings: Settings) -> Settings:
    """Return the settings that a finished run's score depends on: its identity, and any time limit."""
    limit = settings.get("time_limit")
    return identity_settings(settings) | ({"time_limit": limit} if limit else {})


def upgraded(values: Settings) -> Settings:
    """Add to a format-1 run's dotted settings the values that reproduce that format's behaviour."""
    if values.get("format", 1) != 1:
        return values
    return {
        "format": 1,
        "data.positive": None,
        "data.predict_for": "all",
        "encoder.dimensions": None,
        "rehearsal": False,
        "quality": "default",
        "blend_nearest": 0,
        "blend_steps": 1,
        **dict(flatten(FORMAT_1_SETTINGS)),
        **values,
    }


def differences(earlier: Settings, now: Settings) -> list[str]:
    """Return the shared keys whose values differ. An unset `metric` matches any metric."""
    unset = {"metric"} if None in (earlier.get("metric"), now.get("metric")) else set()
    return [key for key in earlier if key not in unset and key in now and earlier[key] != now[key]]


def _file_names(paths: str | list[str]) -> str | list[str]:
    return PurePath(paths).name if isinstance(paths, str) else [PurePath(each).name for each in paths]
