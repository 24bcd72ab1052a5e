"""The exceptions of lmgnn, and a helper that suggests a name in an error message."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A problem with the config, the input or the machine. Its message is shown without a traceback."""


class ScratchError(UserError):
    """A failure to write to a scratch folder, for which no cache or checkpoint is to blame."""


class WorkerLost(Exception):
    """The loss of a worker or its machine, and of its arrays. The run can resume with a new group."""


class RoomToGrow(Exception):
    """A signal to restart with more workers: a checkpoint was just saved, and missing ones can now start."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the name in `known` nearest to `word`, or lists all if none is near."""
    known = list(known)
    if nearest := get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return "The choices are " + ", ".join(map(repr, known)) + "."
