"""The names of the metrics, and which way each points."""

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
    """1 where higher is better, and -1 where lower is."""
    return -1 if metric in ERRORS else 1


def _known(name: str) -> str:
    if name not in (*SCORES, *ERRORS, "mrr") and not re.fullmatch(r"hits@[1-9][0-9]{0,8}", name):
        nearest = suggest(name, [*SCORES, *ERRORS, "mrr", "hits@50"])
        raise ValueError(f"metric cannot be {name!r}. {nearest}".rstrip("."))
    return name


Metric = Annotated[str, AfterValidator(_known)]
