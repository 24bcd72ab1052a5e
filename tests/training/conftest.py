import pytest

from lmgnn.data.sources import load_dataset
from lmgnn.results.display import Display
from lmgnn.runtime.group import InProcess
from lmgnn.stages import Stages


@pytest.fixture
def stages(configure):
    def stages(*overrides):
        config = configure("metric=accuracy", *overrides)
        return Stages(InProcess(config), load_dataset(config), Display())

    return stages
