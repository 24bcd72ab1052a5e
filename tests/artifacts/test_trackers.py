import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lmgnn.pipeline.driver import train
from tests.support import stopped


def test_tensorboard_gets_each_point_once_though_the_run_resumes(configure):
    config = configure(
        "trackers=tensorboard", "checkpoint_seconds=0", "gnn.epochs=3", "pseudo_labels.nodes=all"
    )
    assert stopped(config, "phase2-step", times=2) is None
    metrics = train(config)
    events = EventAccumulator(str(config.output / "tensorboard.lmgnn")).Reload()

    def curve(tag):
        return {
            "steps": [e.step for e in events.Scalars(tag)],
            "values": pytest.approx([e.value for e in events.Scalars(tag)]),
        }

    gnn, encoder = metrics["phases"][:2]
    assert curve("gnn 0/valid") == {"steps": [1, 2, 3], "values": [each["valid"] for each in gnn["epochs"]]}
    assert curve("encoder 1/loss") == {
        "steps": [1, 2, 3, 4, 5],
        "values": [each["loss"] for each in encoder["trace"]],
    }
    assert sum(each["loss"] for each in encoder["trace"]) / 5 == pytest.approx(encoder["epochs"][0]["loss"])
    assert events.Scalars("encoder 1/hop 2 weight")[-1].value == pytest.approx(encoder["hop_weights"][2])
    assert curve("result/test")["values"] == [metrics["test"]]

    train(configure("method=frozen", "overwrite=true"))
    assert not (config.output / "tensorboard.lmgnn").exists()


@pytest.mark.slow
def test_weights_and_biases_gets_numbers_and_no_text(configure, tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    metrics = train(configure("trackers=wandb", "method=frozen"))
    wandb.teardown()
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    for part in ("gnn 0/valid", "result/test", repr(metrics["phases"][0]["epochs"][0]["loss"])):
        assert part.encode() in log.read_bytes()
    assert b"guitar" not in log.read_bytes()
