"""The format version of a saved run, and the settings that reproduce an earlier format's behaviour."""

from typing import Any

FORMAT = 2

# Format 1 had none of these settings, and behaved as these values do. data/splits/format1.py has its splits.
FORMAT_1_SETTINGS: dict[str, dict[str, Any]] = {
    "data": {
        "header": [],
        "unlabelled": [],
        "exact_labels": True,
        "repeated_edges": "first",
        "robust_scaling": False,
    },
    "encoder": {"pooling": "mean", "prompt": None, "int8": False, "patience": None},
    "pseudo_labels": {"nodes": "all"},
    "gnn": {
        **{"symmetric": True, "input_width": None, "embedding_dropout": 0.0},
        **{"label_layers": 2, "label_dropout": 0.0, "validate_every": 1, "lr_decay": False, "clip": None},
    },
    "link": {"bipartite": False},
}


def with_format_1_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Fill in `FORMAT_1_SETTINGS` wherever `settings` has no value of its own."""
    sections = {
        name: defaults | settings.get(name, {})
        for name, defaults in FORMAT_1_SETTINGS.items()
        if isinstance(settings.get(name, {}), dict)
    }
    return {"blend_nearest": 0, "blend_steps": 1} | settings | sections


def is_format_1_run_config(settings: dict[str, Any]) -> bool:
    """Return whether `settings` is a format-1 run's config.yaml, which lists every setting of that format."""
    data = settings.get("data")
    if "format" in settings or not isinstance(data, dict) or "unlabelled" in data:
        return False
    return {"wait_seconds", "checkpoint_seconds", "tune"} <= settings.keys() and "synthetic" in data
