"""A run that stops, for whatever reason, and the same command after it."""

import resource
import shutil
from contextlib import contextmanager

import pytest
from safetensors.numpy import load_file, save_file

from lmgnn.artifacts.outputs import with_output
from lmgnn.distributed.group import InProcess
from lmgnn.errors import UserError, WorkerLost
from lmgnn.experiments.seeds import train_seeds
from lmgnn.pipeline.driver import train
from lmgnn.training.worker import Worker
from tests.support import predictions, stages_on, stopped, topic_graph, write_tables

EVERY_STEP = ["checkpoint_seconds=0", "gnn.epochs=3", "gnn.batch_size=40", "encoder.batch_size=40"]


def learned(metrics):
    return [phase | {"seconds": 0} for phase in metrics["phases"]]


def files(config):
    return {path.name: path.read_bytes() for path in (config.output / "checkpoint.lmgnn").iterdir()}


@pytest.mark.parametrize(
    "settings",
    [
        "rounds=2 encoder.unlabelled_ratio=0.5 encoder.epochs=2",
        "gnn.name=sagn gnn.norm=batch scr.weight=1 scr.start=1 scr.threshold=0",
        "gnn.name=revgat gnn.optimizer=rmsprop gnn.warmup_steps=2 method=glem",
        "method=joint gnn.name=gat gnn.patience=1",
        "method=finetune encoder.lora_rank=2",
    ],
)
def test_a_run_that_is_stopped_again_and_again_equals_a_calm_one(configure, tmp_path, settings):
    calm = configure(*EVERY_STEP, *settings.split(), "checkpoint_seconds=999", f"output={tmp_path / 'calm'}")
    config, stops = configure(*EVERY_STEP, *settings.split(), "cache=none"), 0
    while (metrics := stopped(config, after="phase", times=4)) is None:
        stops += 1
    assert stops >= 2
    assert learned(metrics) == learned(train(calm))
    assert predictions(config) == predictions(calm)
    assert not (config.output / "checkpoint.lmgnn").exists()


def test_embedding_goes_on_from_its_last_shard(configure, tmp_path):
    write_tables(tmp_path, *topic_graph(1100))
    config = configure("method=frozen", "gnn.epochs=1", "cache=none")
    stopped(config, after="embeddings")
    assert {"embed (loaded)", "embed"} <= set(train(config)["stages"])
    train(calm := configure("method=frozen", "gnn.epochs=1", f"output={tmp_path / 'calm'}"))
    assert predictions(config) == predictions(calm)


def test_changed_settings_data_or_encoder_are_not_resumed(configure, tmp_path, tiny_bert):
    encoder = f"encoder.name={shutil.copytree(tiny_bert, tmp_path / 'encoder')}"
    stopped(config := configure(*EVERY_STEP, encoder), after="phase1-step")
    before = files(config)
    with pytest.raises(UserError, match=r"its gnn\.lr was 0\.01 and is now 0\.5"):
        train(configure(*EVERY_STEP, encoder, "gnn.lr=0.5"))

    nodes, edges = topic_graph()
    write_tables(tmp_path, nodes | {"text": ["changed", *nodes["text"][1:]]}, edges)
    with pytest.raises(UserError, match="content of its data has changed"):
        train(config)

    write_tables(tmp_path, nodes, edges)
    weights = load_file(path := tmp_path / "encoder" / "model.safetensors")
    save_file({name: array + 1e-3 for name, array in weights.items()}, path)
    with pytest.raises(UserError, match="content of its encoder has changed"):
        train(config)
    assert files(config) == before

    fresh = configure(*EVERY_STEP, encoder, f"output={tmp_path / 'fresh'}")
    assert learned(train(configure(*EVERY_STEP, encoder, "overwrite=true"))) == learned(train(fresh))


def test_settings_that_only_save_memory_may_change(configure, capsys):
    stopped(configure(*EVERY_STEP), after="phase2-step")
    train(configure(*EVERY_STEP, "encoder.micro_batch_size=7", "overwrite=true"))
    assert "Going on from step 1 of phase 2." in capsys.readouterr().out


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"\xff" * 9, lambda b: b""]
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_stands_in(configure, tmp_path, capsys, damage):
    stopped(config := configure(*EVERY_STEP, "method=frozen"), after="phase1-step", times=3)
    *_, latest = sorted(config.output.glob("*/phase1-step*"))
    latest.write_bytes(damage(latest.read_bytes()))
    with pytest.raises(UserError, match=f"{latest.name} is damaged"):
        train(config)
    latest.unlink()
    train(config)
    assert "Going on from step 2 of phase 1." in capsys.readouterr().out
    train(calm := configure(*EVERY_STEP, "method=frozen", f"output={tmp_path / 'calm'}"))
    assert predictions(config) == predictions(calm)


