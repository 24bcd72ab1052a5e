"""The checkpoint from which an unfinished run resumes. docs/failures.md describes its files."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lmgnn.config.identity import differences, upgraded
from lmgnn.config.recipes import Settings
from lmgnn.errors import UserError
from lmgnn.io.disk import FileRef
from lmgnn.io.paths import AnyPath, names_in, remove, wrap_io_errors
from lmgnn.io.records import Record
from lmgnn.io.tensor_store import TensorStore
from lmgnn.training.state import Epoch, LogEntry, TrainerSnapshot, TrainerState

IDENTITY = ("run", "run-copy")  # saved twice, since the checkpoint is useless without it
STORE = "graph"  # begins the name of a graph store's folder
STEPS_KEPT = 2  # the previous step is the fallback if the latest is damaged


@dataclass(frozen=True)
class Checkpoint(TensorStore):
    """A store of a run's identity and its work so far. Each record of work is named `phase<number>-...`."""

    overwrite: bool = False
    confirm_lock: Callable[[], None] = lambda: None

    def save(self, name: str, item: Record | FileRef[Any]) -> None:
        self.confirm_lock()
        super().save(name, item)

    def has_work(self) -> bool:
        return bool(set(self.names()) - set(IDENTITY))

    def identity(self) -> Settings:
        """Return the settings and digests that identify the run, or {} if neither copy can be read."""
        for name in IDENTITY:
            with suppress(UserError):
                if item := self.load(name):
                    return upgraded(item.facts)
        return {}

    def expect(self, facts: Settings) -> None:
        """Add `facts` to the run's identity.

        Work that was saved under different facts is never used: it is deleted with `overwrite`, and otherwise
        raises `UserError`.
        """
        earlier = self.identity()
        changed = differences(earlier, facts)
        if changed or not earlier:
            if self.has_work() and not self.overwrite:
                raise UserError(
                    f"{self.folder} holds an unfinished run, but {_change(changed, earlier, facts)}. "
                    "Choose another output, or set overwrite=true to start again."
                )
            self._forget(after=-1)
        if earlier | facts != earlier:
            for name in IDENTITY:
                self.save(name, Record({}, earlier | facts))

    def has_begun(self, phase: int) -> bool:
        return bool(self._steps(phase))

    def progress(self, phase: int) -> TrainerSnapshot | None:
        """Return the latest trainer snapshot of `phase`, or None."""
        steps = self._steps(phase)
        if not steps or not (item := self.load(steps[-1])):
            return None
        history = [Epoch(**epoch) for epoch in item.facts["history"]]
        trace = [LogEntry(**moment) for moment in item.facts.get("trace", [])]
        return TrainerSnapshot(TrainerState(**item.facts | {"history": history, "trace": trace}), item.arrays)

    def save_progress(self, phase: int, position: TrainerState, record: Record | FileRef[Any]) -> None:
        """Save the `record` of a trainer snapshot of `phase` at `position`, and delete the old ones.

        Results of this phase's earlier weights, and all later phases, are deleted first. They can exist if a
        user deleted the file of those weights.
        """
        self._forget(after=phase - 1, spare=self._steps(phase))
        self.save(f"phase{phase}-step{position.step:010}", record)
        for name in self._steps(phase)[: -1 if position.finished else -STEPS_KEPT]:
            self.discard(name)

    def seconds(self, phase: int, measured: float) -> float:
        """Return the phase's duration when it first finished. If that is now, save and return `measured`."""
        name = f"phase{phase}-seconds"
        if item := self.find(name):
            return float(item.facts)
        self.save(name, Record({}, measured))
        return measured

    def keep_only_store(self, folder: AnyPath | None) -> None:
        """Delete the graph stores of earlier forms of the input."""
        with wrap_io_errors("delete from", self.folder):
            for name in names_in(self.folder):
                if name.startswith(f"{STORE}-") and self.folder / name != folder:
                    remove(self.folder / name)

    def clear(self) -> None:
        with wrap_io_errors("delete", self.folder):
            remove(self.folder)

    def _steps(self, phase: int) -> list[str]:
        return [name for name in self.names() if name.startswith(f"phase{phase}-step")]

    def _forget(self, after: int, spare: list[str] | None = None) -> None:
        """Delete the records of all phases numbered above `after`, except those named in `spare`."""
        self.confirm_lock()
        for name in self.names():
            if (
                (phase := re.match(r"phase(\d+)-", name))
                and int(phase[1]) > after
                and name not in (spare or [])
            ):
                self.discard(name)


def _change(keys: list[str], earlier: Settings, now: Settings) -> str:
    if not keys:
        return "the record of its settings is damaged"
    if keys[0].startswith("digests."):
        return f"the content of its {keys[0].removeprefix('digests.')} has changed"
    return f"its {keys[0]} was {earlier[keys[0]]} and is now {now[keys[0]]}"
