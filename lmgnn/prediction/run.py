"""A finished run, as a program uses it."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict, Unpack, get_args

import pyarrow as pa
import torch
from pyarrow import parquet

from lmgnn.data.given import Frame, given_tables
from lmgnn.errors import UserError, WorkerLost, suggest
from lmgnn.models.backbone import Backbone
from lmgnn.prediction.query import KnownIds, Query, read_query
from lmgnn.prediction.saved import SavedModel
from lmgnn.prediction.scoring import Scorer
from lmgnn.results.display import Display
from lmgnn.results.tables import embedding_tables, predicted
from lmgnn.runtime.group import Group, InProcess
from lmgnn.runtime.resources import allot
from lmgnn.runtime.start import connect, memory_explained
from lmgnn.storage.places import Place, copy_file, explained, for_arrow, place_of
from lmgnn.store import Rows
from lmgnn.training import inference

MOST_WITHOUT_RAY = 20_000  # texts to encode; Ray takes longer to start than fewer of them need


class Options(TypedDict, total=False):
    graph: Any  # PyG's `Data`, in place of the two tables
    texts: Sequence[str] | None  # of its nodes
    sequences: str | PathLike[str] | None  # a FASTA file, in place of the text column
    known_ids: KnownIds
    workers: int | None
    cpus_per_worker: int | None


class Run:
    """docs/predicting.md describes what its methods do."""

    def __init__(
        self, folder: Place, backbone: type[Backbone] | None = None, display: Display | None = None
    ) -> None:
        self.folder, self.display = (
            folder.absolute() if isinstance(folder, Path) else folder,
            display or Display.silent(),
        )
        with explained("read", folder):
            model = self.folder if (self.folder / "model.json").exists() else self.folder / "model"
            if not (model / "model.json").exists():
                raise UserError(f"{folder} is not a finished run: it has no model/model.json.")
            if not isinstance(model, Path):
                self._download = TemporaryDirectory(prefix="lmgnn-")
                copy_file(model, model := Path(self._download.name))
        self._turn = threading.Lock()
        with torch.random.fork_rng():  # building a model draws numbers, and the caller's must not change
            self.model = SavedModel.read(model, backbone)
            config = self.model.config.model_copy(update={"workers": 0})
            self._here = InProcess(allot(config, torch.get_num_threads(), torch.cuda.device_count()))
            if config.encoder.name is not None:  # now, since the run may be overwritten later
                self._here.worker.encoder(None)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        with explained("read", file := self.folder / "metrics.json"):
            return dict(json.loads(file.read_bytes()))

    @cached_property
    def predictions(self) -> pa.Table:
        """Of the training graph's nodes."""
        with explained("read", file := self.folder / "predictions.parquet"):
            return parquet.read_table(**for_arrow(file))

    def predict(
        self, nodes: Frame | None = None, edges: Frame | None = None, **options: Unpack[Options]
    ) -> pa.Table:
        """`id`, `prediction` and scores for each of `nodes`. `edges` may also lead to the training graph."""
        query = self._query(nodes, edges, options)
        with self._scorer(query, options) as scorer:
            return pa.table(
                {"id": query.ids, **predicted(self.model.gold.task, self.model.classes, scorer.logits())}
            )

    def embed(
        self,
        nodes: Frame | None = None,
        edges: Frame | None = None,
        *,
        after_gnn: bool = False,
        **options: Unpack[Options],
    ) -> pa.Table:
        """`id` and `embedding` for each of `nodes`, or else for the training graph."""
        if nodes is None and edges is None and options.get("graph") is None:
            query = Query.of_training_graph(self.model)
        else:
            query = self._query(nodes, edges, options)
        with self._scorer(query, options) as scorer:
            vectors = scorer.hidden() if after_gnn else Rows.of(scorer.vectors)
            return pa.concat_tables(embedding_tables(query.ids, vectors))

    def _query(self, nodes: Frame | None, edges: Frame | None, options: Options) -> Query:
        if unknown := options.keys() - Options.__annotations__:
            raise TypeError(
                f"Unknown option {min(unknown)!r}. {suggest(min(unknown), Options.__annotations__)}"
            )
        if (known_ids := options.get("known_ids", "same")) not in get_args(KnownIds):
            raise UserError(
                f"known_ids cannot be {known_ids!r}. {suggest(str(known_ids), get_args(KnownIds))}"
            )
        tables = given_tables(
            self.model.config.data, nodes, edges, options.get("graph"), options.get("texts")
        )
        fasta = options.get("sequences")
        query = read_query(self.model, *tables, known_ids, place_of(fasta) if fasta else None)
        self.display.say(*query.notes)
        return query

    @contextmanager
    def _scorer(self, query: Query, options: Options) -> Iterator[Scorer]:
        with (
            self._turn,
            torch.random.fork_rng(),
            memory_explained(),
            self._group(query, options) as group,
            self.display.stage("predict") as group.watcher,
        ):
            yield Scorer(self.model, query, group)

    @contextmanager
    def _group(self, query: Query, options: Options) -> Iterator[Group]:
        workers, encodes = options.get("workers"), 0 if query.texts is None else int(query.unseen.sum())
        if workers == 0 or (workers is None and encodes <= MOST_WITHOUT_RAY):
            yield self._here
            return
        resources = {"workers": workers, "cpus_per_worker": options.get("cpus_per_worker")}
        try:
            with connect(self.model.config.model_copy(update=resources)) as form, form(False) as group:
                self.display.say(group.describe())
                if encodes:
                    files = group.put(inference.encoder_files(self._here.worker, None))
                    group.deal(inference.receive_encoder, range(group.size), files)
                yield group
        except WorkerLost as lost:
            raise UserError(f"A worker was lost, so nothing is predicted. Ray says: {lost}") from lost
