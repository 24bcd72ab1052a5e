import itertools
import os
import sys
from contextlib import suppress

import pytest

import lmgnn
from lmgnn.artifacts.folder import claim_folder, is_finished, run_files
from lmgnn.errors import UserError
from lmgnn.experiments.seeds import train_seeds
from lmgnn.pipeline.driver import train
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


@pytest.mark.parametrize("has_links", [True, False])
def test_an_overwrite_that_is_killed_at_any_step_leaves_a_whole_run(tmp_path, has_links):
    """A child process dies before each of its changes to the folder in turn, without any clean-up."""

    def die_at(step):
        changes = itertools.count()

        def hook(event, arguments):
            if event == "os.link" and not has_links:
                raise PermissionError
            is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.link", "os.mkdir")
            if (is_change or (event == "open" and "w" in str(arguments[1]))) and next(changes) == step:
                os._exit(1)

        sys.addaudithook(hook)

    found = []
    for step in itertools.count():
        save(output := tmp_path / str(step), "old")
        if not (child := os.fork()):
            try:
                die_at(step)
                save(output, "new", overwrite=True)
            finally:
                os._exit(0)
        was_killed = os.waitpid(child, 0)[1] != 0
        assert is_finished(output)
        (text,) = {(run_files(output) / name).read_text() for name in ("metrics.json", "model/model.json")}
        with claim_folder(output, True):  # the next run there completes the move
            assert (
                (output / "metrics.json").read_text() == (output / "model" / "model.json").read_text() == text
            )
        found.append(text)
        if not was_killed:
            break
    assert len(found) > 10 and found == sorted(found, reverse=True) and set(found) == {"old", "new"}


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_run_is_saved_whatever_becomes_of_its_report(configure, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr("lmgnn.pipeline.evidence._inverse_labels", fail)
    with suppress(KeyboardInterrupt):
        train(config := configure("method=frozen", "gnn.epochs=1", "report=true"))
    assert len(lmgnn.load(config.output).predictions) == 150
    assert not (config.output / "report.html").exists()
