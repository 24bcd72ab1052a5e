"""The stages of a run. Each hands jobs to the workers and keeps handles on what they return."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import torch

from lmgnn.data.dataset import Dataset, Labelled
from lmgnn.graph.csr import Graph
from lmgnn.methods.pseudo_labels import Labels
from lmgnn.models.backbone import Shape
from lmgnn.models.registry import build_backbone
from lmgnn.models.tokens import Tokens
from lmgnn.results.display import Display
from lmgnn.results.phase import Model, Phase, PhaseRecord
from lmgnn.runtime.group import Group
from lmgnn.store import Array, Rows, Stored, row_shards
from lmgnn.tasks.metrics import score
from lmgnn.tasks.node import NodeClassification
from lmgnn.training import inference
from lmgnn.training.encoder_phase import EncoderJob, tune_encoder
from lmgnn.training.gnn_phase import GNNJob, train_gnn
from lmgnn.training.loop import Epoch
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState, Inputs

COLUMNS_AT_ONCE = 32


class Stages:
    def __init__(self, group: Group, data: Dataset, display: Display) -> None:
        self.group, self.config, self.display = group, group.config, display
        self.task = NodeClassification(len(data.classes), data.multilabel)
        self.num_nodes = data.graph.num_nodes
        self.shards = row_shards(self.num_nodes)
        self.gold, self.valid = Labels(self.task, group.put(data.train)), group.put(data.valid)
        self.records: list[PhaseRecord] = []
        self.edge_features = 0 if data.graph.edge_features is None else data.graph.edge_features.shape[1]
        graph = group.put(data.graph)
        self.inputs = Inputs(
            graph,
            tokens=None if data.texts is None else self._tokenize(data.texts),
            node_features=None if data.node_features is None else Rows.of(data.node_features, group.put),
            votes=self._label_votes(graph) if self.config.gnn.label_hops else None,
        )
        self._phase_start = time.perf_counter()

    def pretrained(self) -> Model:
        """The encoder as it comes, with a fresh GNN."""
        if self.config.method == "finetune":  # it tunes the encoder first, so one row will do, for the width
            vectors = Rows(self.group.map(inference.embed, [range(1)], self.inputs, None), 1)
        else:
            vectors = self._embed(None)
        return Model(vectors, GNNState(Shape(vectors.width, self.task.num_classes, self.edge_features)))

    def pseudo_labels(self, teacher: Phase, weight: float) -> Labels:
        temperature = self.config.pseudo_labels.temperature
        return replace(self.gold, teacher=teacher.logits, temperature=temperature, pseudo_weight=weight)

    def hop_labels(self, labels: Labels) -> Rows:
        """[nodes, hops + 1, classes]: Y, PY, ..., P^hops Y."""
        rows = self._rows(self.group.map(inference.label_rows, self.shards, labels))
        return self._propagate("hop labels", rows, self.config.ld.hops)

    def gnn_phase(self, round: int, model: Model, labels: Labels) -> Phase:
        features = self._gnn_inputs(model)
        with self._stage("train GNN"):
            job = GNNJob(len(self.records) + 1, model.gnn, self.inputs, features, labels, self.valid)
            weights, history = self.group.together(train_gnn, 2, job)
        model = replace(model, gnn=replace(model.gnn, weights=weights), predictor="gnn")
        return self._finish("gnn", round, model, self._infer(model.gnn, features), history.get())

    def encoder_phase(
        self, round: int, model: Model, labels: Labels, hop_labels: Rows | None = None
    ) -> Phase:
        """Tune the encoder, embed again, and predict with whatever it was tuned through."""
        with self._stage("tune encoder"):
            number = len(self.records) + 1
            job = EncoderJob(number, model.encoder, model.head, model.gnn, self.inputs, labels, hop_labels)
            encoder, head, history = self.group.together(tune_encoder, 3, job)
        vectors, hop_weights = self._embed(encoder), None
        if self.config.method == "joint":
            model = Model(vectors, replace(model.gnn, weights=head), encoder)
            logits = self._infer(model.gnn, self._gnn_inputs(model))
        elif self.config.method == "ld":
            model = Model(vectors, model.gnn, encoder, head, "gnn_alone")
            logits = self._rows(self.group.map(inference.gnn_alone, vectors.shards, model.gnn))
            hop_weights = torch.tensor(head.get()["hop_logits"]).softmax(dim=0).tolist()
        else:
            model = Model(vectors, model.gnn, encoder, head, "linear")
            logits = self._rows(self.group.map(inference.linear_head, vectors.shards, head))
        return self._finish("encoder", round, model, logits, history.get(), hop_weights)

    def score(self, logits: Rows, part: Labelled) -> float | None:
        assert self.config.metric is not None
        return score(self.config.metric, logits.take(part.nodes), part.labels)

    def _tokenize(self, texts: pa.Array) -> Stored[Tokens]:
        with self._stage("tokenize"):
            # A slice would carry the whole column with it to the worker.
            parts = [pa.concat_arrays([texts[shard.start : shard.stop]]) for shard in self.shards]
            tokens = Tokens.join([part.get() for part in self.group.map(inference.tokenize, parts)])
        if tokens.truncated:
            limit = self.config.encoder.max_length * self.config.encoder.windows
            self.display.say(
                f"{tokens.truncated:,} of {len(texts):,} texts are cut to {limit} tokens. "
                "encoder.max_length and encoder.windows raise that."
            )
        return self.group.put(tokens)

    def _embed(self, encoder: Stored[Weights] | None) -> Rows:
        if self.inputs.tokens is None:
            assert self.inputs.node_features is not None
            return self.inputs.node_features
        with self._stage("embed"):
            return self._rows(self.group.map(inference.embed, self.shards, self.inputs, encoder))

    def _gnn_inputs(self, model: Model) -> Rows:
        gnn = self.config.gnn
        return self._propagate("hop features", model.vectors, gnn.hops) if gnn.reads_hops else model.vectors

    def _propagate(self, name: str, x: Rows, hops: int) -> Rows:
        with self._stage(name):
            return self._by_columns(inference.propagate_columns, x.width, self.inputs.graph, x, hops)

    def _label_votes(self, graph: Stored[Graph]) -> Rows:
        with self._stage("label votes"):
            return self._by_columns(inference.vote_columns, self.task.num_classes, graph, self.gold)

    def _by_columns(self, job: Callable[..., list[Array]], width: int, *args: Any) -> Rows:
        """Columns propagate independently, so workers take a block each. Training then wants whole rows."""
        blocks = [slice(start, start + COLUMNS_AT_ONCE) for start in range(0, width, COLUMNS_AT_ONCE)]
        tiles = self.group.scatter(job, len(self.shards), blocks, *args)
        return self._rows(self.group.map(inference.join_columns, list(zip(*tiles, strict=True))))

    def _infer(self, state: GNNState, x: Rows) -> Rows:
        """Exact logits for every node. Each layer runs once over the graph, on all neighbours."""
        graph, votes = self.inputs.graph, self.inputs.votes
        with self._stage("infer"):
            if self.config.gnn.reads_hops:
                x = self._rows(self.group.map(inference.gnn_from_hops, x.shards, state))
            else:
                for index in range(build_backbone(state.shape, self.config.gnn).depth):
                    x = self._rows(self.group.map(inference.gnn_layer, self.shards, state, graph, x, index))
            if votes is None:
                return x
            return self._rows(
                self.group.map(inference.add_votes, list(zip(x.shards, votes.shards, strict=True)), state)
            )

    def _rows(self, shards: list[Stored[Array]]) -> Rows:
        return Rows(shards, self.num_nodes)

    def _finish(
        self,
        name: str,
        round: int,
        model: Model,
        logits: Rows,
        history: list[Epoch],
        hop_weights: list[float] | None = None,
    ) -> Phase:
        valid = self.score(logits, self.valid.get())
        assert valid is not None
        start, self._phase_start = self._phase_start, time.perf_counter()
        self.records.append(PhaseRecord(name, round, self._phase_start - start, valid, history, hop_weights))
        self.display.say(f"Round {round}, {name} phase: valid {self.config.metric} {valid:.4f}")
        return Phase(model, logits, self.records[-1])

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        with self.display.stage(name) as self.group.watcher:
            yield
