"""Expansion of `key=a,b` arguments into every combination of their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import prod

from lmgnn.config import Config
from lmgnn.config.recipes import (
    Settings,
    ignored_settings,
    no_effect,
    read_settings,
    unread_by,
    validate,
    without,
)
from lmgnn.errors import UserError

MAX_RUNS = 1000
VALUE = re.compile(r"\[.*?\]|\{.*?\}|[^,]+")  # a comma in brackets belongs to its value


@dataclass(frozen=True)
class Variant:
    choices: dict[str, str]  # its value of each key that varies
    config: Config

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.choices.items()) or "as given"


def variants(recipe: str, arguments: Sequence[str], seeds: int) -> list[Variant]:
    """Return a variant for each combination, with the last key varying fastest. Each config is validated."""
    fixed, axes = [], {}
    for argument in arguments:
        key, _, text = argument.partition("=")
        if len(values := VALUE.findall(text)) < 2 or (key == "data.split_shares" and "[" not in text):
            fixed.append(argument)
        elif key in ("seed", "output", "metric"):
            raise UserError(f"{key} takes one value in a comparison." + " Use --seeds." * (key == "seed"))
        elif [each.partition("=")[0] for each in arguments].count(key) > 1 or len(set(values)) < len(values):
            raise UserError(f"{argument} repeats a key or a value.")
        else:
            axes[key] = values
    if (count := seeds * prod(map(len, axes.values()))) > MAX_RUNS:
        raise UserError(f"That makes {count:,} runs, and the limit is {MAX_RUNS:,}.")
    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return _distinct(grid, [read_settings(recipe, [*fixed, *map("=".join, each.items())]) for each in grid])


def _distinct(grid: list[dict[str, str]], settings: list[Settings]) -> list[Variant]:
    """Merge the variants that differ only in a setting that they do not read. Some variant must read it."""
    unread = [unread_by(validate(each)) for each in settings]
    ignored = list(map(ignored_settings, settings))
    for key in [*grid[0], *chain(*ignored)]:
        if all(key in each for each in unread):
            raise no_effect(key, unread[0][key])
    found: dict[str, Variant] = {}
    for choices, given, unread_keys, ignored_keys in zip(grid, settings, unread, ignored, strict=True):
        read = {key: value for key, value in choices.items() if key not in unread_keys}
        variant = Variant(read, validate(without(given, ignored_keys)))
        found.setdefault(variant.label, variant)
    return list(found.values())
