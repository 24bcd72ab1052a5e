import json

import pytest
from typer.testing import CliRunner

from lmgnn.cli import app
from lmgnn.distributed.trials import TrialResources
from lmgnn.errors import UserError
from lmgnn.experiments.comparison import plot, rows_of, table
from lmgnn.experiments.grid import variants


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


def results(folder):
    return {path.parent: json.loads(path.read_text()) for path in sorted(folder.rglob("metrics.json"))}


def test_variants_that_differ_only_in_an_unread_setting_run_once(recipe):
    grid = variants(recipe, ["method=frozen,joint,ld", "ld.alpha=0,1", "joint.fanout=1"], 1)
    assert [(each.label, each.config.ld.alpha, each.config.joint.fanout) for each in grid] == [
        ("method=frozen", 0.5, 3),
        ("method=joint", 0.5, 1),
        ("method=ld ld.alpha=0", 0, 3),
        ("method=ld ld.alpha=1", 1, 3),
    ]


def test_commas_make_an_axis_except_in_brackets(recipe):
    grid = variants(recipe, ["method=frozen,ld", "gnn.label_hops=[1,2],[9]", "data.label_separator=,"], 1)
    assert [(each.config.method, each.config.gnn.label_hops) for each in grid] == [
        (method, hops) for method in ("frozen", "ld") for hops in [(1, 2), (9,)]
    ]
    assert (grid[0].label, grid[0].config.data.label_separator) == ("method=frozen gnn.label_hops=[1,2]", ",")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seed=1,2"], "Use --seeds"),
        (["method=ld,ld"], "repeats"),
        (["method=frozen,ld", "method=glem"], "repeats"),
        (["method=frozen,lp"], "method cannot be 'lp'"),
        ([f"gnn.hidden={','.join(map(str, range(1, 400)))}"], "1,197 runs"),
        (["gnn.heads=4,8"], "gnn.heads has no effect with gnn.name=sign"),
        (["method=frozen,glem", "ld.alpha=0.1"], "ld.alpha has no effect with method=frozen"),
        (["data.edge_features=a,b"], "data.edge_features has no effect with gnn.name=sign"),
    ],
)
def test_a_bad_grid_is_refused_at_once(recipe, arguments, message):
    with pytest.raises(UserError, match=message):
        variants(recipe, arguments, 3)


def test_differences_are_paired_by_seed_and_only_on_the_same_split():
    def runs(split, *scores):
        rest = {"metric": "accuracy", "test": None, "baselines": {}, "phases": [{"seconds": 2}] * 2}
        return [{"valid": score, "digests": {"split": split}} | rest for score in scores]

    scores = {"a": runs("x", 0.5, 0.7, 0.9), "b|$x^$": runs("x", 0.51, 0.72, 0.93), "c": runs("y", 1, 1, 1)}
    rows = rows_of(scores)
    cells = [[cell.strip() for cell in line.split(" | ")[1:]] for line in table(rows).splitlines()[2:5]]
    assert cells == [
        ["70.0 ± 20.0", "", "4       |"],
        ["72.0 ± 21.0", "+2.0 ± 0.6", "4       |"],
        ["100.0 ± 0.0", "", "4       |"],
    ]
    assert plot(rows).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("settings", "runs", "gpus", "share"),
    [
        ({}, 6, 0, TrialResources(1, 2, 0, 6)),
        ({}, 40, 0, TrialResources(1, 1, 0, 16)),
        ({}, 6, 4, TrialResources(1, 4, 1, 4)),
        ({"workers": 2, "cpus_per_worker": 3}, 6, 1, TrialResources(2, 3, 0, 2)),
    ],
)
def test_runs_share_sixteen_cores(configure, settings, runs, gpus, share):
    unset = dict.fromkeys(["workers", "cpus_per_worker", "gpus_per_worker"])
    assert TrialResources.of(configure().model_copy(update=unset | settings), runs, 16, gpus) == share


def test_a_failed_run_spares_the_others_and_the_next_command_keeps_them(recipe, tmp_path):
    first = compare(recipe, "method=frozen", "gnn.lr=1e30,0.01", "--seeds=2")
    assert (first.exit_code, "failed as shown above: gnn.lr=1e30." in first.output) == (1, True)
    assert "gnn.lr=0.01" in (tmp_path / "run" / "compare.md").read_text("utf-8")
    kept = results(tmp_path / "run")
    second = compare(recipe, "gnn.hidden=32,16", "method=frozen", "--seeds=2")
    assert (second.exit_code, "of which 2 are finished" in second.output) == (0, True)
    assert len(kept) == 2 < len(results(tmp_path / "run"))
    assert all(results(tmp_path / "run")[run] == metrics for run, metrics in kept.items())
    assert (tmp_path / "run" / "compare.md").read_text("utf-8") in second.output


@pytest.mark.cluster
@pytest.mark.parametrize("workers", ["null", 2])
def test_on_ray_the_runs_share_their_embeddings_and_learn_the_same(recipe, tmp_path, workers):
    settings = ["method=frozen", "gnn.hidden=16,32", "gnn.dropout=0", "gnn.input_dropout=0", "--seeds=1"]
    assert compare(recipe, *settings, f"workers={workers}").exit_code == 0
    assert compare(recipe, *settings, f"output={tmp_path / 'here'}").exit_code == 0
    on_ray, here = (list(results(tmp_path / name).values()) for name in ("run", "here"))
    assert len(on_ray) == 2
    for ours, theirs in zip(on_ray, here, strict=True):
        assert "embed (loaded)" in ours["stages"]
        losses = [[epoch["loss"] for epoch in each["phases"][0]["epochs"]] for each in (ours, theirs)]
        assert losses[0] == pytest.approx(losses[1], abs=1e-3)


def test_missing_data_is_found_before_any_run(recipe):
    done = compare(recipe, "method=frozen,ld", "data.nodes=nowhere.csv", "cache=none")
    assert (done.exit_code, done.output.count("does not exist")) == (1, 1)
