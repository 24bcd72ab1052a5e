"""Experiment trackers, which send a run's curves and scores to TensorBoard and Weights & Biases."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lmgnn.artifacts.folder import TENSORBOARD
from lmgnn.config import Config
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, remove, wrap_io_errors, write_whole
from lmgnn.training.state import TrainerState

Point = tuple[str, int, dict[str, float]]  # a group of curves, a step or epoch, and each curve's value there


class Tracker(ABC):
    def __init__(self) -> None:
        self._sent: set[tuple[str, int]] = set()

    @abstractmethod
    def _send(self, points: list[Point]) -> None: ...

    def follow(self, phase: str, position: TrainerState) -> None:
        """Send a phase's new points, at each checkpoint. A resumed run sends its earlier points again."""
        if points := [point for point in _curves(phase, position) if point[:2] not in self._sent]:
            self._send(points)
            self._sent |= {point[:2] for point in points}

    def finish(self, metrics: dict[str, Any]) -> None:
        """Send the final scores of the run and of its baselines."""
        scores = {"result": metrics} | metrics["baselines"]
        self._send(
            [
                (name, 0, {split: each[split] for split in ("valid", "test") if each[split] is not None})
                for name, each in scores.items()
            ]
        )


class TensorBoard(Tracker):
    """A tracker that writes a new event file for each batch of points, since bucket objects cannot grow."""

    def __init__(self, folder: AnyPath) -> None:
        super().__init__()
        self.folder, self.files = folder, 0

    def _send(self, points: list[Point]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with wrap_io_errors("write to", self.folder), TemporaryDirectory() as aside:
            with SummaryWriter(aside) as writer:
                for group, place, values in points:
                    for name, value in values.items():
                        writer.add_scalar(f"{group}/{name}", value, place)
            if not self.files:
                remove(self.folder)  # the events of an earlier start
            (events,) = Path(aside).iterdir()
            write_whole(self.folder / f"events.out.tfevents.{self.files:06}", events.read_bytes())
        self.files += 1


class WeightsAndBiases(Tracker):
    def __init__(self, run: Any) -> None:
        super().__init__()
        self.run = run

    def _send(self, points: list[Point]) -> None:
        for group in {group for group, _, _ in points}:
            self.run.define_metric(f"{group}/step", hidden=True)
            self.run.define_metric(f"{group}/*", step_metric=f"{group}/step")
        for group, place, values in points:
            self.run.log({f"{group}/{name}": value for name, value in (values | {"step": place}).items()})


def check_trackers(config: Config) -> None:
    for name in config.trackers:
        if not find_spec(name):
            raise UserError(f"trackers={name} needs that package: pip install {name}")


@contextmanager
def trackers(config: Config) -> Iterator[list[Tracker]]:
    """Start the trackers that `config` names, and yield them."""
    check_trackers(config)
    started: list[Tracker] = []
    with ExitStack() as stack:
        if "tensorboard" in config.trackers:
            started.append(TensorBoard(config.output / TENSORBOARD))
        if "wandb" in config.trackers:
            started.append(WeightsAndBiases(stack.enter_context(_wandb_run(config))))
        yield started
    if "tensorboard" not in config.trackers:
        with wrap_io_errors("delete", config.output / TENSORBOARD):
            remove(config.output / TENSORBOARD)  # the curves of a run that this one has replaced


def _wandb_run(config: Config) -> Any:
    """Start a W&B run that gets the settings and the numbers, but not the console, which may quote data."""
    import wandb

    settings = wandb.Settings(console="off", disable_git=True, save_code=False, x_disable_meta=True)
    try:
        return wandb.init(name=str(config.output), config=config.model_dump(mode="json"), settings=settings)
    except wandb.Error as error:
        raise UserError(
            f"Weights & Biases cannot start: {error} WANDB_MODE=offline needs no login."
        ) from error


def _curves(phase: str, position: TrainerState) -> Iterator[Point]:
    for moment in position.trace:
        weights = {f"hop {hop} weight": weight for hop, weight in enumerate(moment.hop_weights or [])}
        yield phase, moment.step, {"loss": moment.loss} | weights
    for number, epoch in enumerate(position.history, 1):
        if epoch.valid is not None:
            yield phase, number, {"loss": epoch.loss, "valid": epoch.valid}
