import pytest

from lmgnn.runtime.group import InProcess
from tests.support import stages_on


@pytest.fixture
def stages(configure, tmp_path):
    return lambda *overrides: stages_on(InProcess(configure("metric=accuracy", *overrides)), tmp_path)
