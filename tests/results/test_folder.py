import pytest

from lmgnn.errors import UserError
from lmgnn.experiments.seeds import train_seeds
from lmgnn.pipeline import train
from lmgnn.results.folder import claim_folder
from tests.support import stopped


def save(output, text, overwrite=False, fail=False):
    with claim_folder(output, overwrite) as run, run.writing() as folder:
        (folder / "model").mkdir()
        (folder / "model" / "model.json").write_text(text)
        (folder / "metrics.json").write_text(text)
        if fail:
            raise KeyboardInterrupt


def test_a_run_is_replaced_only_when_asked_and_only_by_a_finished_one(tmp_path):
    save(tmp_path, "first")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="already holds a run"):
        save(tmp_path, "second")
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path, "second", overwrite=True, fail=True)
    assert (tmp_path / "model" / "model.json").read_text() == "first"

    save(tmp_path, "third", overwrite=True)
    assert (tmp_path / "model" / "model.json").read_text() == "third"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metrics.json", "model", "notes.txt"]


def test_other_files_are_never_replaced(tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(UserError, match="is not a run"):
        save(tmp_path, "run", overwrite=True)
    assert (tmp_path / "metrics.json").read_text() == "mine"


def test_a_file_that_came_during_the_run_is_not_replaced(configure):
    stopped(config := configure("method=frozen"), after="phase1-step")
    (config.output / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"config\.yaml is in the way"):
        train(config)
    (config.output / "config.yaml").rename(config.output / "notes.yaml")
    train(config)
    assert (config.output / "notes.yaml").read_text() == "mine"
    assert len({path.stat().st_mode for path in config.output.rglob("*.*")}) == 1
    with pytest.raises(UserError, match="holds a single run"):
        train_seeds(config, 2)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with claim_folder(tmp_path, False) as run, run.writing() as folder:
        with pytest.raises(UserError, match="Another run"):
            save(tmp_path, "second", overwrite=True)
        assert folder.exists()


def test_a_failed_run_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path / "runs" / "one", "run", fail=True)
    assert list(tmp_path.iterdir()) == []
