"""What an unfinished run has done, so that it can go on. docs/failures.md describes the files."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass

from lmgnn.errors import UserError
from lmgnn.results.settings import Settings, differences
from lmgnn.storage.places import explained, remove
from lmgnn.storage.shelf import Item, Shelf
from lmgnn.training.progress import Epoch, Position, Progress

FORMAT = 1
IDENTITY = "run"
STEPS_KEPT = 2  # the one before stands in for a damaged one


@dataclass(frozen=True)
class Checkpoint(Shelf):
    """Beside the run's identity, every item is named `phase<number>-...`."""

    overwrite: bool = False
    confirm_lock: Callable[[], None] = lambda: None

    def save(self, name: str, item: Item) -> None:
        self.confirm_lock()
        super().save(name, item)

    def has_work(self) -> bool:
        return bool(set(self.names()) - {IDENTITY})

    def identity(self) -> Settings:
        item = self.load(IDENTITY) if IDENTITY in self.names() else None
        return item.facts if item else {}

    def expect(self, facts: Settings) -> None:
        """Note these facts about the run. Work that was done under others is never used."""
        earlier, facts = self.identity(), facts | {"format": FORMAT}
        changed = differences(earlier, facts)
        if changed and self.has_work() and not self.overwrite:
            key = changed[0]
            change = "has changed" if " " in key else f"was {earlier[key]} and is now {facts[key]}"
            raise UserError(
                f"{self.folder} holds an unfinished run, but its {key} {change}. Change that back to go on, "
                "choose another output, or set overwrite=true to start again."
            )
        if changed or not earlier:
            self._forget(after=-1)
        self.save(IDENTITY, Item({}, earlier | facts))

    def progress(self, phase: int) -> Progress | None:
        steps = self._steps(phase)
        if not steps or not (item := self.load(steps[-1])):
            return None
        history = [Epoch(**epoch) for epoch in item.facts["history"]]
        return Progress(Position(**item.facts | {"history": history}), item.arrays)

    def save_progress(self, phase: int, progress: Progress) -> None:
        """What was made from earlier weights of this phase goes first, in case a user deleted their file."""
        position = progress.position
        self._forget(after=phase - 1, spare=self._steps(phase))
        self.save(f"phase{phase}-step{position.step:010}", Item(progress.arrays, asdict(position)))
        for name in self._steps(phase)[: -1 if position.finished else -STEPS_KEPT]:
            self.discard(name)

    def seconds(self, phase: int, measured: float) -> float:
        """How long the phase took when it first finished, which is `measured` if that is now."""
        name = f"phase{phase}-seconds"
        if name in self.names() and (item := self.load(name)):
            return float(item.facts)
        self.save(name, Item({}, measured))
        return measured

    def clear(self) -> None:
        with explained("delete", self.folder):
            remove(self.folder)

    def _steps(self, phase: int) -> list[str]:
        return [name for name in self.names() if name.startswith(f"phase{phase}-step")]

    def _forget(self, after: int, spare: list[str] | None = None) -> None:
        self.confirm_lock()
        for name in self.names():
            if (
                (phase := re.match(r"phase(\d+)-", name))
                and int(phase[1]) > after
                and name not in (spare or [])
            ):
                self.discard(name)
