"""The files in cluster/, against their schemas."""

import json
import re
import shlex
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import yaml

from lmgnn.config.recipes import load_config
from lmgnn.distributed.resources import allot

ROOT = Path(__file__).parents[2]
LAUNCHER, JOB = (
    yaml.safe_load((ROOT / "cluster" / name).read_text()) for name in ("aws.yaml", "rayjob.yaml")
)
CLUSTER = JOB["spec"]["rayClusterSpec"]


def test_the_launcher_file_fits_rays_schema_and_is_closed():
    jsonschema.validate(LAUNCHER, json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text()))
    head, worker = (LAUNCHER[f"{node}_start_ray_commands"][-1].split() for node in ("head", "worker"))
    assert head[0] == worker[0] == "RAY_AUTH_MODE=token"
    assert "--dashboard-host=127.0.0.1" in head


def test_the_rayjobs_pods_fit_kubernetes_schema_and_are_closed():
    for group in (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    assert (CLUSTER["authOptions"]["mode"], CLUSTER["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")
    assert CLUSTER["rayVersion"] == version("ray")


def test_the_rayjob_has_room_for_its_command():
    _, _, recipe, *overrides = shlex.split(JOB["spec"]["entrypoint"])
    config, (group,) = load_config(recipe, overrides), CLUSTER["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    asked = config.workers, config.cpus_per_worker, config.gpus_per_worker
    assert group["replicas"] == 1
    assert asked == (int(limits["nvidia.com/gpu"]), int(limits["cpu"]) // config.workers, 1)


def test_the_readmes_job_asks_for_gpus_and_fits_one_machine_of_the_launcher():
    (line,) = re.findall(r"ray job submit .*jobs/train.py (.*)", (ROOT / "README.md").read_text())
    recipe, *overrides = line.split()
    config = allot(load_config(recipe, overrides), cpus=0, gpus=0, shared=True)  # no machine has started yet
    machine = LAUNCHER["available_node_types"]["gpu"]["resources"]
    assert config.workers * config.gpus_per_worker == machine["GPU"]
    assert config.workers * config.cpus_per_worker <= machine["CPU"]


def test_the_image_copies_files_that_exist():
    lines = (ROOT / "cluster" / "Dockerfile").read_text().splitlines()
    copied = [name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]]
    assert {"pyproject.toml", "lmgnn", "configs", "jobs"} <= set(copied)
    assert all((ROOT / name).exists() for name in copied)
