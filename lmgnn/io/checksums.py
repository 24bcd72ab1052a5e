"""A folder's checksums, in the form that `sha256sum --check` reads."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from lmgnn.errors import UserError

CHECKSUMS = "SHA256SUMS"


def write_checksums(folder: Path, elsewhere: Mapping[str, str] | None = None) -> None:
    """List the files in `folder`, and those that will join them, whose checksums `elsewhere` has by name."""
    sums = {file.relative_to(folder).as_posix(): sha256(file) for file in folder.rglob("*") if file.is_file()}
    lines = [f"{checksum}  {name}\n" for name, checksum in sorted({**sums, **(elsewhere or {})}.items())]
    (folder / CHECKSUMS).write_text("".join(lines))


def verify_checksums(folder: Path) -> set[str]:
    """Raise if a file listed in SHA256SUMS is missing or has changed, and return the listed names."""
    listed = [line.partition("  ") for line in (folder / CHECKSUMS).read_text().splitlines()]
    for expected, _, name in listed:
        if not (folder / name).is_file() or sha256(folder / name) != expected:
            raise UserError(
                f"{folder / name} is missing or damaged: it does not match {CHECKSUMS}. Copy the run again."
            )
    return {name for _, _, name in listed}


def sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
