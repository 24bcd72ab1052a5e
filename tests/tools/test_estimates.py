import pytest
from typer.testing import CliRunner

from lmgnn.cli import app
from lmgnn.io.paths import size_of
from lmgnn.pipeline.driver import train
from lmgnn.tools.estimates import estimate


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
