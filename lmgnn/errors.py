"""The errors that are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A problem with the config, the input or the machine. Its message names the cause."""


class WorkerLost(Exception):
    """A worker or its machine is gone, with the arrays that it held. The run can go on with a new group."""


class RoomToGrow(Exception):
    """A group that is short of workers has just saved a checkpoint, and the missing ones could now start."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them when none is near."""
    known = list(known)
    if nearest := get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return "The choices are " + ", ".join(map(repr, known)) + "."
