"""These tests need no network. They run on a GPU if there is one, and otherwise on a stand-in for one."""

from dataclasses import replace

import pytest
import torch

from lmgnn.graph import devices
from lmgnn.tools.doctor.models import MODELS, NO_DROPOUT


@pytest.fixture
def counting(monkeypatch):
    """The stand-in, whatever the machine has."""
    from tests.gpu import stand_in

    if torch.cuda.is_available():
        pytest.skip("the stand-in would become the process's accelerator")
    stand_in.install(monkeypatch)
    return stand_in


@pytest.fixture
def gpu(request):
    if not torch.cuda.is_available():
        request.getfixturevalue("counting")
    return devices.GPU


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """A small random encoder of each kind, with its shape."""
    shapes = {
        each.kind: replace(each.small(), settings=each.small().settings | NO_DROPOUT)
        for each in MODELS.values()
    }
    modern = {"vocab_size": 1000, "pad_token_id": 0, "local_attention": 8, "initializer_range": 0.1}
    shapes["modernbert"] = replace(shapes["bert"], kind="modernbert", settings=modern)
    found = {}
    for kind, shape in shapes.items():
        shape.save(folder := tmp_path_factory.mktemp(kind))
        found[kind] = str(folder), shape
    return found
