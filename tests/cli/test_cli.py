"""The command, as a process of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest
from pyarrow import parquet

from lmgnn.distributed.loopback import private_ray
from tests.commands import ROOT, Command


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
        command = Command(
            tmp_path / "log", "train", recipe, "workers=2", f"output={tmp_path / name}", "cache=none"
        )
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
        command = Command(tmp_path / "log", "train", recipe, "workers=2")
        assert command.watch() == 0, command.log.read_text()
        assert [group["state"] for group in ray.util.placement_group_table().values()] == ["REMOVED"]


@pytest.mark.cluster
def test_a_failure_leaves_nothing_running(recipe, tmp_path):
    command = Command(tmp_path / "log", "train", recipe, "workers=2", "gnn.lr=1e30")
    assert command.watch() == 1
    assert "Error: Training diverged" in command.log.read_text()
    command.assert_was_private_and_is_gone()


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("stop", "moment"),
    [
        (signal.SIGINT, "starting"),
        (signal.SIGINT, "training"),
        (signal.SIGTERM, "training"),
    ],
)
def test_a_stop_leaves_nothing_running(recipe, tmp_path, stop, moment):
    command = Command(tmp_path / "log", "train", recipe, "workers=2", "encoder.epochs=10000")
    if moment == "starting":
        command.watch(until=lambda: command.most_processes > 2)
    else:
        command.watch(until=lambda: "hop labels" in command.log.read_text())
    (os.killpg if stop == signal.SIGINT else os.kill)(command.process.pid, stop)  # Ctrl-C goes to the group
    assert command.watch() not in (0, None)
    assert moment == "starting" or command.process.returncode == 128 + stop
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


@pytest.mark.parametrize(
    "stop", ["signal.raise_signal(2)", "signal.raise_signal(15)", "raise SystemExit(15)"]
)
def test_a_signal_that_arrives_in_a_destructor_still_stops_the_command(stop):
    script = f"""
import signal, time
from lmgnn.cli.shared import plain_errors
signal.signal(signal.SIGINT, signal.default_int_handler)
class Dropped:
    def __del__(self):
        {stop}
with plain_errors():
    Dropped()
    time.sleep(20)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stderr.startswith("Interrupted.")
