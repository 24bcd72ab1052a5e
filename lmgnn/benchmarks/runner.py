"""One runner of a benchmark, in a process of its own: `python runner.py SCRIPT FUNCTION FOLDER`.

The interpreter may be a peer's, without lmgnn. FUNCTION takes the inputs in FOLDER and yields a triple for
each way to set the runner up: a label, the work, and a function that turns the work's result into named
arrays. The fastest set-up is kept. It then runs once for each line on stdin, and replies in a line of JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

SetUps = Iterator[tuple[str, Callable[[], Any], Callable[[Any], dict[str, Any]]]]
LONG = 3.0  # seconds; in work this long, the costs of a first run are noise


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def peak_megabytes(work: Callable[[], Any]) -> float | None:
    """Return how far `work` raises the resident memory, or None off Linux, where the peak cannot be reset."""
    if sys.platform != "linux":
        return None

    def peak() -> int:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    import ctypes

    ctypes.CDLL(None).malloc_trim(0)  # or what an earlier run freed would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    work()
    return (peak() - before) * 1024 / 1e6


def fastest(set_ups: SetUps) -> tuple[str, Callable[[], Any], dict[str, Any]]:
    """Time each set-up, and return the label, the work and the outputs of the fastest."""
    trials: list[Any] = []
    for label, work, read in set_ups:
        seconds, result = timed(work)
        outputs = read(result)
        del result
        if seconds < LONG:
            seconds = min(timed(work)[0] for _ in range(2))
        trials = [min([*trials, (seconds, label, work, outputs)], key=lambda trial: trial[0])]
    return trials[0][1:]


def main(script: str, function: str, folder: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # keeps what libraries print out of the replies
    try:
        import numpy as np

        arrays = {path.stem: np.load(path) for path in Path(folder).glob("*.npy")}
        inputs = SimpleNamespace(**json.loads(Path(folder, "inputs.json").read_text()), **arrays)
        sys.path.append(str(Path(script).parent))
        label, work, outputs = fastest(getattr(import_module(Path(script).stem), function)(inputs))
    except ImportError as error:
        print(json.dumps({"missing": str(error).strip().splitlines()[0]}), file=replies)
        return
    np.savez(Path(folder, f"outputs-{os.getpid()}.npz"), **outputs)
    print(json.dumps({"label": label, "outputs": f"outputs-{os.getpid()}.npz"}), file=replies)
    for request in sys.stdin:
        print(json.dumps(peak_megabytes(work) if request == "memory\n" else timed(work)[0]), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
