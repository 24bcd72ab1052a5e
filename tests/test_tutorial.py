"""The commands and programs in the docs, as they stand there."""

import csv
import json
import re
import shlex
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from pyarrow import parquet

from tests.commands import ROOT, Command


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("runs", "*.yaml"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    return tmp_path


def ask(port, route, body=None, **headers):
    content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urlopen(Request(f"http://127.0.0.1:{port}{route}", content, headers)) as answer:
            return answer.status, json.load(answer)
    except HTTPError as refusal:
        return refusal.code, json.load(refusal)["error"]


def assert_bad_requests_are_refused(port):
    node = {"id": "a", "name": "b", "description": "c"}
    for request, status, cause in [
        (("/predict", b"{"), 400, "not JSON"),
        (("/predict", {"nodes": [node | {"\ud800": 1}]}), 400, "not JSON in UTF-8"),
        (("/predict", {"nodes": "products.csv"}), 400, "must be a list of objects"),
        (("/predict", {"nodes": [node], "workers": 2}), 400, "Unknown key 'workers'"),
        (("/predict", {"nodes": [node], "edges": [{"src": "a", "dst": "x"}]}), 400, "row 1: dst is 'x'"),
        (("/predict", {"nodes": [node] * 1001}), 413, "1,000 nodes"),
        (("/predict", b" " * (17 << 20)), 413, "16 MiB"),
        (("/predict",), 405, "takes POST"),
        (("/other",), 404, "The routes are"),
    ]:
        answer = ask(port, *request)
        assert answer[0] == status and cause in answer[1]
    assert ask(port, "/health", Host="shop.example")[0] == 403
    assert len(ask(port, "/embed", {"nodes": [node]})[1]["embeddings"][0]["embedding"]) == 384


def assert_stalled_uploads_hold_up_nothing(port):
    with ExitStack() as stack:
        for _ in range(100):
            upload = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            upload.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        assert ask(port, "/health") == (200, {"status": "ok"})
        assert ask(port, "/predict", {"nodes": [{"id": "a", "name": "b", "description": "c"}]})[0] == 200
        upload.setblocking(False)
        with pytest.raises(BlockingIOError):  # so the answers came before it had timed out
            upload.recv(1)


@pytest.mark.cluster
def test_the_tutorial(checkout, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    *steps, serve, request = (block.replace("8000", str(port)) for block in blocks("tutorial.md", "sh"))
    for program, *arguments in map(shlex.split, "".join(steps).splitlines()):
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            command = Command(checkout / "log", *arguments)
            assert command.watch() == 0, command.log.read_text()
    with (checkout / "examples/shop/scored.csv").open() as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["kitchen", "garden", "cycling"]
    assert parquet.read_table("vectors.parquet")["id"][0].as_py() == "001"

    server = Command(checkout / "log", *shlex.split(serve)[1:])
    try:
        assert server.watch(until=lambda: "Serving" in server.log.read_text()) is None, server.log.read_text()
        (answer,) = json.loads(subprocess.check_output(shlex.split(request)))["predictions"]
        assert (answer["id"], answer["prediction"]) == ("104", "kitchen")
        assert_bad_requests_are_refused(port)
        assert_stalled_uploads_hold_up_nothing(port)
        server.look()
    finally:
        server.process.send_signal(signal.SIGTERM)
    assert server.watch() == 143
    server.assert_was_private_and_is_gone()


@pytest.mark.slow
def test_the_python_page(checkout):
    exec("\n".join(blocks("python.md", "python")), names := {"__name__": "page"})
    assert names["scored"]["prediction"].tolist() == ["kitchen"]
    assert names["run"].metrics["valid"] > 0.5
