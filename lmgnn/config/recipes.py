"""Loading of a `Config` from a YAML file or a packaged recipe, with `key=value` overrides."""

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lmgnn.config import Config
from lmgnn.config.data import PREDICTED_SETS
from lmgnn.config.quality import ADAPTIVE_LD
from lmgnn.config.unread import TOLERATED, unread_settings
from lmgnn.config.versions import is_format_1_run_config
from lmgnn.errors import UserError, suggest
from lmgnn.io.paths import at_home

Settings = dict[str, Any]

INPUT_PATHS = [
    ("data", "nodes"),
    ("data", "edges"),
    ("data", "graphs"),
    ("data", "sequences"),
    ("data", "predict_for"),
    ("data", "root"),
    ("encoder", "name"),
]
LOST_SEPARATOR = (
    "data.label_separator is empty. Put it in quotes, as in data.label_separator=';', or set null."
)


class TextLoader(yaml.BaseLoader):
    """A YAML loader that leaves values as text for pydantic, so a column `no` or `007` keeps its name."""

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]!r} is given twice")
        if any((key.value, value.value) == ("label_separator", "") for key, value in node.value):
            raise UserError(LOST_SEPARATOR)
        return super().construct_mapping(node, deep)


def packaged_recipes() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel has the recipes inside the package; a checkout has them beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(source: str | Path, overrides: Sequence[str] = ()) -> Config:
    return validate(check_all_read(read_settings(source, overrides)))


def read_settings(source: str | Path, overrides: Sequence[str] = ()) -> Settings:
    path, recipes = at_home(source), packaged_recipes()
    if not path.is_file():
        if str(source) not in recipes:
            raise UserError(f"{source} is neither a file nor a recipe. {suggest(str(source), recipes)}")
        path = recipes[str(source)]
    try:
        settings = yaml.load(path.read_bytes(), TextLoader) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold settings, such as `data: {{nodes: nodes.csv, edges: edges.csv}}`.")
    if is_format_1_run_config(settings):
        settings["format"] = 1
    return with_overrides(settings, overrides, path.parent)


def with_overrides(settings: Settings, overrides: Sequence[str], folder: Path = Path()) -> Settings:
    """Apply `key=value` overrides and make input paths absolute.

    A relative path in `settings` is looked up in `folder` and in the current folder.
    """
    values = list(map(_parse, overrides))
    merged, overridden = _with_values(settings, values), {key for key, _ in values}
    for section, key in INPUT_PATHS:
        if isinstance(merged.get(section), dict) and key in merged[section]:
            beside = Path.cwd() if f"{section}.{key}" in overridden else folder
            merged[section][key] = _locate(merged[section][key], beside)
    if merged.get("output") is None:
        merged.pop("output", None)
    return _without_superseded(settings, merged, overridden) if overridden else merged


def overridden(settings: Settings, values: Settings) -> Settings:
    """Apply `values`, by dotted key, as overrides from Python."""
    return _without_superseded(settings, _with_values(settings, list(values.items())), values)


def validate(settings: Settings) -> Config:
    try:
        return Config.model_validate({"data": {}, **settings})
    except ValidationError as error:
        # A misspelt key also leaves a required one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UserError(_explain(first)) from None


def changed(settings: Settings, values: Settings) -> Config:
    """Return the `Config` with `values` set by dotted key. Defaults that depend on them are recomputed."""
    return validate(_with_values(settings, list(values.items())))


