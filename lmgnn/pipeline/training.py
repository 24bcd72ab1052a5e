"""The driver's side of a training loop: it starts the workers, and saves their checkpoints."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from lmgnn.artifacts.trackers import Tracker
from lmgnn.distributed.group import saveable
from lmgnn.errors import RoomToGrow
from lmgnn.io.sharded import Ref
from lmgnn.pipeline.arrays import Arrays
from lmgnn.training.objective import Objective
from lmgnn.training.phases import advance, begin, hand_over, take_notes
from lmgnn.training.speedup import MIN_GNN_BATCH, estimate_step
from lmgnn.training.state import TrainerSnapshot, TrainerState
from lmgnn.training.weights import Weights


@dataclass(frozen=True)
class Training:
    """The training loop of one phase."""

    number: int  # of the phase
    stage: str  # its name in the log
    curve: str  # its name for the trackers
    train: Callable[..., Iterator[TrainerSnapshot]]
    objective: type[Objective]
    make_job: Callable[[], object]
    on_one_rank: bool
    deadline: float  # by `time.monotonic`

    def run(self, arrays: Arrays, trackers: Sequence[Tracker]) -> tuple[Weights, TrainerState, float]:
        """Run or resume the loop. Return its weights, its last state, and the seconds of earlier attempts.

        Whenever a checkpoint is due, the workers hand over their state, and go on while it is saved.
        """
        group, checkpoint, display = arrays.group, arrays.checkpoint, arrays.display
        state: Ref[TrainerSnapshot] | None = None
        earlier = 0.0
        if progress := checkpoint.progress(self.number):
            earlier = progress.position.seconds
            if progress.position.finished:
                self._track(trackers, progress.position)
                return progress.arrays, progress.position, earlier
            display.say(f"Going on from step {progress.position.step:,} of phase {self.number}.")
            state = group.put(progress)

        def save(position: TrainerState, snapshot: Ref[Any]) -> None:
            checkpoint.save_progress(self.number, position, saveable(snapshot))

        job, saving = self.make_job(), None
        with arrays.stage(self.stage), ThreadPoolExecutor(1, "lmgnn-checkpoint") as saver:
            seconds = self.deadline - time.monotonic()
            group.run_on_all(begin, self.train, self.on_one_rank, seconds, self.objective, job, state)
            del state, progress
            while True:
                position = group.run_on_all(advance).get()
                assert position is not None  # rank 0 always trains
                notes = group.map_by_rank(take_notes, range(group.size))
                display.say(*dict.fromkeys(note for each in notes for note in each.get()))
                if saving is not None:
                    saving.result()
                snapshot: Ref[Any] = group.map_by_rank(hand_over, range(group.size))[0]
                saving = saver.submit(save, position, snapshot)
                self._track(trackers, position)
                if (may_grow := group.could_grow()) or position.finished:
                    saving.result()
                    if may_grow:
                        raise RoomToGrow
                    return snapshot.get().arrays, position, earlier
                del snapshot

    def _track(self, trackers: Sequence[Tracker], position: TrainerState) -> None:
        for tracker in trackers:
            tracker.follow(self.curve, position)


def tunes_on_one_rank(arrays: Arrays) -> bool:
    """Say if the encoder's batch is too small for the workers, and return whether one GPU would be faster.

    On CPUs no measurement decides, since the same workers are to give the same result there.
    """
    config, tokens = arrays.config, arrays.inputs.tokens
    if arrays.group.size == 1 or tokens is None or not config.method_spec.tunes_encoder:
        return False
    times = arrays.group.run_on_all(estimate_step, tokens).get()
    is_alone = bool(config.gpus_per_worker) and times.together > times.alone
    arrays.display.say(*times.notes(config, is_alone))
    return is_alone


def has_small_gnn_batch(arrays: Arrays) -> bool:
    """Return whether several GPUs would each get too few examples of a GNN's batch."""
    config, size = arrays.config, arrays.group.size
    is_divided = size > 1 and not (config.gnn.whole_graph or config.precomputes_hops)
    return bool(config.gpus_per_worker) and is_divided and config.gnn.batch_size < MIN_GNN_BATCH * size