def test_work_is_never_used_or_deleted_for_want_of_its_identity(configure):
    stopped(config := configure(*EVERY_STEP), after="phase1-step")
    first, second = config.output.glob("*/run*")
    first.write_bytes(b"")
    stopped(config, after="phase1-step")
    second.write_bytes(b"")
    with pytest.raises(UserError, match="the record of its settings is damaged"):
        train(config)
    assert "phase1-step0000000002.safetensors" in files(config)


def test_a_pause_does_not_load_the_encoder_again(configure, tmp_path, tiny_bert):
    folder = shutil.copytree(tiny_bert, tmp_path / "encoder")
    run = stages_on(
        InProcess(
            configure(*EVERY_STEP, "metric=accuracy", "method=finetune", f"encoder.name={folder}"), Worker
        ),
        tmp_path,
    )
    shutil.rmtree(folder)
    assert run.encoder_phase(1, run.pretrained, run.gold).record.valid > 0


@pytest.mark.parametrize("change", ["encoder", "metric"])
def test_a_finished_seed_does_not_stand_for_another_run(configure, tmp_path, tiny_bert, change):
    folder = shutil.copytree(tiny_bert, tmp_path / "encoder")
    settings = ["method=frozen", "gnn.epochs=1", f"encoder.name={folder}", "metric=macro_f1"]
    train_seeds(configure(*settings), 1)
    if change == "encoder":
        weights = load_file(folder / "model.safetensors")
        save_file({name: array + 1e-3 for name, array in weights.items()}, folder / "model.safetensors")
    with pytest.raises(UserError, match="already holds a run"):
        train_seeds(configure(*settings, *["metric=null"] * (change == "metric")), 1)


def test_what_was_made_from_deleted_weights_goes_too(configure):
    stopped(config := configure(*EVERY_STEP), after="phase3-step")
    next(config.output.glob("*/phase2-step*")).unlink()
    stopped(config, after="phase2-step")
    assert [name for name in files(config) if name.startswith(("phase2", "phase3"))] == [
        "phase2-step0000000001.safetensors"
    ]


@contextmanager
def room_for(size):
    """The kernel refuses to let a file grow past `size`, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("last", ["phase2-step", "phase4-seconds"], ids=["in a phase", "at the end"])
def test_a_full_disk_leaves_the_checkpoint_whole(configure, last):
    stopped(config := configure(*EVERY_STEP), after=last)
    before = files(config)
    with pytest.raises(UserError, match=r"Cannot write .*File too large"), room_for(1_000_000):
        train(config)
    assert files(config) == before
    assert [path.name for path in config.output.iterdir()] == ["checkpoint.lmgnn"]
    assert train(config)["valid"] > 0.5


def test_a_loss_that_is_not_finite_leaves_the_phases_before_it(configure):
    with pytest.raises(UserError, match="diverged"):
        train(config := configure("encoder.lr=1e30"))
    assert "phase1-logits-00000.safetensors" in files(config)


def test_too_little_memory_gets_a_message(configure):
    with pytest.raises(UserError, match="A machine ran out of memory"):
        train(configure(f"gnn.hidden={2**42}"))


@pytest.mark.parametrize("seeds", [None, 2])
def test_without_an_output_the_same_command_finds_its_unfinished_run(configure, tmp_path, monkeypatch, seeds):
    def command(*more):
        return with_output(configure(*EVERY_STEP, "method=frozen", "output=null", *more), "topics", seeds)

    monkeypatch.chdir(tmp_path)
    first = command()
    if seeds:
        train_seeds(first, 1)
    else:
        stopped(first, after="phase1-step")
    assert (str(command().output), str(command("gnn.name=gcn").output)) == ("runs/topics", "runs/topics-2")
    train_seeds(first, seeds) if seeds else train(first)
    assert str(command().output) == "runs/topics-2"


def test_losses_without_progress_end_the_run(configure, monkeypatch, capsys):
    def lose(run):
        raise WorkerLost("the cause")

    monkeypatch.setattr("lmgnn.pipeline.driver.run_rounds", lose)
    with pytest.raises(UserError, match=r"lost 5 times without progress.*the cause"):
        train(configure())
    assert capsys.readouterr().out.count("Forming a new group") == 4
