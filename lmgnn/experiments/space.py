"""Checking a search space before anything runs."""

from lmgnn.config import Range
from lmgnn.errors import UserError
from lmgnn.recipes import Settings, changed, validate
from lmgnn.results.settings import INCIDENTAL

# These decide what is scored, or where, so trials that differ in them cannot be ranked.
FIXED = {
    "seed",
    "metric",
    "task",
    "data.name",
    "data.nodes",
    "data.edges",
    "data.label",
    "data.split",
    "data.split_seed",
    *INCIDENTAL,
}


def check_space(settings: Settings) -> None:
    """Each value must be possible in some combination. A trial that draws an impossible one just fails."""
    space = validate(settings).search_space
    lists = {key: values for key, values in space.items() if isinstance(values, tuple)}
    companions = [{}, *({key: value} for key, values in lists.items() for value in values)]
    for key, values in space.items():
        if key in FIXED or key.startswith(("tune", "data.synthetic")):
            raise UserError(f"tune.space cannot vary {key}.")
        for value in _near_the_ends(values) if isinstance(values, Range) else values:
            if all(_problem(settings, each | {key: value}) for each in companions):
                problem = _problem(settings, {key: value})
                hint = " List whole numbers." * (isinstance(values, Range) and "integer" in problem)
                raise UserError(f"In tune.space: {problem}{hint}")


def _near_the_ends(values: Range) -> list[float]:
    return [share * values.low + (1 - share) * values.high for share in (0.9991, 0.0009)]


def _problem(settings: Settings, choice: Settings) -> str:
    try:
        changed(settings, choice)
    except UserError as error:
        return str(error)
    return ""
