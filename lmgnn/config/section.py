"""The base class and the field types of the config sections."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PlainValidator
from pydantic_core import PydanticKnownError

from lmgnn.io.paths import AnyPath, AnyPaths, to_path, to_paths

Fraction = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
PathOrBucket = Annotated[AnyPath, PlainValidator(to_path), PlainSerializer(str)]
OneOrMorePaths = Annotated[
    AnyPaths,
    PlainValidator(to_paths),
    PlainSerializer(lambda given: list(map(str, given)) if isinstance(given, tuple) else str(given)),
]
AutoByName = BeforeValidator(lambda value: None if value == "auto" else value)
AllByName = BeforeValidator(lambda value: None if value == "all" else value)
NoneByName = BeforeValidator(lambda value: None if value in ("none", "false") else value)
OneOrMore = BeforeValidator(
    lambda value: () if value in (None, "none") else value.split(",") if isinstance(value, str) else value
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def is_true(value: object) -> bool:
    """Return whether a raw setting means true, before pydantic has parsed it."""
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def one_of(table: Mapping[str, object]) -> BeforeValidator:
    """Return a validator that accepts the keys of `table`, with the error message of a `Literal`."""

    def check(name: object) -> object:
        if not isinstance(name, str) or name not in table:
            *others, last = map(repr, table)
            raise PydanticKnownError("literal_error", {"expected": f"{', '.join(others)} or {last}"})
        return name

    return BeforeValidator(check)
