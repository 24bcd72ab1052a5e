"""`Run`: the Python interface to a finished run."""

import json
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict, Unpack, get_args

import pyarrow as pa
import torch
from pyarrow import parquet

from lmgnn.artifacts.folder import run_files
from lmgnn.artifacts.saved import NodeModel, SavedModel
from lmgnn.data.inputs import Frame, read_inputs
from lmgnn.distributed.group import Group, InProcess
from lmgnn.distributed.recovery import with_recovery
from lmgnn.distributed.resources import allot
from lmgnn.distributed.start import connect, wrap_memory_errors
from lmgnn.errors import UserError, suggest
from lmgnn.graph.devices import own_random_state
from lmgnn.inference import encoding
from lmgnn.io.paths import AnyPath, arrow_file, copy_file, names_in, parse_path, wrap_io_errors
from lmgnn.io.scratch import joined_tables
from lmgnn.nn.backbones.base import Backbone
from lmgnn.report.console import ConsoleLog
from lmgnn.tasks.request import KnownIds, Question, Request
from lmgnn.tasks.task import task_class
from lmgnn.training.worker import Worker

MAX_WITHOUT_RAY = 20_000  # texts to encode; for fewer, starting Ray takes longer than encoding them


class Options(TypedDict, total=False):
    """The keyword options that `Run.predict` and `Run.embed` share. `Run.predict` explains each."""

    graphs: Frame  # a table of whole graphs, or of SMILES
    graph: Any  # PyG's `Data` or a list of them, in place of the tables
    texts: Sequence[str] | None  # one for each node of `graph`
    sequences: str | PathLike[str] | None  # a FASTA file, in place of the text column
    known_ids: KnownIds
    workers: int | None
    cpus_per_worker: int | None


