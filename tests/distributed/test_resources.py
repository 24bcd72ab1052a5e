import pytest

from lmgnn.config.recipes import load_config
from lmgnn.distributed.resources import allot
from lmgnn.errors import UserError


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
