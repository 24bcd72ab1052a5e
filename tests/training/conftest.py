import pytest

from lmgnn.distributed.group import InProcess
from lmgnn.training.worker import Worker
from tests.support import stages_on


@pytest.fixture
def stages(configure, tmp_path):
    return lambda *overrides: stages_on(InProcess(configure("metric=accuracy", *overrides), Worker), tmp_path)
