"""A submitted job on three hosts that share nothing but a bucket."""

import json
import re

import pytest

from lmgnn.config.recipes import load_config
from lmgnn.pipeline.driver import train
from tests.hosts import WORKERS, can_make_hosts, three_hosts

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not can_make_hosts(), reason="needs root and iproute2")]
RECIPE = """
data:
  name: synthetic
  node_features: features
  synthetic: {nodes: 16000, edges: 100000, classes: 10, node_features: 1024, train: 0.1, valid: 0.05,
              signal: 0.03, homophily: 0.3}
encoder: {name: none}
gnn:
  {hops: 2, hidden: 32, epochs: 6, patience: null,
   batch_size: 128, dropout: 0, input_dropout: 0, name: sign}
storage: disk
report: false
cpus_per_worker: 1
gpus_per_worker: 0
"""
IMPATIENT = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "3000"}


def test_the_data_is_divided_and_a_lost_host_and_a_cut_link_change_no_score(tmp_path):
    (recipe := tmp_path / "hosts.yaml").write_text(RECIPE)
    with three_hosts(**IMPATIENT) as hosts:
        places = ["output=s3://runs/run", "cache=s3://runs/cache", "workers=3", "wait_seconds=5"]
        job = hosts.submit("train", recipe, *places)
        hosts.wait_for(job, "Round 0, gnn phase")
        held = [hosts.scratch_bytes(name) for name in WORKERS]
        assert all(0.25 < each / sum(held) < 0.42 for each in held), held
        hosts.kill("c")
        hosts.wait_for(job, "open graph store:", times=2)
        hosts.cut("b")
        alone = train(load_config(recipe, ["workers=0", f"output={tmp_path / 'alone'}"]))
        assert job.wait(400) == 0, hosts.log()

        assert re.findall(r"Ray workers: (\d)", hosts.log()) == ["3", "2", "1"]
        assert max(hosts.traffic("head")) < 0.05 * hosts.traffic("store")[0]
        hosts.download("runs/run/metrics.json", tmp_path / "metrics.json")
    found = json.loads((tmp_path / "metrics.json").read_text())
    assert 0.5 < alone["test"] < 0.999
    assert found["test"] == pytest.approx(alone["test"], abs=0.005)
    assert found["usage"]["label propagation"]["sent"] > 1e6
