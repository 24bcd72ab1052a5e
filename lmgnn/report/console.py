"""Console output: progress bars on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

from lmgnn.distributed.group import ProgressCallback
from lmgnn.distributed.usage import Usage
from lmgnn.io.paths import AnyPath

# The baselines' names, by their keys in metrics.json.
BASELINES = {
    "text": "text alone",
    "label_propagation": "label propagation",
    "frozen": "without tuning",
    "unblended": "without the blend",
}
LINE_INTERVAL = 10.0  # seconds


class ConsoleLog:
    """A run's console output, and the seconds that each stage has taken."""

    def __init__(self, console: Console | None = None) -> None:
        self.console = console or Console(markup=False, highlight=False, emoji=False)
        self.seconds: dict[str, float] = {}  # by stage
        self.usage: dict[str, Usage] = {}

    @classmethod
    def silent(cls) -> "ConsoleLog":
        return cls(Console(quiet=True, markup=False, force_terminal=False))

    def say(self, *lines: str) -> None:
        for line in lines:
            self.console.print(line, soft_wrap=True)

    @contextmanager
    def stage(self, name: str) -> Iterator[ProgressCallback]:
        """Time a stage, and yield a function that takes the fraction done and a note."""
        start, counted = time.perf_counter(), sum(self.seconds.values())
        with self._bar(name) if self.console.is_terminal else self._lines(name) as on_progress:
            yield on_progress
        nested = sum(self.seconds.values()) - counted
        elapsed = time.perf_counter() - start - nested
        self.seconds[name] = self.seconds.get(name, 0.0) + elapsed
        self.say(f"  {name}: {elapsed:.1f} s")

    def summary(self, metrics: dict[str, Any], output: AnyPath) -> None:
        numbers = (Column(name, justify="right") for name in ("seconds", f"valid {metrics['metric']}"))
        table = Table(
            "round", "phase", *numbers, "", box=box.SIMPLE_HEAD if self.console.is_terminal else None
        )
        for phase in metrics["phases"]:
            mark = "best" if metrics["best"].items() <= phase.items() else ""
            table.add_row(
                str(phase["round"]),
                ", ".join(filter(None, [phase["name"], phase["variant"]])),
                f"{phase['seconds']:.1f}",
                f"{phase['valid']:.4f}",
                mark,
            )
        self.console.print("", table, "", sep="\n")
        scores = {f"  {BASELINES[key]}": each for key, each in metrics["baselines"].items()}
        for name, each in ({metrics["metric"]: metrics} | scores).items():
            test = "no test score" if each["test"] is None else f"test {each['test']:.4f}"
            self.say(f"{name}: valid {each['valid']:.4f}, {test}")
        if metrics.get("in_distribution") is not None:
            self.say(f"  in the training distribution: {metrics['in_distribution']:.4f}")
        self.say(f"Saved in {output}")

    @contextmanager
    def _bar(self, name: str) -> Iterator[ProgressCallback]:
        note = TextColumn("{task.fields[note]}", markup=False)
        columns = TextColumn(f"  {name}"), BarColumn(24), TaskProgressColumn(), TimeRemainingColumn(), note
        with Progress(*columns, console=self.console, transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(name, total=None, note="")
            yield lambda fraction, note: bar.update(task, total=1.0, completed=fraction, note=note)

    @contextmanager
    def _lines(self, name: str) -> Iterator[ProgressCallback]:
        start, last, first = 0.0, time.perf_counter(), 0.0

        def watch(fraction: float, note: str) -> None:
            nonlocal start, last, first
            if not first:  # a resumed stage does not start from zero
                start, first = time.perf_counter(), fraction
            if first < fraction < 1 and time.perf_counter() - last >= LINE_INTERVAL:
                last = time.perf_counter()
                left = timedelta(seconds=round((last - start) * (1 - fraction) / (fraction - first)))
                self.say(f"  {name}: {fraction:.0%}, {left} left" + (note and f", {note}"))

        yield watch
