"""The base class of the requests that a saved model answers. Each task has a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Literal

import pyarrow as pa

from lmgnn.artifacts.saved import SavedModel
from lmgnn.config import Config
from lmgnn.data.inputs import Frame
from lmgnn.data.tables import Tables
from lmgnn.distributed.group import Group
from lmgnn.inference.embeddings import NewEmbeddings
from lmgnn.io.paths import AnyPath

KnownIds = Literal["same", "update", "separate"]


@dataclass(frozen=True)
class Question:
    """What a caller gives to `Run.predict` or `Run.embed`, which explain the fields."""

    tables: Tables
    sequences: AnyPath | None
    known_ids: KnownIds
    wants_embeddings: bool
    pairs: Frame = None
    top_k: int | None = None


class Request(ABC):
    """A question to a saved model. Creating it reads and checks the input, and adds to `notes`."""

    options: ClassVar[set[str]] = set()  # which of `graphs`, `pairs` and `top_k` it takes
    encodes: int  # the number of texts that it must encode
    embeddings: NewEmbeddings  # of those, so far

    @abstractmethod
    def __init__(self, model: SavedModel, question: Question, notes: list[str]) -> None: ...

    @classmethod
    def subject(cls, config: Config, given: Collection[str]) -> str:
        """Return which of the `given` arguments of `Run.predict` holds the rows to score."""
        return "graphs" if config.data.smiles else "nodes"

    @abstractmethod
    def predict(self, group: Group) -> pa.Table: ...

    @abstractmethod
    def embed(self, group: Group, after_gnn: bool) -> pa.Table: ...
