"""The harness that times lmgnn against its peers.

All runners get the same inputs and threads, are warmed up and are timed in turns. Their outputs must agree.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from subprocess import PIPE
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import numpy as np
import torch

from lmgnn.errors import UserError

HERE = Path(__file__).parent
OURS = "lmgnn"


@dataclass(frozen=True)
class Benchmark:
    """One piece of work, and the runners that are timed on it."""

    title: str
    inputs: dict[str, Any]  # arrays, and what JSON can hold
    functions: Mapping[str, str]  # each runner's, as `script:function`; ours comes first
    tolerances: Mapping[str, float]  # of each output: its distance from ours, relative to ours
    repeats: int = 5  # with 0, the time is that of the whole process
    flops: float = 0  # the least arithmetic in matrix products that the work needs
    traffic: float = 0  # the least bytes that it must read and write
    weighs_memory: bool = False
    share: float = 1  # of the whole work, where this is a sample


@dataclass
class Result:
    set_up: str
    times: list[float] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    megabytes: float | None = None

    @property
    def seconds(self) -> float:
        return median(self.times)


@dataclass(frozen=True)
class Outcome:
    results: dict[str, Result]
    missing: dict[str, str]  # the reason, for each peer that no interpreter has


@dataclass(frozen=True)
class _Process:
    name: str
    child: "subprocess.Popen[str]"
    log: IO[str]

    def ask(self, request: str = "") -> Any:
        assert self.child.stdin and self.child.stdout
        if request:
            print(request, file=self.child.stdin, flush=True)
        if reply := self.child.stdout.readline():
            return json.loads(reply)
        self.log.seek(0)
        last_words = self.log.read()[-3000:]
        raise UserError(f"{self.name} ended with exit code {self.child.wait()}:\n{last_words}")


def everyone(function: str, *peers: str) -> dict[str, str]:
    """Return `Benchmark.functions` for a function that has the same name in our script and each peer's."""
    return {OURS: f"ours:{function}"} | {peer: f"with_{peer.replace('-', '_')}:{function}" for peer in peers}


def is_peer(key: str) -> bool:
    return not key.startswith(OURS)


def run_benchmark(benchmark: Benchmark, pythons: Sequence[str], say: Callable[[str], None]) -> Outcome:
    """Time every runner of `benchmark`, after checking that its outputs agree with ours.

    Each peer runs under this interpreter and under each of `pythons` that has it. Its fastest result counts.
    """
    entrants: list[tuple[str, _Process, Result]] = []
    reference: dict[str, Any] = {}
    missing: dict[str, set[str]] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="lmgnn-bench-")))
        _write(benchmark.inputs, folder)
        for key, function in benchmark.functions.items():
            for python in dict.fromkeys([sys.executable, *(pythons if is_peer(key) else [])]):
                start = time.perf_counter()
                process = stack.enter_context(_started(key, python, function, folder))
                if "missing" in (hello := process.ask()):
                    missing.setdefault(key, set()).add(hello["missing"])
                    continue
                times = [] if benchmark.repeats else [time.perf_counter() - start]
                say(f"  set up {key}: {hello['label']}")
                outputs = dict(np.load(folder / hello["outputs"]))
                reference = reference or outputs
                errors = _compare(key, outputs, reference, benchmark.tolerances)
                entrants.append((key, process, Result(hello["label"], times, outputs, errors)))

        for _ in range(benchmark.repeats):  # in turns, so that a slow spell of the machine hits all alike
            for _, process, result in entrants:
                result.times.append(process.ask("time"))
        for _, process, result in entrants if benchmark.weighs_memory else []:
            result.megabytes = process.ask("memory")

    results: dict[str, Result] = {}
    for key, _, result in entrants:
        results[key] = min(results.get(key, result), result, key=lambda each: each.seconds)
    return Outcome(results, {key: "; ".join(sorted(missing[key])) for key in missing if key not in results})


def _write(inputs: dict[str, Any], folder: Path) -> None:
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    (folder / "inputs.json").write_text(json.dumps({name: inputs[name] for name in inputs.keys() - arrays}))


@contextmanager
def _started(key: str, python: str, function: str, folder: Path) -> Iterator[_Process]:
    name, function = function.split(":")
    script = (HERE / "peers" if is_peer(key) else HERE) / f"{name}.py"
    threads = str(torch.get_num_threads())
    settings = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"], threads)
    settings |= {"DGLBACKEND": "pytorch", "ORT_DISABLE_TELEMETRY": "1", "PYTHONSAFEPATH": "1"}
    command = [python, str(HERE / "runner.py"), str(script), function, str(folder)]
    with (
        TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command, stdin=PIPE, stdout=PIPE, stderr=log, text=True, env=os.environ | settings
        ) as child,
    ):
        try:
            yield _Process(f"{key}, under {python},", child, log)
        finally:
            child.terminate()


def _compare(
    key: str, outputs: dict[str, Any], ours: dict[str, Any], tolerances: Mapping[str, float]
) -> dict[str, float]:
    errors = {}
    for name, tolerance in tolerances.items():
        theirs, expected = outputs[name].astype(np.float32), ours[name].astype(np.float32)
        errors[name] = float(np.linalg.norm(theirs - expected) / np.linalg.norm(expected))
        if not errors[name] <= tolerance:
            raise UserError(
                f"{key} and {OURS} disagree on {name} by {errors[name]:.2g}, past {tolerance:g}. "
                "Their times would not be of the same work."
            )
    return errors
