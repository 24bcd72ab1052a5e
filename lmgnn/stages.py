"""The stages of a run. Each hands jobs to the workers and keeps handles on what they return."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import torch

from lmgnn.data.dataset import Dataset, Labelled
from lmgnn.methods.pseudo_labels import Labels
from lmgnn.models.backbone import HopBackbone
from lmgnn.models.registry import build_backbone
from lmgnn.models.tokens import Tokens
from lmgnn.results.display import Display
from lmgnn.results.phase import Model, Phase, PhaseRecord
from lmgnn.runtime.group import Group
from lmgnn.store import Rows, Stored, row_shards
from lmgnn.tasks.metrics import score
from lmgnn.tasks.node import NodeClassification
from lmgnn.training import inference
from lmgnn.training.encoder_phase import EncoderJob, tune_encoder
from lmgnn.training.gnn_phase import GNNJob, train_gnn
from lmgnn.training.loop import Epoch
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState

COLUMNS_AT_ONCE = 32


class Stages:
    def __init__(self, group: Group, data: Dataset, display: Display) -> None:
        self.group, self.config, self.display = group, group.config, display
        self.task = NodeClassification(len(data.classes), data.multilabel)
        self.num_nodes = data.graph.num_nodes
        self.shards = row_shards(self.num_nodes)
        self.graph, self.valid = group.put(data.graph), group.put(data.valid)
        self.gold = Labels(self.task, group.put(data.train))
        self.records: list[PhaseRecord] = []
        self.tokens = self._tokenize(data.texts)
        self._phase_start = time.perf_counter()

    def pretrained(self) -> Model:
        """The encoder as it comes, with a fresh GNN."""
        vectors = self._embed(None)
        return Model(vectors, GNNState(vectors.shards[0].get().shape[1], self.task.num_classes))

    def pseudo_labels(self, teacher: Phase, weight: float) -> Labels:
        temperature = self.config.pseudo_labels.temperature
        return replace(self.gold, teacher=teacher.logits, temperature=temperature, pseudo_weight=weight)

    def hop_labels(self, labels: Labels) -> Rows:
        """[nodes, hops + 1, classes]: Y, PY, ..., P^hops Y."""
        rows = Rows(self.group.map(inference.label_rows, self.shards, labels), self.num_nodes)
        return self._propagate("hop labels", rows, self.config.ld.hops)

    def gnn_phase(self, round: int, model: Model, labels: Labels) -> Phase:
        features = self._gnn_inputs(model)
        with self._stage("train GNN"):
            job = GNNJob(len(self.records) + 1, model.gnn, self.graph, features, labels, self.valid)
            weights, history = self.group.together(train_gnn, 2, job)
        model = replace(model, gnn=replace(model.gnn, weights=weights), predictor="gnn")
        return self._finish("gnn", round, model, self._infer(model.gnn, features), history.get())

    def encoder_phase(
        self, round: int, model: Model, labels: Labels, hop_labels: Rows | None = None
    ) -> Phase:
        """Tune the encoder, embed again, and predict with whatever it was tuned through."""
        with self._stage("tune encoder"):
            number = len(self.records) + 1
            job = EncoderJob(
                number, model.encoder, model.head, model.gnn, self.graph, self.tokens, labels, hop_labels
            )
            encoder, head, history = self.group.together(tune_encoder, 3, job)
        vectors, hop_weights = self._embed(encoder), None
        if self.config.method == "joint":
            model = Model(vectors, replace(model.gnn, weights=head), encoder)
            logits = self._infer(model.gnn, self._gnn_inputs(model))
        elif self.config.method == "ld":
            model = Model(vectors, model.gnn, encoder, head, "gnn_alone")
            logits = Rows(self.group.map(inference.gnn_alone, vectors.shards, model.gnn), self.num_nodes)
            hop_weights = torch.tensor(head.get()["hop_logits"]).softmax(dim=0).tolist()
        else:
            model = Model(vectors, model.gnn, encoder, head, "linear")
            logits = Rows(self.group.map(inference.linear_head, vectors.shards, head), self.num_nodes)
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
            limit = self.config.encoder.max_length
            self.display.say(f"{tokens.truncated:,} texts are cut to encoder.max_length, {limit} tokens.")
        return self.group.put(tokens)

    def _embed(self, encoder: Stored[Weights] | None) -> Rows:
        with self._stage("embed"):
            return Rows(self.group.map(inference.embed, self.shards, self.tokens, encoder), self.num_nodes)

    def _gnn_inputs(self, model: Model) -> Rows:
        gnn = build_backbone(model.gnn.inputs, model.gnn.outputs, self.config.gnn)
        if isinstance(gnn, HopBackbone):
            return self._propagate("hop features", model.vectors, gnn.depth)
        return model.vectors

    def _propagate(self, name: str, x: Rows, hops: int) -> Rows:
        """Columns propagate independently, so workers take a block each. Training then wants whole rows."""
        with self._stage(name):
            width = x.shards[0].get().shape[1]
            blocks = [slice(start, start + COLUMNS_AT_ONCE) for start in range(0, width, COLUMNS_AT_ONCE)]
            tiles = self.group.scatter(
                inference.propagate_columns, len(self.shards), blocks, self.graph, x, hops
            )
            return Rows(
                self.group.map(inference.join_columns, list(zip(*tiles, strict=True))), self.num_nodes
            )

    def _infer(self, state: GNNState, x: Rows) -> Rows:
        """Exact logits for every node. Each layer runs once over the graph, on all neighbours."""
        gnn = build_backbone(state.inputs, state.outputs, self.config.gnn)
        with self._stage("infer"):
            if isinstance(gnn, HopBackbone):
                return Rows(self.group.map(inference.gnn_from_hops, x.shards, state), self.num_nodes)
            for index in range(gnn.depth):
                outputs = self.group.map(inference.gnn_layer, self.shards, state, self.graph, x, index)
                x = Rows(outputs, self.num_nodes)
            return x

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
