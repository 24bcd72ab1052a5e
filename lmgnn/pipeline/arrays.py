"""The stages that compute an array with a row per node, or load it from the cache or the checkpoint."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np

from lmgnn.config import Config, EncoderConfig
from lmgnn.data.dataset import Examples
from lmgnn.data.targets import target_type_of
from lmgnn.distributed.group import Group
from lmgnn.inference import jobs
from lmgnn.inference.propagation import hop_labels_of, hops_of, votes_of
from lmgnn.inference.scoring import score_split
from lmgnn.inference.selection import select
from lmgnn.io.sharded import Array, Ref, RowSource, Selection, ShardedArray, StridedArray
from lmgnn.io.tensor_store import TensorStore
from lmgnn.pipeline.embedding import Embedder
from lmgnn.pipeline.footprint import Footprint, Sizes, check_disks
from lmgnn.pipeline.ingest import Source
from lmgnn.pipeline.placement import place
from lmgnn.pipeline.storage import RunStorage, Saver
from lmgnn.report.console import ConsoleLog
from lmgnn.tasks.task import Task, task_class
from lmgnn.training.labels import Labels
from lmgnn.training.worker import GNNState, Inputs, Worker


class Arrays:
    """A run's per-node arrays. Creating it sends workers the graph, loads the encoder and tokenises."""

    def __init__(self, group: Group, source: Source, storage: RunStorage, display: ConsoleLog) -> None:
        self.data, self.display, self.checkpoint = source.manifest, display, storage.checkpoint
        self.saver, self.num_nodes = Saver(group, storage, display), self.data.num_nodes
        placed, self.stage = place(source, self.saver), self.saver.stage
        self.graph, self.splits, self.predicted = placed.inputs.graph, placed.splits, placed.predicted
        self.gold = Labels(target_type_of(self.data), self.splits["train"], visible=placed.taught)
        self.embedder = Embedder(self.saver, self.data, placed.inputs)
        self.group, encoder = self.embedder.group, self.embedder.encoder
        if group.on_disk:
            width = (encoder.width if encoder else 0) + self.data.widths["nodes"]
            check_disks(group, Footprint(self.config, Sizes.of(self.data), width), self.checkpoint.folder)
        self.votes: ShardedArray | None = None
        self.passed_on: ShardedArray | None = None
        if self.config.gnn.label_hops:
            self._compute_votes()

    @property
    def config(self) -> Config:
        return self.group.config

    @property
    def inputs(self) -> Inputs:
        return replace(self.embedder.inputs, votes=self.votes)

    @property
    def task(self) -> Task:
        return task_class(self.config)(
            self.group, self.data, self.inputs, self.gold, self.predicted, self.passed_on
        )

    def using(self, **settings: Any) -> Self:
        """Return these arrays with top-level settings replaced, which must leave the tokens as they are."""
        twin = copy(self)
        twin.group = self.group.using(**settings)
        return twin

    def of_another_encoder(self, config: EncoderConfig, number: int) -> Self:
        twin, saver = copy(self), replace(self.saver, group=self.group.using(encoder=config))
        twin.embedder = Embedder(saver, self.data, self.embedder.inputs, f"-{number}")
        twin.group = twin.embedder.group
        return twin

    def hop_features(self, vectors: ShardedArray, pretrained: bool) -> ShardedArray:
        """Return X, PX, ..., P^hops X as [predicted, hops + 1, width]. Only `pretrained` ones are cached."""
        hops, digests, shared = self.config.gnn.hops, self.data.digests, self.saver.storage.shared

        def compute() -> ShardedArray:
            return hops_of(self.group, self.graph, vectors, hops, StridedArray, self.predicted)

        if pretrained and not self.config.rehearsal:
            store = shared("hops", self.embedder.key, digests["edges"], digests["chosen"], hops)
            if store is not self.checkpoint:
                return self._whole("hop features", store, "hops", compute, StridedArray)
        with self.stage("hop features"):
            return compute()

    def for_training(self, hops: ShardedArray) -> ShardedArray:
        """Return just the rows of `hops` that training on gold labels reads, if that spares the disk."""
        count = len(self.data.train) + len(self.data.valid)
        if not self.group.on_disk or 2 * count > hops.num_rows:
            return hops
        with self.stage("training rows"):
            nodes = select(self.group, _train_and_valid, self.splits["train"], self.splits["valid"])
            in_order = nodes.array(self.group.map(jobs.rows_of_shard, nodes.shards(), hops))
            return nodes.array(
                self.group.map_by_rank(jobs.rows_of_shard, nodes.shards(StridedArray), in_order), StridedArray
            )

    def hop_labels(self, labels: Labels, wanted: Selection | None = None) -> ShardedArray:
        """Return Y, PY, ..., P^hops Y as [wanted, hops + 1, classes], by default for all predicted nodes."""
        with self.stage("hop labels"):
            return hop_labels_of(
                self.group, self.graph, labels, self.num_nodes, self.config.ld.hops, wanted or self.predicted
            )

    def logits(self, phase: int, state: GNNState, features: Callable[[], ShardedArray]) -> ShardedArray:
        """Return the GNN's logits [examples, outputs]. `features` is called only if they are not saved."""
        return self._whole(
            "infer", self.checkpoint, f"phase{phase}-logits", lambda: self.task.predict(state, features())
        )

    def map(self, job: Callable[..., Array], *args: Any) -> ShardedArray:
        """Run `job(worker, shard, *args)` on each shard of the predicted examples."""
        return self.predicted.array(self.group.map(job, self.predicted.shards(), *args))

    def score(self, logits: RowSource, split: str) -> float | None:
        if not (size := self.data.sizes.get(split, 0)):
            return None
        return score_split(self.group, self.gold.target, logits, self.splits[split], size, self.predicted)

    def _compute_votes(self) -> None:
        both = cache(lambda: votes_of(self.group, self.graph, self.gold, self.num_nodes, self.predicted))
        self.votes = self._whole("label votes", self.checkpoint, "phase0-votes", lambda: both()[0])
        if self.predicted.nodes is None:
            stage = "votes for new nodes"
            self.passed_on = self._whole(stage, self.checkpoint, "phase0-passed", lambda: both()[1])

    def _whole(
        self,
        stage: str,
        store: TensorStore,
        name: str,
        compute: Callable[[], ShardedArray],
        kind: type[ShardedArray] = ShardedArray,
    ) -> ShardedArray:
        """Load or compute an array of the predicted examples, whose shards cannot be computed separately."""

        def shards(numbers: list[int]) -> Iterable[Ref[Array]]:
            return map(compute().shards.__getitem__, numbers)

        count = len(kind.cut(self.predicted.count))
        return self.predicted.array(self.saver.shards(stage, store, name, count, shards), kind)


def _train_and_valid(worker: Worker, train: Ref[Examples], valid: Ref[Examples]) -> Array:
    return np.union1d(train.get().rows, valid.get().rows)
