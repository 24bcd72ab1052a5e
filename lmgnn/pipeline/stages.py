"""The phases of a run. Each trains on the workers, resumes from the checkpoint, and ends with a score."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property

import torch

from lmgnn.artifacts.phase import Model, Phase, PhaseRecord, Weighting
from lmgnn.artifacts.trackers import Tracker
from lmgnn.config import direction
from lmgnn.data.dataset import Dataset, Examples
from lmgnn.data.targets import target_type_of
from lmgnn.distributed.group import Group
from lmgnn.errors import RoomToGrow
from lmgnn.inference import jobs
from lmgnn.io.sharded import Ref, ShardedArray
from lmgnn.pipeline.arrays import Arrays, RunStorage
from lmgnn.pipeline.blending import Baseline, Blender
from lmgnn.report.console import ConsoleLog
from lmgnn.training.encoder_objective import EncoderJob
from lmgnn.training.labels import Labels
from lmgnn.training.objective import Objective
from lmgnn.training.phases import advance, begin, hand_over, take_notes, train_gnn, tune_encoder
from lmgnn.training.speedup import MIN_GNN_BATCH, estimate_step
from lmgnn.training.state import TrainerSnapshot, TrainerState
from lmgnn.training.weights import Weights, under
from lmgnn.training.worker import GNNJob, GNNState


class Stages:
    """The driver's state for one group of workers, with a method for each kind of phase."""

    latest: Model  # of the last phase that trained

    def __init__(
        self,
        group: Group,
        data: Dataset,
        storage: RunStorage,
        display: ConsoleLog,
        trackers: Sequence[Tracker] = (),
    ) -> None:
        self.group, self.config, self.display = group, group.config, display
        self.checkpoint = storage.checkpoint
        self.target, visible = target_type_of(data), None if data.visible is None else group.put(data.visible)
        self.gold = Labels(self.target, group.put(data.train), visible=visible)
        self.valid = group.put(data.valid)
        self.arrays = Arrays(group, data, self.gold, storage, display)
        self.task, self.inputs, self.trackers = self.arrays.task, self.arrays.inputs, trackers
        self.records: list[PhaseRecord] = []
        self._tunes_on_one_rank, self._trains_gnn_on_one_rank = False, self.config.gnn.whole_graph
        if group.size > 1:
            self._check_batches()
        self._phase_start = time.perf_counter()

    @property
    def number(self) -> int:
        """Return the number of the current phase, counted from 1."""
        return len(self.records) + 1

    @cached_property
    def _first_vectors(self) -> ShardedArray:
        return self.arrays.embed(0, None)

    def pretrained(self) -> Model:
        """Return the initial model: the pretrained encoder's embeddings and an untrained GNN."""
        shape = self.task.shape(self._first_vectors.width)
        if encoder := self.arrays.encoder:
            shape = replace(shape, embedding_width=encoder.width, embedding_gain=encoder.gain)
        return Model(self._first_vectors, GNNState(shape))

    def pseudo_labels(self, teacher: Phase, weight: float) -> Labels:
        """Return the training labels together with `teacher`'s predictions, as pseudo-labels of `weight`."""
        temperature = self.config.pseudo_labels.temperature
        return replace(self.gold, teacher=teacher.logits, temperature=temperature, pseudo_weight=weight)

    def gnn_phase(self, round: int, model: Model, labels: Labels) -> Phase:
        """Train the GNN on the model's fixed embeddings, and predict every example."""
        features = self._gnn_inputs(model)
        weights, position = self._train(
            "train GNN",
            f"gnn {round}",
            train_gnn,
            self._trains_gnn_on_one_rank,
            self.task.objective,
            lambda: GNNJob(self.number, model.gnn, self.inputs, features(), labels, self.valid),
        )
        gnn = replace(model.gnn, weights=self.group.put(under("gnn", weights)))
        logits = self.arrays.logits(self.number, gnn, features)
        return self._finish(
            "gnn",
            round,
            replace(model, gnn=gnn, predictor="gnn"),
            logits,
            position,
            weighting=Weighting.of(under("debiaser", weights)),
        )

    def encoder_phase(self, round: int, model: Model, labels: Labels) -> Phase:
        """Tune the encoder, embed every node again, and predict with the objective's predictor."""
        objective = self.task.encoder_objective

        def job() -> EncoderJob:
            hop_labels = self.arrays.hop_labels(labels) if objective.reads_hop_labels else None
            return EncoderJob(
                self.number, model.encoder, model.head, model.gnn, self.inputs, labels, hop_labels
            )

        weights, position = self._train(
            "tune encoder", f"encoder {round}", tune_encoder, self._tunes_on_one_rank, objective, job
        )
        encoder, head = (self.group.put(under(part, weights)) for part in ("encoder", "head"))
        tuned = Model(self.arrays.embed(self.number, encoder), model.gnn, encoder, head, objective.predictor)
        if objective.head_is_gnn:
            tuned = replace(tuned, gnn=replace(model.gnn, weights=head), head=None)

        if tuned.predictor == "gnn":
            logits = self.arrays.logits(self.number, tuned.gnn, self._gnn_inputs(tuned))
        elif tuned.predictor == "gnn_alone":
            logits = self.task.predict_without_edges(tuned.gnn, tuned.vectors)
        else:
            logits = self.arrays.rows(self.group.map(jobs.linear_head, tuned.vectors.shards, head))
        hop_logits = weights.get("head.hop_logits")
        hop_weights = None if hop_logits is None else torch.tensor(hop_logits).softmax(dim=0).tolist()
        return self._finish("encoder", round, tuned, logits, position, hop_weights)

    def blend_phase(self, blender: Blender, phase: Phase) -> Phase:
        """Blend `phase` with the baselines.

        If the encoder was tuned and the blend scores below the text baseline, blend the linear model on the
        pretrained embeddings instead.
        """
        with self.arrays.stage("blend"):
            model, logits = blender.blend(phase.model, phase.logits)
            behind = self.merit(self.score(logits, self.valid.get())) < self.merit(blender.text.valid)
            if behind and model.encoder is not None:  # tuning has spoiled the embeddings
                model, logits = blender.blend(*blender.untuned(model.gnn.shape))
        return self._finish("blend", phase.record.round, model, logits, TrainerState())

    def score(self, logits: ShardedArray | Baseline, part: Examples) -> float | None:
        return self.target.score(self.config.metric, logits.take(part.rows), part.labels)

    def merit(self, score: float | None) -> float:
        """Return `score` with a sign that makes higher better. None counts as 0."""
        return direction(self.config.metric) * (score or 0.0)

    def _check_batches(self) -> None:
        """Say if a batch is too small for the workers. Where GPUs would then be slower, let one train alone.

        On CPUs no measurement decides, since the same workers are to give the same result there.
        """
        config, on_gpus = self.config, bool(self.config.gpus_per_worker)
        if self.inputs.tokens is not None and config.method_spec.tunes_encoder:
            times = self.group.run_on_all(estimate_step, self.inputs.tokens).get()
            self._tunes_on_one_rank = on_gpus and times.together > times.alone
            self.display.say(*times.notes(config, self._tunes_on_one_rank))
        is_small = config.gnn.batch_size < MIN_GNN_BATCH * self.group.size
        if on_gpus and is_small and not (config.gnn.whole_graph or config.precomputes_hops):
            self._trains_gnn_on_one_rank = True
            self.display.say(
                f"gnn.batch_size={config.gnn.batch_size} is too small for {self.group.size} GPUs. "
                "One will train the GNN."
            )

    def _gnn_inputs(self, model: Model) -> Callable[[], ShardedArray]:
        """Return a function that gives the GNN's input: the embeddings, or their hop features.

        Hop features are computed at the first call, which a phase that is already saved never makes.
        """
        if self.config.precomputes_hops:
            return cache(lambda: self.arrays.hop_features(model.vectors, pretrained=model.encoder is None))
        return lambda: model.vectors

    def _train(
        self,
        stage: str,
        curve: str,
        train: Callable[..., Iterator[TrainerSnapshot]],
        on_one_rank: bool,
        objective: type[Objective],
        make_job: Callable[[], object],
    ) -> tuple[Weights, TrainerState]:
        """Run or resume the current phase's training loop. Return its weights and its final trainer state.

        Whenever a checkpoint is due, the workers hand over their state and go on, while the driver saves it.
        """
        state: Ref[TrainerSnapshot] | None = None
        if progress := self.checkpoint.progress(self.number):
            self._phase_start -= progress.position.seconds
            if progress.position.finished:
                self._track(curve, progress.position)
                return progress.arrays, progress.position
            self.display.say(f"Going on from step {progress.position.step:,} of phase {self.number}.")
            state = self.group.put(progress)

        group, job, saving = self.group, make_job(), None
        with self.arrays.stage(stage), ThreadPoolExecutor(1, "lmgnn-checkpoint") as saver:
            group.run_on_all(begin, train, on_one_rank, objective, job, state)
            del state, progress
            while True:
                position = group.run_on_all(advance).get()
                assert position is not None  # rank 0 always trains
                notes = group.map_by_rank(take_notes, range(group.size))
                self.display.say(*dict.fromkeys(note for each in notes for note in each.get()))
                if saving is not None:
                    saving.result()
                snapshot = group.run_on_all(hand_over)
                saving = saver.submit(self._save, snapshot)
                self._track(curve, position)
                if (may_grow := group.could_grow()) or position.finished:
                    saving.result()
                    if may_grow:
                        raise RoomToGrow
                    return _present(snapshot).arrays, position
                del snapshot

    def _save(self, snapshot: Ref[TrainerSnapshot | None]) -> None:
        self.checkpoint.save_progress(self.number, _present(snapshot))

    def _track(self, curve: str, position: TrainerState) -> None:
        for tracker in self.trackers:
            tracker.follow(curve, position)

    def _finish(
        self,
        name: str,
        round: int,
        model: Model,
        logits: ShardedArray,
        position: TrainerState,
        hop_weights: list[float] | None = None,
        weighting: Weighting | None = None,
    ) -> Phase:
        valid = self.score(logits, self.valid.get())
        assert valid is not None
        start, self._phase_start = self._phase_start, time.perf_counter()
        seconds = self.checkpoint.seconds(self.number, self._phase_start - start)
        self.latest = model if name != "blend" else self.latest
        self.records.append(
            PhaseRecord(name, round, seconds, valid, position.history, position.trace, hop_weights, weighting)
        )
        self.display.say(f"Round {round}, {name} phase: valid {self.config.metric} {valid:.4f}")
        return Phase(model, logits, self.records[-1])


def _present(snapshot: Ref[TrainerSnapshot | None]) -> TrainerSnapshot:
    found = snapshot.get()
    assert found is not None
    return found
