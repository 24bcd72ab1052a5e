"""Claiming a run folder, so that no run is overwritten silently and none is left half written."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lmgnn.errors import UserError

PARTIAL, LOCK = ".partial", ".lock"
LAST = "metrics.json"  # a folder that has it is complete


@contextmanager
def claim_folder(output: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to write into. Its contents move into `output` only if the block succeeds."""
    output = output.expanduser().absolute()
    created = [folder for folder in (output, *output.parents) if not folder.exists()]
    lock = FileLock(output / LOCK, blocking=False)
    try:
        output.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"Another run is writing to {output}. Choose another output.") from None
    except OSError as error:
        raise UserError(f"Cannot write to {output}: {error.strerror}.") from error

    partial = output / PARTIAL
    try:
        _check_free(output, overwrite)
        shutil.rmtree(partial, ignore_errors=True)  # from a run that was killed
        partial.mkdir()
        yield partial
        _publish(partial, output)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        (output / LOCK).unlink(missing_ok=True)
        lock.release()
        for folder in created:
            with suppress(OSError):
                folder.rmdir()  # only if it is empty


def _check_free(output: Path, overwrite: bool) -> None:
    if (output / LAST).exists() and (output / "model" / "model.json").exists():
        if not overwrite:
            raise UserError(f"{output} already holds a run. Choose another output, or set overwrite=true.")
    elif others := sorted(path.name for path in output.iterdir() if not path.name.startswith(".")):
        raise UserError(
            f"{output} is not a run but holds other files, such as {others[0]}. Choose another output."
        )


def _publish(partial: Path, output: Path) -> None:
    new = sorted(partial.iterdir(), key=lambda path: path.name == LAST)
    (replaced := partial / "replaced").mkdir()
    for path in reversed(new):
        if (output / path.name).exists():
            (output / path.name).rename(replaced / path.name)
    for path in new:
        path.rename(output / path.name)
