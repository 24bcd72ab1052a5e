"""Validation of a search space before any trial runs."""

from contextlib import suppress

from lmgnn.config import Config, Range
from lmgnn.config.identity import INCIDENTAL
from lmgnn.config.recipes import Settings, changed, ignored_settings, no_effect, unread_by, validate
from lmgnn.errors import UserError

# These decide what is scored, or where, so trials that differ in them cannot be ranked.
FIXED = {
    "seed",
    "metric",
    "task",
    "format",
    "rehearsal",
    "link",
    "link.eval_negatives",
    "link.bipartite",
    *INCIDENTAL,
}
# So does every key of `data` but these, which change only what a model learns from.
INPUTS = {
    *("data.text", "data.sequences", "data.node_features", "data.edge_features", "data.edge_weight"),
    *("data.repeated_edges", "data.robust_scaling", "data.directed", "data.environment"),
    *("data.labels_per_class", "data.selection_bias", "data.isolate_held_out"),
}


def check_space(settings: Settings) -> None:
    """Raise `UserError` unless each key may vary and has an effect, and each value fits some combination.

    A trial that draws an invalid combination just fails.
    """
    config = validate(settings)
    space = config.search_space
    lists = {key: values for key, values in space.items() if isinstance(values, tuple)}
    companions = [{}, *({key: value} for key, values in lists.items() for value in values)]
    for key, values in space.items():
        if _changes_what_is_scored(key, config):
            raise UserError(
                f"tune.space cannot vary {key}, since the trials' scores would not be comparable."
            )
        for value in _near_the_ends(values) if isinstance(values, Range) else values:
            if all(_problem(settings, each | {key: value}) for each in companions):
                problem = _problem(settings, {key: value})
                hint = " List whole numbers." * (isinstance(values, Range) and "integer" in problem)
                raise UserError(f"In tune.space: {problem}{hint}")
    ranges = {key: _near_the_ends(values)[0] for key, values in space.items() if isinstance(values, Range)}
    unread = [unread_by(config)]
    for each in companions:
        with suppress(UserError):
            unread.append(unread_by(changed(settings, ranges | each)))
    for key in [*space, *ignored_settings(settings)]:
        if all(key in each for each in unread):
            raise no_effect(key, unread[0][key])


def _changes_what_is_scored(key: str, config: Config) -> bool:
    if key == "data.directed":
        return not config.task_spec.labelled or bool(config.data.targets)
    section = key.partition(".")[0]
    return key in FIXED or section == "tune" or (section == "data" and key not in INPUTS)


def _near_the_ends(values: Range) -> list[float]:
    return [share * values.low + (1 - share) * values.high for share in (0.9991, 0.0009)]


def _problem(settings: Settings, choice: Settings) -> str:
    try:
        changed(settings, choice)
    except UserError as error:
        return str(error)
    return ""
