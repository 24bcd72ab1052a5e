"""That the benchmarks run and compare like with like. Nothing here asserts a time."""

import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from typer.testing import CliRunner

from lmgnn.benchmarks import graph_benchmarks
from lmgnn.benchmarks.benchmark import OURS, Benchmark, _compare, run_benchmark
from lmgnn.cli import app
from lmgnn.errors import UserError


def bench(*arguments):
    result = CliRunner().invoke(app, ["bench", *map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "peers"),
    [
        ("sample", {"dgl": "dgl", "pyg": "pyg_lib"}),
        ("propagate", {"dgl": "dgl", "torch": "torch", "scipy": "scipy"}),
        ("attention", {"dgl": "dgl", "pyg": "torch_geometric"}),
        ("epoch", {"dgl": "dgl", "pyg": "pyg_lib"}),
        (
            "embed",
            {"sentence-transformers": "sentence_transformers", "openvino": "nncf", "onnxruntime": "onnx"},
        ),
        ("finetune", {"trainer": "transformers"}),
    ],
)
def test_each_peer_has_a_ratio_or_is_missing(name, peers, recipe):
    texts = ["--recipe", recipe] if name in ("embed", "finetune") else []
    report = bench(name, "--scale", 0, *texts)
    present = {peer for peer, module in peers.items() if find_spec(module)}
    assert (report["name"], set(report["ratios"])) == (name, present)
    assert set(report["missing"]) == peers.keys() - present
    (case,) = report["cases"]
    assert case["seconds"][OURS] > 0
    if not present:
        pytest.skip(f"Our side runs, but none of {', '.join(peers)} is installed to compare it with.")
    for peer, ratio in report["ratios"].items():
        assert ratio == pytest.approx(case["seconds"][peer] / case["seconds"][OURS], abs=0.006)
        assert case["differences"][peer]


@pytest.mark.slow
def test_the_pipeline_is_a_whole_run_and_its_peer_is_labelled(recipe):
    report = bench("pipeline", "--recipe", recipe, "gnn.epochs=2")
    assert set(report["ratios"]) == {"published"}
    set_ups = report["cases"][0]["set_ups"]
    assert "test" in set_ups[OURS]
    assert "not a tuned peer" in set_ups["published"]
    assert not (recipe.parent / "run").exists()


@pytest.mark.parametrize("theirs", [[3, 4.1], [3, np.nan]])
def test_outputs_that_differ_stop_the_benchmark(theirs):
    ours = {"x": np.array([3.0, 4.0])}
    assert _compare("peer", {"x": np.array([3, 4.01])}, ours, {"x": 0.01}) == {
        "x": pytest.approx(0.002, abs=1e-5)
    }
    with pytest.raises(UserError, match="peer and lmgnn disagree on x"):
        _compare("peer", {"x": np.array(theirs)}, ours, {"x": 0.01})


def test_a_peer_that_fails_is_not_called_missing():
    inputs = graph_benchmarks.propagate(0).inputs | {"x": np.zeros((2, 2))}
    with pytest.raises(UserError, match=r"(?s)scipy, under .* exit code 1.*ValueError"):
        run_benchmark(Benchmark("", inputs, {"scipy": "with_scipy:propagate"}, {}), [sys.executable], print)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sample", "--python", "/no/python"], "/no/python is not a program"),
        (["sample", "gnn.name=gat"], "takes no recipe or settings"),
        (["embed", "papers.yaml"], "with --recipe"),
        (["finetune", "encoder.lora_rank=4"], "does not use encoder.lora_rank"),
        (["pipeline", "--scale", "0.1"], "takes no --scale"),
        (["revgat-memory", "gnn.layers=2"], "takes no settings"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    result = CliRunner().invoke(app, ["bench", *arguments])
    assert result.exit_code == 1
    assert message in result.output