def flatten(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value with its dotted key."""
    for key, value in settings.items():
        yield from flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def without(settings: Settings, keys: Collection[str], prefix: str = "") -> Settings:
    """Return a copy of `settings` without these dotted keys."""
    return {
        key: without(value, keys, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in settings.items()
        if prefix + key not in keys
    }


def unread_by(config: Config) -> dict[str, str]:
    """Return the keys that this run does not read, each with its cause, such as `method=frozen`."""
    return unread_settings(dict(flatten(config.model_dump())))


def ignored_settings(settings: Settings) -> dict[str, str]:
    """Return the keys that have a non-default value but are not read, each with its cause."""
    config = validate(settings)
    if config.format == 1:  # format 1 accepted unread settings
        return {}
    unread = {key: cause for key, cause in unread_by(config).items() if key not in TOLERATED}
    given = dict(flatten(config.model_dump()))
    usual = dict(flatten(validate(without(settings, unread)).model_dump()))
    return {key: cause for key, cause in unread.items() if given[key] != usual[key]}


def check_all_read(settings: Settings) -> Settings:
    """Return `settings`, or raise `UserError` if one has a non-default value that the run would ignore."""
    for key, cause in ignored_settings(settings).items():
        raise no_effect(key, cause)
    return settings


def no_effect(key: str, cause: str) -> UserError:
    return UserError(f"{key} has no effect with {cause}. Leave it out, or change {cause.partition('=')[0]}.")


def _without_superseded(recipe: Settings, merged: Settings, overridden: Collection[str]) -> Settings:
    """Drop the recipe's settings that an override made unread, such as `ld.alpha` after `method=frozen`.

    An override of `quality` or `method` also replaces the recipe's values for what these imply.
    """
    merged = without(merged, _implied_before(recipe, merged, overridden))
    try:
        never_read = unread_by(validate(recipe | {"data": merged.get("data", {})}))
    except UserError:  # the recipe is complete only with its overrides
        never_read = {}
    superseded = [
        key
        for key in ignored_settings(merged)
        if key not in never_read and key not in overridden and key.partition(".")[0] not in overridden
    ]
    return without(merged, superseded)


def _implied_before(recipe: Settings, merged: Settings, overridden: Collection[str]) -> list[str]:
    """Return the keys in which a recipe only spells out a `quality` or a `method` that is overridden."""
    is_fast = merged.get("quality") == "fast"
    changes_method = "quality" in overridden and is_fast != (recipe.get("quality") == "fast")
    keys = ["method"] if changes_method else []
    if recipe.get("method") == "ld" and (changes_method or merged.get("method") != "ld"):
        given = dict(flatten(recipe))
        keys += [
            key
            for key, value in ADAPTIVE_LD.items()
            if key in given and str(given[key]) in (str(value), "auto")
        ]
    return [key for key in keys if key not in overridden]


def _parse(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{override!r} is not an override. Write it as key=value, such as gnn.epochs=20.")
    if override == "data.label_separator=":
        raise UserError(LOST_SEPARATOR)
    if not text.startswith(("[", "{")):
        return key, None if text in ("", "null") else text
    try:
        return key, yaml.load(text, TextLoader)
    except yaml.YAMLError as error:
        raise UserError(f"The value of {key} is not valid YAML: {error}") from error


def _with_values(settings: Settings, values: Sequence[tuple[str, Any]]) -> Settings:
    settings = deepcopy(settings)
    for key, value in values:
        _set(settings, key, value)
    return settings


def _set(settings: Settings, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(settings.get(section), dict):
            without = section == "encoder" and settings.get(section, "") in (None, "none")
            settings[section] = {"name": None} if without else {}
        settings = settings[section]
    settings[name] = value


def _locate(name: Any, folder: Path) -> Any:
    """Return the absolute path of `name`, or of each in a list, if it is in `folder` or the current one."""
    if isinstance(name, list):
        return [_locate(each, folder) for each in name]
    if not isinstance(name, str) or "://" in name or name in PREDICTED_SETS:
        return name
    places = [(base / at_home(name)).absolute() for base in (folder, Path.cwd())]
    found = [place for place in places if place.exists() or _is_pattern(place)]
    if found and found[0].resolve() != found[-1].resolve():
        raise UserError(f"{name} could be {found[0]} or {found[-1]}. Give its full path.")
    return str(found[0]) if found else name


def _is_pattern(path: Path) -> bool:
    return "*" in path.name and any(path.parent.glob(path.name))


def known_keys(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from known_keys(field.annotation, f"{prefix}{name}.")


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "extra_forbidden":
            return f"Unknown key {key!r}. {suggest(key, known_keys())}"
        case "value_error":
            return f"Invalid config: {problem['ctx']['error']}."
        case "model_type":
            example = next(known for known in known_keys() if known.startswith(f"{key}."))
            return f"{key} is a section, not a value. Set one of its keys, such as {example}."
    return f"{key} cannot be {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}."
