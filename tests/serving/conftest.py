import pytest

import lmgnn
from tests.support import QUICK, topic_graph


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tiny_bert):
    """A blended run on the first 120 nodes of the topic graph; and the other nodes, with their edges."""
    nodes, edges = topic_graph()
    old = [max(pair) < "0120" for pair in zip(*edges.values(), strict=True)]
    seen, unseen = (
        {
            name: [cell for cell, flag in zip(cells, old, strict=True) if flag == wanted]
            for name, cells in edges.items()
        }
        for wanted in (True, False)
    )
    run = lmgnn.train(
        nodes={name: cells[:120] for name, cells in nodes.items()},
        edges=seen,
        encoder={"name": tiny_bert, "max_length": 16, "precision": "fp32", "lora_rank": 2, "lr": 1e-3},
        output=tmp_path_factory.mktemp("trained") / "run",
        **QUICK | {"method": "finetune"},
    )
    return run, {name: cells[120:] for name, cells in nodes.items()}, unseen
