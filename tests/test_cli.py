"""The command, as a process of its own."""

import ipaddress
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
import venv
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from pyarrow import parquet

from lmgnn.runtime.loopback import private_ray

ROOT = Path(__file__).parents[1]


class Command:
    """Runs lmgnn and notes every address that it, or a process that it starts, listens on or talks to."""

    def __init__(self, log, *arguments):
        self.log, self.mark, self.addresses, self.most_processes = log, uuid.uuid4().hex, set(), 0
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "lmgnn", "train", *map(str, arguments)],
                stdout=output,
                stderr=output,
                env=os.environ | {"LMGNN_TEST_MARK": self.mark, "SPT_NOENV": "1"},
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def processes(self):
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("LMGNN_TEST_MARK") == self.mark]

    def watch(self, until=lambda: False):
        deadline = time.monotonic() + 400
        while self.process.poll() is None and not until():
            if time.monotonic() > deadline:
                self.process.terminate()
                pytest.fail(self.log.read_text())
            processes = self.processes()
            self.most_processes = max(self.most_processes, len(processes))
            for process in processes:
                with suppress(psutil.Error):
                    for link in process.net_connections():
                        if link.raddr or link.status == psutil.CONN_LISTEN:
                            self.addresses |= {end.ip for end in (link.laddr, link.raddr) if end}
            time.sleep(0.5)
        return self.process.poll()

    def assert_was_private_and_is_gone(self):
        assert self.most_processes > 2
        assert self.processes() == []
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in self.addresses)
        assert "Traceback" not in self.log.read_text()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gnn.nmae=gcn", "Did you mean 'gnn.name'"),
        ("data.nodes=absent.csv", "absent.csv does not exist"),
        ("data.text=title", "no column 'title'"),
        ("data.id=text", "is no id in"),
        ("encoder.name=./absent", "absent"),
    ],
)
def test_bad_input_gets_one_message_before_ray_or_a_model_loads(recipe, override, message):
    command = [sys.executable, "-X", "importtime", "-m", "lmgnn", "train", recipe, "workers=2", override]
    result = subprocess.run(command, capture_output=True, text=True)
    imports = [line for line in result.stderr.splitlines() if line.startswith("import time:")]
    (error,) = set(result.stderr.splitlines()) - set(imports)
    assert (result.returncode, message in error) == (1, True)
    assert not {"ray", "transformers"} & {line.rpartition("|")[2].strip() for line in imports}
    assert not (recipe.parent / "run").exists()


@pytest.mark.cluster
def test_two_runs_on_ray_agree_and_leave_nothing_running(recipe, tmp_path):
    for name in ("first", "second"):
        command = Command(tmp_path / "log", recipe, "workers=2", f"output={tmp_path / name}", "cache=none")
        assert command.watch() == 0, command.log.read_text()
        assert command.addresses
        command.assert_was_private_and_is_gone()
    assert "\x1b" not in command.log.read_text()
    assert json.loads((tmp_path / "first" / "metrics.json").read_text())["test"] > 0.8
    first, second = (
        parquet.read_table(tmp_path / name / "predictions.parquet") for name in ("first", "second")
    )
    assert first == second


@pytest.mark.cluster
def test_a_given_cluster_is_used_and_left_running(recipe, tmp_path, monkeypatch):
    with private_ray(cpus=2) as home:
        ray = sys.modules["ray"]
        monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(home / ".ray" / "auth_token"))
        command = Command(tmp_path / "log", recipe, "workers=2")
        assert command.watch() == 0, command.log.read_text()
        assert [group["state"] for group in ray.util.placement_group_table().values()] == ["REMOVED"]


@pytest.mark.cluster
def test_a_failure_leaves_nothing_running(recipe, tmp_path):
    command = Command(tmp_path / "log", recipe, "workers=2", "gnn.lr=1e30")
    assert command.watch() == 1
    assert "Error: Training diverged" in command.log.read_text()
    command.assert_was_private_and_is_gone()


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("stop", "moment"),
    [(signal.SIGINT, "starting"), (signal.SIGINT, "training"), (signal.SIGTERM, "training")],
)
def test_a_stop_leaves_nothing_running(recipe, tmp_path, stop, moment):
    command = Command(tmp_path / "log", recipe, "workers=2", "encoder.epochs=10000")
    if moment == "starting":
        command.watch(until=lambda: command.most_processes > 2)
    else:
        command.watch(until=lambda: "hop labels" in command.log.read_text())
    (os.killpg if stop == signal.SIGINT else os.kill)(command.process.pid, stop)  # Ctrl-C goes to the group
    assert command.watch() not in (0, None)
    command.assert_was_private_and_is_gone()
    left = [path.name for path in (tmp_path / "run").glob("*")]
    assert left == ([] if moment == "starting" else ["checkpoint.lmgnn"])


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path, tiny_bert):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    venv.create(tmp_path / "env")
    python, (packages,) = tmp_path / "env/bin/python", (tmp_path / "env").glob("lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*pip, *tmp_path.glob("*.whl")], check=True)
    # The dependencies are borrowed. Their folder's own .pth files, which lead to the checkout, are not read.
    (packages / "borrowed.pth").write_text(str(Path(psutil.__file__).parents[1]))

    quick = [f"encoder.name={tiny_bert}", "encoder.epochs=1", "gnn.epochs=3", "workers=0"]
    lmgnn = shutil.which("lmgnn", path=python.parent)
    subprocess.run([lmgnn, "train", "demo", *quick], cwd=tmp_path, check=True)
    assert (packages / "lmgnn" / "configs" / "demo.yaml").exists()
    assert json.loads((tmp_path / "runs" / "demo" / "metrics.json").read_text())["valid"] > 0.3
