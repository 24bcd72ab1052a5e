"""The phases of a run. Each trains on the workers, resumes from the checkpoint, and ends with a score."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import torch

from lmgnn.artifacts.phase import Model, Phase, PhaseRecord, Weighting
from lmgnn.artifacts.trackers import Tracker
from lmgnn.config import direction
from lmgnn.distributed.group import Group
from lmgnn.inference import jobs
from lmgnn.io.sharded import ShardedArray
from lmgnn.pipeline.arrays import Arrays
from lmgnn.pipeline.blending import Blender
from lmgnn.pipeline.ingest import Source
from lmgnn.pipeline.storage import RunStorage
from lmgnn.pipeline.time_limit import TimeLimit
from lmgnn.pipeline.training import Training, has_small_gnn_batch, tunes_on_one_rank
from lmgnn.pipeline.visits import visits
from lmgnn.report.console import ConsoleLog
from lmgnn.training.encoder_objective import EncoderJob
from lmgnn.training.labels import Labels
from lmgnn.training.phases import train_gnn, tune_encoder
from lmgnn.training.state import TrainerState
from lmgnn.training.weights import Weights, under
from lmgnn.training.worker import GNNJob, GNNState


class Stages:
    """The driver's state for one group of workers, with a method for each kind of phase."""

    latest: Model  # of the last phase that trained

    def __init__(
        self,
        group: Group,
        source: Source,
        storage: RunStorage,
        display: ConsoleLog,
        trackers: Sequence[Tracker] = (),
        limit: TimeLimit | None = None,
    ) -> None:
        self.config, self.display, self.checkpoint = group.config, display, storage.checkpoint
        self.limit = limit or TimeLimit(display)
        self.arrays = Arrays(group, source, storage, display)
        self.gold, self.target, self.valid = (
            self.arrays.gold,
            self.arrays.gold.target,
            self.arrays.splits["valid"],
        )
        self.data, self.score = self.arrays.data, self.arrays.score
        self.group, self.task, self.trackers = self.arrays.group, self.arrays.task, trackers
        self.records: list[PhaseRecord] = []
        self.number = 1  # of the current phase
        self._tunes_on_one_rank = tunes_on_one_rank(self.arrays)
        if has_small_gnn_batch(self.arrays):
            size = self.config.gnn.batch_size
            display.say(f"gnn.batch_size={size} is too small for {group.size} GPUs. One will train the GNN.")
        self._phase_start = time.perf_counter()

    @cached_property
    def pretrained(self) -> Model:
        """Return the initial model: the pretrained encoder's embeddings and an untrained GNN."""
        return self.untrained(self.arrays)

    @cached_property
    def blender(self) -> Blender:
        return Blender(self.arrays, self.pretrained.vectors)

    def untrained(self, arrays: Arrays) -> Model:
        vectors = arrays.embedder.embed(arrays.group, 0, None)
        shape = self.task.shape(vectors.width)
        if encoder := arrays.embedder.encoder:
            shape = replace(shape, embedding_width=encoder.width, embedding_gain=encoder.gain)
        return Model(
            vectors, GNNState(shape), arrays.config, encoder_parameters=encoder.parameters if encoder else 0
        )

    def pseudo_labels(self, teacher: Phase, weight: float) -> Labels:
        """Return the training labels together with `teacher`'s predictions, as pseudo-labels of `weight`."""
        temperature = self.config.pseudo_labels.temperature
        return replace(self.gold, teacher=teacher.logits, temperature=temperature, pseudo_weight=weight)

    def gnn_phase(
        self, round: int, model: Model, labels: Labels, variant: str = "", key: int | None = None
    ) -> Phase:
        """Train the GNN on the model's fixed embeddings, and predict every example.

        Its randomness is that of the phase numbered `key`, by default its own.
        """
        arrays = self.arrays.using(gnn=model.config.gnn, seed=model.config.seed)
        features = self._gnn_inputs(arrays, model)
        reads_few = arrays.config.precomputes_hops and labels is self.gold and not self.config.scr.weight
        training = Training(
            self.number,
            stage="train GNN",
            curve=f"gnn {round} {variant}".strip(),
            train=train_gnn,
            objective=self.task.objective,
            make_job=lambda: GNNJob(
                key or self.number,
                model.gnn,
                arrays.inputs,
                arrays.for_training(features()) if reads_few else features(),
                labels,
                self.valid,
            ),
            on_one_rank=model.config.gnn.whole_graph or has_small_gnn_batch(arrays),
            deadline=self.limit.deadline,
        )
        weights, position = self._train(arrays, training)
        gnn = replace(model.gnn, weights=self.group.put(under("gnn", weights)))
        logits = arrays.logits(self.number, gnn, features)
        weighting = Weighting.of(under("debiaser", weights))
        trained = replace(model, gnn=gnn, predictor="gnn")
        return self.finish("gnn", round, trained, logits, position, weighting=weighting, variant=variant)

    def encoder_phase(self, round: int, model: Model, labels: Labels) -> Phase:
        """Tune the encoder, embed every node again, and predict with the objective's predictor.

        Under a time limit, it leaves enough time to embed and to train a GNN.
        """
        objective, arrays = self.task.encoder_objective, self.arrays
        if round > 1 and self.config.encoder.top_layers == "auto":
            arrays = arrays.using(encoder=arrays.config.encoder.model_copy(update={"top_layers": None}))
        states = arrays.embedder.frozen_states if arrays is self.arrays else lambda: None

        def job() -> EncoderJob:
            visited, hop_labels = labels, None
            if self.data.labels_nodes:
                visited, nodes = visits(arrays, labels, lambda: self.blender.text, self.number)
                hop_labels = arrays.hop_labels(labels, nodes) if objective.reads_hop_labels else None
            parts = model.encoder, model.head, model.gnn, arrays.inputs
            return EncoderJob(self.number, *parts, visited, hop_labels, states(), self.valid)

        training = Training(
            self.number,
            stage="tune encoder",
            curve=f"encoder {round}",
            train=tune_encoder,
            objective=objective,
            make_job=job,
            on_one_rank=self._tunes_on_one_rank,
            deadline=self.limit.deadline - self._seconds_needed(self.arrays),
        )
        weights, position = self._train(arrays, training)
        encoder, head = (self.group.put(under(part, weights)) for part in ("encoder", "head"))
        vectors = arrays.embedder.embed(arrays.group, self.number, encoder, states)
        tuned = replace(
            model,
            vectors=vectors,
            config=arrays.config,
            encoder=encoder,
            head=head,
            predictor=objective.predictor,
        )
        if objective.head_is_gnn:
            tuned = replace(tuned, gnn=replace(model.gnn, weights=head), head=None)

        if tuned.predictor == "gnn":
            logits = arrays.logits(self.number, tuned.gnn, self._gnn_inputs(arrays, tuned))
        elif tuned.predictor == "gnn_alone":
            logits = self.task.predict_without_edges(tuned.gnn, tuned.vectors)
        else:
            logits = arrays.map(jobs.linear_head, tuned.vectors, head)
        hop_logits = weights.get("head.hop_logits")
        hop_weights = None if hop_logits is None else torch.tensor(hop_logits).softmax(dim=0).tolist()
        return self.finish("encoder", round, tuned, logits, position, hop_weights=hop_weights)

    def finish(
        self, name: str, round: int, model: Model, logits: ShardedArray, position: TrainerState, **more: Any
    ) -> Phase:
        """Score the current phase, record it, and go on to the next."""
        valid = self.score(logits, "valid")
        assert valid is not None
        start, self._phase_start = self._phase_start, time.perf_counter()
        seconds = self.checkpoint.seconds(self.number, self._phase_start - start)
        self.latest = model if name in ("gnn", "encoder") and not more.get("variant") else self.latest
        self.records.append(
            record := PhaseRecord(name, round, seconds, valid, position.history, position.trace, **more)
        )
        self.number += 1
        title = f"{name} phase, {record.variant}" if record.variant else f"{name} phase"
        self.display.say(f"Round {round}, {title}: valid {self.config.metric} {valid:.4f}")
        return Phase(model, logits, record, self.number - 1)

    def merit(self, score: float | None) -> float:
        """Return `score` with a sign that makes higher better. None counts as 0."""
        return direction(self.config.metric) * (score or 0.0)

    def best_of(self, phases: Iterable[Phase]) -> Phase:
        return max(phases, key=lambda phase: self.merit(phase.record.valid))

    def may_start(self, work: str, embedded: Arrays | None = None, margin: float = 1.0) -> bool:
        """Return whether the time limit admits the next phase: a GNN, after embedding any `embedded` texts.

        A phase that the checkpoint has begun is always admitted, so that a resumed run loses no work.
        """
        return self.checkpoint.has_begun(self.number) or self.limit.admit(
            work, margin * self._seconds_needed(embedded)
        )

    def _seconds_needed(self, embedded: Arrays | None) -> float:
        """Estimate the time for any embedding, a GNN phase and a blend. It is 0 without a time limit."""
        if self.config.time_limit is None:
            return 0.0
        seconds, count = self.display.seconds, max(sum(record.name == "gnn" for record in self.records), 1)
        of_gnn = sum(seconds.get(name, 0.0) for name in ("hop features", "train GNN", "infer")) / count
        return of_gnn + seconds.get("blend", 0.0) + (embedded.embedder.seconds if embedded else 0.0)

    def _gnn_inputs(self, arrays: Arrays, model: Model) -> Callable[[], ShardedArray]:
        """Return a function that gives the GNN's input: the embeddings, or their hop features.

        Hop features are computed at the first call, which a phase that is already saved never makes.
        """
        if arrays.config.precomputes_hops:
            return cache(lambda: arrays.hop_features(model.vectors, model.vectors is self.pretrained.vectors))
        return lambda: model.vectors

    def _train(self, arrays: Arrays, training: Training) -> tuple[Weights, TrainerState]:
        weights, position, earlier = training.run(arrays, self.trackers)
        if position.timed_out:
            self.limit.note_cut(f"has ended this phase at step {position.step:,}")
        self._phase_start -= earlier
        return weights, position
