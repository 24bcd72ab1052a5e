import pytest

from lmgnn.config.recipes import load_config
from lmgnn.distributed.resources import allot, visible_gpus
from lmgnn.errors import UserError
from lmgnn.training.speedup import StepTimes


@pytest.mark.parametrize(
    ("overrides", "gpus", "expected"),
    [
        (["workers=null"], 0, (1, 16, 0)),
        (["workers=null"], 4, (4, 4, 1)),
        (["workers=null", "gpus_per_worker=0"], 4, (1, 16, 0)),
        (["workers=0"], 1, (0, 16, 1)),
        (["workers=32"], 0, (32, 1, 0)),
    ],
)
def test_open_settings_follow_the_machine(overrides, gpus, expected):
    config = allot(load_config("demo", overrides), 16, gpus)
    assert (config.workers, config.cpus_per_worker, config.gpus_per_worker) == expected


def test_too_few_gpus_are_refused():
    with pytest.raises(UserError, match="needs 2 GPUs and this machine has 1"):
        allot(load_config("demo", ["workers=2", "gpus_per_worker=1"]), 16, 1)


def test_a_worker_sees_its_own_gpu_first_and_then_the_others_of_its_machine():
    places = [("a", "2"), ("b", "0"), ("a", "5"), ("a", "3")]
    assert [visible_gpus(places, rank) for rank in range(4)] == ["2,5,3", "0", "5,2,3", "3,2,5"]


def test_one_worker_is_faster_than_four_behind_a_slow_link():
    """DeBERTa's step of 0.2 s, with an all-reduce of 0.5 s between machines or of 5 ms within one."""
    slow, fast = (StepTimes.of(0.2, 0.01, transfer, 4) for transfer in (0.5, 0.005))
    assert (slow.together, fast.together, fast.alone) == pytest.approx((0.5 + 0.05 / 3, 0.05, 0.2))
