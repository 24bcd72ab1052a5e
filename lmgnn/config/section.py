"""What all sections of a config share."""

from typing import Annotated

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
)

from lmgnn.storage.places import Place, Places, to_place, to_places

Fraction = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
PathOrBucket = Annotated[Place, PlainValidator(to_place), PlainSerializer(str)]
OneOrMorePaths = Annotated[
    Places,
    PlainValidator(to_places),
    PlainSerializer(lambda given: list(map(str, given)) if isinstance(given, tuple) else str(given)),
]
AutoByName = BeforeValidator(lambda value: None if value == "auto" else value)
NoneByName = BeforeValidator(lambda value: None if value in ("none", "false") else value)
OneOrMore = BeforeValidator(
    lambda value: () if value in (None, "none") else value.split(",") if isinstance(value, str) else value
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def is_true(value: object) -> bool:
    """Before its field has parsed it."""
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")