class Run:
    """A finished run, which scores and embeds new input. `lmgnn.train` and `lmgnn.load` return one.

    No call changes the run, so a later call does not know the nodes of an earlier one. Calls from several
    threads use the model one at a time. See docs/predicting.md.

    Args:
        folder: The run folder or just its `model` folder, as a `Path` or a `BucketPath`. It is kept as the
            attribute `folder`. `lmgnn.load` also accepts a string.
        backbone: The custom backbone class that the run was trained with, if any.
        display: The log for progress and for notes on doubtful input. Without it, progress is hidden and the
            notes are Python warnings.
    """

    def __init__(
        self, folder: AnyPath, backbone: type[Backbone] | None = None, display: ConsoleLog | None = None
    ) -> None:
        self.folder = folder.absolute() if isinstance(folder, Path) else folder
        self.display = display
        with wrap_io_errors("read", folder):
            model = self.folder if (self.folder / "model.json").exists() else run_files(self.folder) / "model"
            if not (model / "model.json").exists():
                raise UserError(f"{folder} is not a finished run: it has no model/model.json.")
            if not isinstance(model, Path):
                self._download = TemporaryDirectory(prefix="lmgnn-")
                copy_file(model, model := Path(self._download.name))
        self._turn = threading.Lock()
        with own_random_state():  # building a model must not advance the caller's random state
            self.model = SavedModel.read(model, backbone)
            # Only a CPU repeats the arithmetic of int8, by which the stored embeddings were made.
            gpus = 0 if any(each.int8 for each in self.model.encoders) else None
            self._config = self.model.config.model_copy(update={"gpus_per_worker": gpus})
            config = self._config.model_copy(update={"workers": 0})
            self.request = task_class(config).request
            self.here = InProcess(allot(config, torch.get_num_threads(), torch.cuda.device_count()), Worker)
            for encoder in self.model.encoders:  # now, since the run may be overwritten later
                self.here.using(encoder=encoder).run_on_all(lambda worker: worker.encoder(None))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """Return the contents of the run's metrics.json. docs/run-folder.md lists every key.

        Returns:
            A dict in which `metric` names the metric, `valid` and `test` are the best phase's scores,
            `baselines` has the baselines' scores and `phases` has a record of each phase. `test` is None
            where it is undefined, as without test examples.
        """
        with wrap_io_errors("read", file := run_files(self.folder) / "metrics.json"):
            return dict(json.loads(file.read_bytes()))

    @cached_property
    def predictions(self) -> pa.Table:
        """Return the predictions that training saved in predictions.parquet.

        Returns:
            An Arrow table with a row for each node, edge or graph of the training data, in the input's order;
            for links, a row for each held-out link and negative. It has the columns that `predict` returns,
            and `split`: `train`, `valid`, `test` or `none`. For links, `is_link` is the true answer.
        """
        return self._table("predictions.parquet")

    def predict(
        self,
        nodes: Frame | None = None,
        edges: Frame | None = None,
        *,
        pairs: Frame | None = None,
        top_k: int | None = None,
        **options: Unpack[Options],
    ) -> pa.Table:
        """Score new nodes, edges, links or graphs, according to the run's task.

        Tables take the same forms and columns as in `lmgnn.train`. Their labels are not read.

        Args:
            nodes: The nodes to score, with their texts and features. For edges and links, the table is needed
                only for new nodes, and may hold just ids of the training graph.
            edges: Edges among `nodes`, or between them and the training graph, which pass messages. With
                `task=edge`, these are also the edges to score.
            pairs: With `task=link`, a table of node pairs to score. They pass no messages.
            top_k: With `task=link` and no `pairs`, how many new links to suggest for each of `nodes`, or for
                every node of the training graph if there are no `nodes`. The default is 10.
            graphs: With `task=graph`, a table with a row for each graph, or of molecules as SMILES.
            graph: A PyG `Data` or a list of them, in place of the tables.
            texts: One text for each node of `graph`.
            sequences: A FASTA file, in place of the text column.
            known_ids: What a row means if its id is in the training graph. With "same", the default, it is
                that node, and a different text or different features are an error. (If ten or more ids are
                shared, all of them differ and all edges stay among `nodes`, the input is taken as a separate
                graph instead.) With "update", it is that node with new content. With "separate", it is
                another node, and the training graph is not used.
            workers: The number of Ray workers, or 0 to run in this process. By default, Ray is used only if
                there are more than 20,000 texts to encode.
            cpus_per_worker: The threads of each Ray worker. The default is an equal share of the CPUs.

        Returns:
            An Arrow table with a row for each node, edge, pair or graph. It has `id`, or `src` and `dst`, and
            then `prediction`. Classification adds `scores`, a struct of each class's probability, and with
            one class per row also `score`, the probability of the prediction. For `pairs`, `score` is the
            link's score and `prediction` is whether it exceeds 0.5. Suggested links have `src`, `dst`, `rank`
            and `score`. The schema's metadata has the notes on the input as JSON, under `notes`.

        Raises:
            UserError: If the input is invalid or does not fit the run's task.
        """
        if top_k is not None and (type(top_k) is not int or top_k < 1):
            raise UserError(f"The top k must be a whole number from 1, not {top_k!r}.")
        given = {name for name, each in {"pairs": pairs, "top_k": top_k}.items() if each is not None}
        if len(given) > 1 or not given <= self.request.options:
            task = self.model.config.task
            raise UserError(f"A run with task=link takes either pairs or a top k. This one has task={task}.")
        question = replace(self._question(nodes, edges, options, False), pairs=pairs, top_k=top_k)
        return self._answer(question, lambda request, group: request.predict(group), options)

    def embed(
        self,
        nodes: Frame | None = None,
        edges: Frame | None = None,
        *,
        after_gnn: bool = False,
        **options: Unpack[Options],
    ) -> pa.Table:
        """Return the embeddings of the given nodes or graphs, or of the training data if none are given.

        Args:
            nodes: The nodes to embed, as in `predict`.
            edges: Edges among `nodes`, or between them and the training graph, as in `predict`.
            after_gnn: If false, return the encoder's vector followed by any scaled numeric features. If true,
                return the GNN's last hidden layer; for edges and links, the node states that the head reads.
                A whole graph has only its pooled vector, which is returned either way.
            **options: `graphs`, `graph`, `texts`, `sequences`, `known_ids`, `workers` and `cpus_per_worker`,
                as in `predict`.

        Returns:
            An Arrow table with a row for each node or graph: its `id`, and its `embedding` as a fixed-size
            list of float32.

        Raises:
            UserError: If the input is invalid, or `after_gnn` is set and the run's best model has no GNN.
        """
        question = self._question(nodes, edges, options, True)
        if (
            not isinstance(self.model, NodeModel)
            and question.tables.graphs is None
            and not len(question.tables.nodes)
        ):
            return self._table("embeddings.parquet")  # the model does not hold its training data
        return self._answer(question, lambda request, group: request.embed(group, after_gnn), options)

    def _table(self, name: str) -> pa.Table:
        with wrap_io_errors("read", file := run_files(self.folder) / name):
            try:
                return joined_tables(_row_groups(file))
            except pa.ArrowInvalid as error:
                raise UserError(f"{file} is damaged: {error}") from error

    def _question(self, nodes: Frame, edges: Frame, options: Options, wants_embeddings: bool) -> Question:
        if self.model.config.rehearsal:
            raise UserError(f"{self.folder} is a rehearsal, whose model is of no use.")
        config, known = self.model.config, Options.__annotations__
        if unknown := options.keys() - known:
            raise TypeError(f"Unknown option {min(unknown)!r}. {suggest(min(unknown), known)}")
        if options.get("graphs") is not None and "graphs" not in self.request.options:
            raise UserError(f"A table of graphs is for task=graph, and this run has task={config.task}.")
        known_ids, fasta = options.get("known_ids", "same"), options.get("sequences")
        if known_ids not in get_args(KnownIds):
            hint = suggest(str(known_ids), get_args(KnownIds))
            raise UserError(f"known_ids cannot be {known_ids!r}. {hint}")
        more = options.get("graphs"), options.get("graph"), options.get("texts")
        tables = read_inputs(config.data, nodes, edges, *more)
        return Question(tables, parse_path(fasta) if fasta else None, known_ids, wants_embeddings)

    def _answer(
        self, question: Question, answer: Callable[[Request, Group], pa.Table], options: Options
    ) -> pa.Table:
        """Read the question, report the notes on it, and call `answer` on a group of workers."""
        notes: list[str] = []
        request = self.request(self.model, question, notes)
        display, notes = self.display or ConsoleLog.silent(), list(dict.fromkeys(notes))
        for note in notes:
            self.display.say(note) if self.display else warnings.warn(note, stacklevel=3)

        def work(group: Group) -> pa.Table:
            with display.stage("predict") as group.on_progress:
                return answer(request, group).replace_schema_metadata({"notes": json.dumps(notes)})

        def work_on_ray(group: Group) -> pa.Table:
            for encoder in self.model.encoders if request.encodes else ():
                files = self.here.using(encoder=encoder).run_on_all(encoding.encoder_files, None).get()
                workers_of = group.using(encoder=encoder)
                workers_of.map_by_rank(encoding.receive_encoder, range(group.size), group.put(files))
            return work(group.using(storage="disk"))

        resources = {key: options.get(key) for key in ("workers", "cpus_per_worker")}
        is_small = resources["workers"] is None and request.encodes <= MAX_WITHOUT_RAY
        with self._turn, own_random_state(), wrap_memory_errors():
            if is_small or resources["workers"] == 0:
                return work(self.here)
            with connect(self._config.model_copy(update=resources), Worker) as form_group:
                return with_recovery(form_group, display, work_on_ray, request.embeddings.progress)


def _row_groups(table: AnyPath) -> Iterator[pa.Table]:
    """Yield the row groups of a Parquet file, or of each part in a folder."""
    for part in [table / name for name in sorted(names_in(table))] if table.is_dir() else [table]:
        file = parquet.ParquetFile(arrow_file(part), page_checksum_verification=True)
        yield from map(file.read_row_group, range(file.num_row_groups))
