"""Claiming a run folder, so that no run is overwritten silently and none is left half written."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from lmgnn.errors import UserError
from lmgnn.results.checkpoint import Checkpoint
from lmgnn.storage.lock import lock
from lmgnn.storage.places import BucketPath, Place, copy_file, explained, names_in, remove
from lmgnn.storage.shelf import KEPT, Item

CHECKPOINT, PARTIAL, TENSORBOARD = "checkpoint.lmgnn", ".lmgnn-partial", "tensorboard.lmgnn"
LAST = "metrics.json"  # a folder that has it is complete
RUN_FILES = {"config.yaml", "predictions.parquet", "embeddings.parquet", "model", "report.html", LAST}
SAVING = "saving"  # in the checkpoint, once the run's files have begun to move in


@dataclass(frozen=True)
class RunFolder:
    output: Place
    checkpoint: Checkpoint

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local folder. If the block succeeds, its contents replace the checkpoint."""
        with explained("write", self.output, KEPT), self._aside() as aside:
            yield aside
            _check_free(self.output, self.checkpoint)
            self.checkpoint.save(SAVING, Item({}))
            for name in (LAST, "report.html"):  # the new run may have no report to replace the old one
                remove(self.output / name)
            for path in sorted(aside.iterdir(), key=lambda path: path.name == LAST):
                remove(target := self.output / path.name)
                path.rename(target) if isinstance(target, Path) else copy_file(path, target)
        self.checkpoint.clear()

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
def claim_folder(output: Place, overwrite: bool) -> Iterator[RunFolder]:
    output = output.absolute() if isinstance(output, Path) else output
    with lock(output) as confirm:
        checkpoint = Checkpoint(output / CHECKPOINT, overwrite, confirm)
        with explained("read", output):
            _check_free(output, checkpoint)
        try:
            yield RunFolder(output, checkpoint)
        finally:
            with suppress(UserError):
                confirm()
                if not checkpoint.has_work():
                    checkpoint.clear()


def is_finished(output: Place) -> bool:
    with explained("read", output):
        return (output / LAST).exists() and (output / "model" / "model.json").exists()


def _check_free(output: Place, checkpoint: Checkpoint) -> None:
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
