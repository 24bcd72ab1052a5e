"""Resumable downloads. A file gets its final name only once it is complete and checked."""

import gzip
import time
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from lmgnn.errors import UserError
from lmgnn.io.checksums import sha256
from lmgnn.io.hashes import SHA256
from lmgnn.io.paths import copy_file, to_path

ATTEMPTS = 4
PAUSE = 2.0  # seconds, times the number of attempts so far
TIMEOUT = 60
CHUNK = 1 << 20
BROKEN_ARCHIVE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


@dataclass(frozen=True)
class Download:
    url: str
    path: Path

    def fetch(self, watch: Callable[[float, str], None]) -> None:
        """Download the file unless it exists. `watch` receives the fraction done and a progress text."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._beside(".lock")):
                if not self.path.exists():  # another run may have fetched it while we waited
                    self._fetch_with_retries(watch)
                    self._check_and_rename()
        except (OSError, HTTPException) as error:
            raise UserError(
                f"Cannot download {self.url}: {error}. "
                f"Run again to resume, or fetch it by hand to {self.path}."
            ) from error

    def _fetch_with_retries(self, watch: Callable[[float, str], None]) -> None:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return self._resume(watch)
            except (OSError, HTTPException) as error:
                status = error.code if isinstance(error, HTTPError) else None
                if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return None  # nothing is left to send
                if attempt == ATTEMPTS or (status and status < HTTPStatus.INTERNAL_SERVER_ERROR):
                    raise
                time.sleep(PAUSE * attempt)
        return None

    def _resume(self, watch: Callable[[float, str], None]) -> None:
        part = self._beside(".part")
        have = part.stat().st_size if part.exists() else 0
        with urlopen(
            Request(self.url, headers={"Range": f"bytes={have}-"} if have else {}), timeout=TIMEOUT
        ) as reply:
            have = have if reply.status == HTTPStatus.PARTIAL_CONTENT else 0
            coming, received = int(reply.headers.get("Content-Length", 0)), 0
            with part.open("ab" if have else "wb") as file:
                while chunk := reply.read1(CHUNK):
                    received += file.write(chunk)
                    watch(received / coming if coming else 0, f"{(have + received) / 1e6:,.0f} MB")
        if received < coming:
            raise IncompleteRead(b"", coming - received)

    def _check_and_rename(self) -> None:
        """Check the file's SHA-256, if known, and an archive's own checksums; then give it its final name."""
        part = self._beside(".part")
        if self.path.name in SHA256 and sha256(part) != SHA256[self.path.name]:
            part.unlink()
            raise UserError(f"{self.url} sent a file whose SHA-256 is not that of the published one.")
        try:
            if self.path.suffix == ".zip":
                with zipfile.ZipFile(part) as archive:
                    whole = archive.testzip() is None
            elif self.path.suffix != ".gz":
                whole = True
            else:
                with gzip.open(part) as stream:
                    whole = sum(map(len, iter(lambda: stream.read(CHUNK), b""))) > 0
        except BROKEN_ARCHIVE:
            whole = False
        if not whole:
            part.unlink()
            raise UserError(
                f"{self.url} sent a broken archive. Run again, or fetch it by hand to {self.path}."
            )
        part.rename(self.path)

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)


class BucketDownload(Download):
    """A download from a bucket. Each attempt starts from the beginning."""

    def _resume(self, watch: Callable[[float, str], None]) -> None:
        copy_file(to_path(self.url), self._beside(".part"))
