import json

import pytest
from typer.testing import CliRunner

from lmgnn.benchmarks.scaling import Measurement, Point, experiments
from lmgnn.benchmarks.scaling_report import plot, table
from lmgnn.cli import app


def test_the_three_experiments():
    assert experiments([4, 2], [1, 0.25]) == {
        "strong": [Point(2, 0.25), Point(4, 0.25)],
        "weak": [Point(2, 0.25), Point(4, 0.5)],
        "size": [Point(4, 0.25), Point(4, 1)],
    }


def test_the_table_compares_nodes_per_second():
    usage = {"embed": {"worker_memory": 2e9, "driver_memory": 3e8, "sent": 5e6, "received": 6e6}}
    runs = [Measurement(w, 1000 * w, 0, 30, None, 0.9, {"embed": s}, usage) for w, s in [(1, 10), (2, 12.5)]]
    assert "| embed | 2.0 GB, 300.0 MB |" in table({"weak": runs})
    assert "| embed | 5.0 MB, 6.0 MB |" in table({"weak": runs})
    assert "| embed | 10.0 (1.00x) | 12.5 (1.60x) |" in table({"weak": runs})
    assert plot({"weak": runs}).startswith(b"\x89PNG")


@pytest.mark.cluster
def test_a_point_is_run_once(tmp_path):
    command = ["scaling", "synthetic-products", "gnn.epochs=1", "--workers=1", "--scales=0.001"]
    saved = []
    for _ in range(2):
        result = CliRunner().invoke(app, [*command, f"--output={tmp_path}"])
        assert result.exit_code == 0, result.output
        saved += [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]
    first, second = saved
    assert first == second
    assert (first["nodes"], first["peak_bytes"] > 5e8) == (2449, True)
    assert first["usage"]["embed"]["worker_memory"] > 1e8
    assert "| tune encoder |" in (tmp_path / "scaling.md").read_text()
