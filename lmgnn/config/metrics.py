"""The names of the metrics, and whether higher or lower is better for each."""

import re
from typing import Annotated

from pydantic import AfterValidator

from lmgnn.errors import suggest

ERRORS = ("rmse", "mae")
SCORES = (
    "accuracy",
    "precision",
    "recall",
    "f1",
    "micro_f1",
    "macro_f1",
    "mcc",
    "roc_auc",
    "average_precision",
)


def direction(metric: str | None) -> int:
    """Return 1 if a higher value of `metric` is better, and -1 if a lower one is."""
    return -1 if metric in ERRORS else 1


def _known(name: str) -> str:
    if name not in (*SCORES, *ERRORS, "mrr") and not re.fullmatch(r"hits@[1-9][0-9]{0,8}", name):
        nearest = suggest(name, [*SCORES, *ERRORS, "mrr", "hits@50"])
        raise ValueError(f"metric cannot be {name!r}. {nearest}".rstrip("."))
    return name


Metric = Annotated[str, AfterValidator(_known)]
