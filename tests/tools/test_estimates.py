import numpy as np
import pytest
from typer.testing import CliRunner

from lmgnn.cli import app
from lmgnn.io.disk import Disk
from lmgnn.io.paths import size_of
from lmgnn.pipeline.driver import train
from lmgnn.tools.estimates import estimate
from tests.support import rings_and_paths, topic_graph, write_tables


def test_storage_is_estimated_within_a_fifth(configure):
    graph = ["data.name=synthetic", "data.nodes=null", "data.edges=null", "data.synthetic={nodes: 3000}"]
    config = configure(*graph, "gnn.name=sign", "gnn.epochs=1", "method=frozen")
    expected = estimate(config)
    train(config)
    assert expected.total("cache") == pytest.approx(size_of(config.cache), rel=0.2)
    assert expected.total("run folder") == pytest.approx(size_of(config.output), rel=0.2)


def test_a_dry_run_fetches_no_data_and_writes_nothing(tmp_path, families, configure):
    settings = [f"encoder.name={families['deberta']}", f"output={tmp_path / 'run'}"]
    result = CliRunner().invoke(app, ["train", "ogbn-products-gamlp", *settings, "--dry-run"])
    (hops,) = (line for line in result.output.splitlines() if line.startswith("  hop features"))
    assert hops.endswith(f"{2_449_029 * 6 * 32 * 2 / 1e6:.1f} MB")
    assert not (tmp_path / "run").exists()
    assert list(configure().cache.iterdir()) == []


@pytest.mark.parametrize(
    ("step", "saving"),
    [
        ("an encoder step", "encoder.lora_rank=2"),
        ("an encoder step", "encoder.micro_batch_size=2"),
        ("an encoder step", "encoder.checkpointing=true"),
        ("a GNN step", "gnn.checkpointing=true"),
        ("a GNN step", "workers=8"),
    ],
)
def test_what_saves_memory_lowers_the_estimate(configure, step, saving):
    before, after = (estimate(configure("gnn.name=gat", "gnn.layers=6", *more)) for more in ([], [saving]))
    assert 0 < after.needs["each worker"][step] < before.needs["each worker"][step]


def test_the_scratch_disk_is_estimated_within_a_third(configure, tmp_path, monkeypatch):
    graph = ["data.name=synthetic", "data.nodes=null", "data.edges=null", "data.synthetic={nodes: 3000}"]
    config = configure(*graph, "gnn.epochs=1", "method=frozen", "storage=disk", f"scratch={tmp_path / 's'}")
    sizes, write = [], Disk.write
    monkeypatch.setattr(Disk, "write", lambda *args: (write(*args), sizes.append(size_of(config.scratch)))[0])
    train(config)
    expected = estimate(config)
    assert expected.total("each disk") + expected.total("disks") == pytest.approx(max(sizes), rel=0.33)


@pytest.mark.parametrize("task", ["edge", "link", "graph"])
def test_every_task_is_estimated(configure, tmp_path, task):
    nodes, edges = rings_and_paths() if task == "graph" else topic_graph()
    write_tables(tmp_path, nodes, edges | {"label": np.arange(len(edges["src"])) % 3})
    config = configure(f"task={task}", "encoder.name=none", "gnn.epochs=1", "gnn.hidden=256")
    expected = estimate(config)
    train(config)
    assert "a GNN step" in expected.describe()
    assert expected.total("run folder") == pytest.approx(size_of(config.output), rel=0.3)
