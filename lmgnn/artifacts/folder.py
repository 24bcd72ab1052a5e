"""Locking and writing of a run folder, so that no run is overwritten silently or left half written."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.errors import UserError
from lmgnn.io.disk import FileRef
from lmgnn.io.lock import lock
from lmgnn.io.paths import AnyPath, BucketPath, copy_file, names_in, remove, wrap_io_errors, write_whole
from lmgnn.io.records import Record
from lmgnn.io.tensor_store import KEPT

CHECKPOINT, TENSORBOARD, REPORT = "checkpoint.lmgnn", "tensorboard.lmgnn", "report.html"
PARTIAL = ".lmgnn-partial"  # a run that is being written
READY = ".lmgnn-ready"  # a complete run that is being moved into place; readers use it until then
LAST = "metrics.json"  # a folder that has it is complete
RUN_FILES = {"config.yaml", "predictions.parquet", "embeddings.parquet", "model", REPORT, LAST}
UPLOADS = 64  # at once, over all workers
SAVING = "saving"  # a record in the checkpoint: the run's files have begun to move into place


@dataclass(frozen=True)
class RunFolder:
    """An output folder that this process has locked, and its checkpoint."""

    output: AnyPath
    checkpoint: Checkpoint

    @contextmanager
    def writing(self, parts: Mapping[str, FileRef[Any]] | None = None) -> Iterator[Path]:
        """Yield a local folder. If the block succeeds, its contents replace the checkpoint and any old run.

        `parts` has further files by their paths in the run, which their workers link or upload.
        If a replacement is interrupted at any point, `run_files` finds a complete run: the old or the new.
        """
        with wrap_io_errors("write", self.output, KEPT), self._aside() as aside:
            yield aside
            _check_free(self.output, self.checkpoint)
            self.checkpoint.save(SAVING, Record({}))
            if isinstance(self.output, Path):
                _copy_parts(parts or {}, aside)
                _flush(aside)
                aside.rename(self.output / READY)
            else:
                _install(aside, self.output / READY if is_finished(self.output) else self.output, parts or {})
            _finish_replacing(self.output)
        self.checkpoint.clear()

    def add_report(self, page: str) -> None:
        self.checkpoint.confirm_lock()
        with wrap_io_errors("write", self.output / REPORT):
            write_whole(self.output / REPORT, page.encode(errors="replace"))

    @contextmanager
    def _aside(self) -> Iterator[Path]:
        if isinstance(self.output, BucketPath):
            with TemporaryDirectory(prefix="lmgnn-") as folder:
                yield Path(folder)
            return
        remove(partial := self.output / PARTIAL)  # from a run that was killed
        try:
            partial.mkdir()
            yield partial
        finally:
            remove(partial)


@contextmanager
def claim_folder(output: AnyPath, overwrite: bool) -> Iterator[RunFolder]:
    """Lock `output` and yield it. Raise `UserError` if it holds other files, or a run without `overwrite`."""
    output = output.absolute() if isinstance(output, Path) else output
    with lock(output) as confirm:
        checkpoint = Checkpoint(output / CHECKPOINT, overwrite, confirm)
        with wrap_io_errors("read", output):
            _finish_replacing(output)
            _check_free(output, checkpoint)
        try:
            yield RunFolder(output, checkpoint)
        finally:
            with suppress(UserError):
                confirm()
                if not checkpoint.has_work():
                    checkpoint.clear()


def run_files(output: AnyPath) -> AnyPath:
    """Return the folder that has the run's files: `output`, unless a save into it was cut short."""
    with wrap_io_errors("read", output):
        return output / READY if (output / READY / LAST).exists() else output


def is_finished(output: AnyPath) -> bool:
    with wrap_io_errors("read", output):
        files = run_files(output)
        return (files / LAST).exists() and (files / "model" / "model.json").exists()


def _finish_replacing(output: AnyPath) -> None:
    if run_files(output) != output:
        _install(output / READY, output, {})
        remove(output / READY / LAST)
    remove(output / READY)


def _install(source: AnyPath, target: AnyPath, parts: Mapping[str, FileRef[Any]]) -> None:
    """Replace the run in `target` by a copy of the one in `source`. The two runs' files are never mixed."""
    for name in (LAST, *RUN_FILES):
        remove(target / name)
    _copy_parts(parts, target)
    for name in sorted(names_in(source), key=lambda name: name == LAST):
        copy_file(source / name, target / name, may_link=True)


def _copy_parts(parts: Mapping[str, FileRef[Any]], folder: AnyPath) -> None:
    with ThreadPoolExecutor(UPLOADS) as pool:
        list(pool.map(lambda name: parts[name].copy_to(folder / name), parts))


def _flush(folder: Path) -> None:
    """Sync the files to disk, so that they are durable before the run that they replace is deleted."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _check_free(output: AnyPath, checkpoint: Checkpoint) -> None:
    others = {name for name in names_in(output) if not name.startswith(".")} - {TENSORBOARD}
    if is_finished(output):
        if not checkpoint.overwrite:
            raise UserError(f"{output} already holds a run. Choose another output, or set overwrite=true.")
    elif others and CHECKPOINT not in others:
        raise UserError(
            f"{output} is not a run but holds other files, such as {min(others)}. Choose another output."
        )
    elif others & RUN_FILES and SAVING not in checkpoint.names():
        raise UserError(
            f"{output / min(others & RUN_FILES)} is in the way of the unfinished run there. Move it."
        )
