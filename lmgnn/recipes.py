"""From a YAML file or a packaged recipe, and `key=value` overrides, to a `Config`."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lmgnn.config import Config
from lmgnn.errors import UserError, suggest
from lmgnn.storage.places import at_home

Settings = dict[str, Any]

INPUT_PATHS = [
    ("data", "nodes"),
    ("data", "edges"),
    ("data", "graphs"),
    ("data", "sequences"),
    ("data", "root"),
    ("encoder", "name"),
]
LOST_SEPARATOR = (
    "data.label_separator is empty. Put it in quotes, as in data.label_separator=';', or set null."
)


class TextLoader(yaml.BaseLoader):
    """Leaves every value as text for its field to parse, so a column called `no` or `007` stays so."""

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
    package = Path(__file__).parent
    # A wheel has the recipes inside the package; a checkout has them beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(source: str | Path, overrides: Sequence[str] = ()) -> Config:
    return validate(read_settings(source, overrides))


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
    return with_overrides(settings, overrides, path.parent)


def with_overrides(settings: Settings, overrides: Sequence[str], folder: Path = Path()) -> Settings:
    """And with full paths. Those that no override gives may start from `folder`."""
    for override in overrides:
        _apply(settings, override)
    overridden = {override.partition("=")[0] for override in overrides}
    for section, key in INPUT_PATHS:
        if isinstance(settings.get(section), dict) and isinstance(name := settings[section].get(key), str):
            beside = Path.cwd() if f"{section}.{key}" in overridden else folder
            settings[section][key] = _locate(name, beside)
    if settings.get("output") is None:
        settings.pop("output", None)
    return settings


def validate(settings: Settings) -> Config:
    try:
        return Config.model_validate({"data": {}, **settings})
    except ValidationError as error:
        # A misspelt key also leaves a required one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UserError(_explain(first)) from None


def changed(settings: Settings, values: Settings) -> Config:
    """With these values, by dotted key. Defaults that depend on them follow."""
    settings = deepcopy(settings)
    for key, value in values.items():
        _set(settings, key, value)
    return validate(settings)


def _apply(settings: Settings, override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{override!r} is not an override. Write it as key=value, such as gnn.epochs=20.")
    if override == "data.label_separator=":
        raise UserError(LOST_SEPARATOR)
    value: Any = None if text in ("", "null") else text
    if text.startswith(("[", "{")):
        try:
            value = yaml.load(text, TextLoader)
        except yaml.YAMLError as error:
            raise UserError(f"The value of {key} is not valid YAML: {error}") from error
    _set(settings, key, value)


def _set(settings: Settings, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(settings.get(section), dict):
            without = section == "encoder" and settings.get(section, "") in (None, "none")
            settings[section] = {"name": None} if without else {}
        settings = settings[section]
    settings[name] = value


def _locate(name: str, folder: Path) -> str:
    """The full path of `name` if it exists in `folder` or in the current folder."""
    if "://" in name:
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
