"""`ray job submit` on a real cluster of two nodes, with one CPU each, on loopback."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import psutil
import pytest
from pyarrow import parquet

from lmgnn.distributed.loopback import daemon_environment, environment, loopback_only
from lmgnn.distributed.start import connect
from lmgnn.training.worker import Worker
from tests.support import stages_on, topic_graph, write_tables

pytestmark = pytest.mark.cluster
ROOT = Path(__file__).parents[2]
NODE = {"num_cpus": 1, "object_store_memory": 500_000_000, "dashboard_agent_listen_port": 0}
# Each phase lasts a few seconds, with several checkpoints.
SLOW = ["gnn.epochs=40", "gnn.patience=null", "encoder.epochs=12", "checkpoint_seconds=0.1", "cache=none"]


class TwoNodes:
    def __init__(self, home):
        from ray.cluster_utils import Cluster

        self.home = home
        self.variables = daemon_environment(home) | {"RAY_AUTH_MODE": "token"}
        with environment(self.variables):
            self.ray = Cluster(True, head_node_args=NODE | {"include_dashboard": True, "dashboard_port": 0})
        self.add_node()

    def add_node(self):
        with environment(self.variables):
            self.second = self.ray.add_node(**NODE)

    def command(self, verb, *arguments):
        address = f"--address=http://{self.ray.head_node.webui_url}"
        return [Path(sys.executable).with_name("ray"), "job", verb, address, *map(str, arguments)]

    def processes(self, title):
        """Among our own descendants."""
        found = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title):
                    found.append(process)
        return found


class Job:
    def __init__(self, nodes, *arguments):
        self.nodes, self.id = nodes, uuid4().hex
        entry = ["--working-dir", ".", "--", sys.executable, "jobs/train.py", *arguments]
        self.output = nodes.home / self.id
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                nodes.command("submit", f"--submission-id={self.id}", *entry),
                cwd=ROOT,
                env=os.environ | nodes.variables,
                stdout=output,
                stderr=output,
            )

    def wait_for(self, condition):
        deadline = time.monotonic() + 400
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output.read_text()
            time.sleep(0.02)

    def finish(self):
        """The exit status of `ray job submit`, and what `ray job logs` shows."""
        status = self.process.wait(400)
        command, variables = self.nodes.command("logs", self.id), os.environ | self.nodes.variables
        return status, subprocess.run(command, env=variables, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def nodes():
    with pytest.MonkeyPatch.context() as patch, loopback_only() as home:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("LMGNN_CACHE", str(home / "cache"))
        nodes = TwoNodes(home)
        yield nodes
        nodes.ray.shutdown()


def steps(run, phase):
    return {path.name for path in run.glob(f"checkpoint.lmgnn/phase{phase}-step*")}


def test_killed_workers_and_a_killed_driver_change_no_prediction(nodes, recipe, tmp_path):
    settings = [recipe, "workers=2", "gnn.name=sagn", "gnn.norm=batch", *SLOW]
    status, log = Job(nodes, *settings, "output=runs/calm", "checkpoint_seconds=300").finish()
    assert status == 0, log
    assert "Round 1, gnn phase: valid accuracy" in log
    assert "\x1b" not in log.partition("Running entrypoint")[2]
    calm = nodes.home / "runs" / "calm"  # not in the job's own folder, which Ray deletes

    job, run = Job(nodes, *settings), tmp_path / "run"
    for phase in (2, 3):  # the encoder's and the GNN's
        job.wait_for(lambda phase=phase: steps(run, phase))
        nodes.processes("ray::WorkerActor")[phase % 2].kill()
    job.wait_for(lambda: job.output.read_text().count("A worker was lost") == 2)
    before = steps(run, 3)
    job.wait_for(lambda: steps(run, 3) - before)
    (driver,) = nodes.processes(f"{sys.executable} jobs/train.py")
    driver.kill()
    status, log = job.finish()
    assert status == 1
    assert all(f" of phase {phase}." in log for phase in (2, 3)), log

    status, log = Job(nodes, *settings).finish()
    assert (status, "resuming" in log, " of phase 3." in log) == (0, True, True), log
    for name in ("predictions.parquet", "embeddings.parquet"):
        assert parquet.read_table(run / name) == parquet.read_table(calm / name)


def test_a_group_shrinks_with_a_lost_node_and_grows_with_a_new_one(nodes, recipe, tmp_path):
    job = Job(nodes, recipe, "workers=2", "gnn.name=sign", "wait_seconds=10", *SLOW, "encoder.epochs=80")
    job.wait_for(lambda: steps(tmp_path / "run", 2))
    nodes.ray.remove_node(nodes.second, allow_graceful=False)
    job.wait_for(lambda: " of phase 2." in job.output.read_text())
    nodes.add_node()
    status, log = job.finish()
    assert status == 0, log
    assert re.findall(r"Ray workers: (\d)", log) == ["2", "1", "2"]
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test"] > 0.8


def test_too_few_gpus_fail_the_job_with_a_message(nodes, recipe):
    status, log = Job(nodes, recipe, "workers=2", "gpus_per_worker=1", "wait_seconds=2").finish()
    assert status == 1
    assert "Error: No room after 2 s for 2 worker(s) of 1 CPU and 1 GPU" in log
    assert "Traceback" not in log


def test_each_node_holds_half_of_the_hop_features(nodes, configure, tmp_path, monkeypatch):
    from ray.experimental import get_object_locations

    write_tables(tmp_path, *topic_graph(4000))  # Ray sends small objects inline
    config = configure(
        "workers=2", "gnn.name=gamlp", "gnn.epochs=1", "metric=accuracy", "scr.weight=1", "scr.start=0"
    )
    monkeypatch.setenv("RAY_ADDRESS", nodes.ray.address)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(nodes.home / ".ray" / "auth_token"))
    with connect(config, Worker) as form, form(False) as group:
        run = stages_on(group, tmp_path)
        model = run.pretrained
        hops = run.arrays.hop_features(model.vectors, pretrained=True)
        run._gnn_inputs = lambda arrays, model: lambda: hops
        assert run.gnn_phase(0, model, run.gold).record.valid > 0.8
        places = get_object_locations([shard.ref for shard in hops.shards]).values()
    holders = [node for place in places for node in place["node_ids"]]
    assert [holders.count(node) for node in set(holders)] == [len(hops.shards) // 2] * 2
