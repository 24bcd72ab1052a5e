import gzip

import numpy as np
import pytest

from lmgnn.errors import UserError
from lmgnn.io import download
from lmgnn.io.download import Download

CONTENT = gzip.compress(np.random.default_rng(0).bytes(10_000))


@pytest.fixture
def file(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "PAUSE", 0)
    server.files["file.gz"] = CONTENT
    return Download(f"{server.url}/file.gz", tmp_path / "new" / "file.gz")


def fetch(file):
    fractions = []
    file.fetch(lambda fraction, note: fractions.append(fraction))
    return fractions


def test_a_download_reports_progress_and_happens_once(file, server):
    assert fetch(file)[-1] == 1
    fetch(file)
    assert (file.path.read_bytes(), len(server.requests)) == (CONTENT, 1)


def test_a_cut_download_resumes_in_this_run_and_the_next(file, server):
    server.cut_after = 2000
    with pytest.raises(UserError, match=f"Run again to resume, or fetch it by hand to {file.path}"):
        fetch(file)
    assert not file.path.exists()
    fetch(file)
    assert file.path.read_bytes() == CONTENT
    assert [asked for _, asked in server.requests] == [None, *(f"bytes={2000 * i}-" for i in range(1, 6))]


@pytest.mark.parametrize(("have", "ranges"), [(500, False), (len(CONTENT), True)])
def test_a_part_with_a_server_that_cannot_resume_or_has_no_more(file, server, have, ranges):
    server.ranges = ranges
    file.path.parent.mkdir()
    file.path.with_name("file.gz.part").write_bytes(CONTENT[:have])
    fetch(file)
    assert file.path.read_bytes() == CONTENT


@pytest.mark.parametrize("sent", [CONTENT[:5000], b"<html>Please log in</html>"], ids=["cut", "page"])
def test_a_broken_file_never_gets_the_name(file, server, sent):
    server.files["file.gz"], server.lengths = sent, False
    with pytest.raises(UserError, match="broken archive"):
        fetch(file)
    assert [path for path in file.path.parent.iterdir() if path.suffix != ".lock"] == []


def test_a_missing_file_is_not_asked_for_again(file, server):
    del server.files["file.gz"]
    with pytest.raises(UserError, match="404"):
        fetch(file)
    assert len(server.requests) == 1


def test_a_file_with_a_known_hash_must_match_it(server, tmp_path):
    server.files["ind.cora.x"] = b"something else"
    with pytest.raises(UserError, match="SHA-256 is not that of the published one"):
        fetch(Download(f"{server.url}/ind.cora.x", tmp_path / "ind.cora.x"))
    assert not list(tmp_path.glob("ind.cora.x")) + list(tmp_path.glob("*.part"))
