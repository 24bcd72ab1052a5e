import pytest
from hypothesis import settings
from transformers import AutoModel, AutoTokenizer

from lmgnn.recipes import load_config
from tests.support import TINY_BERT, topic_graph, write_tables

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_outside_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A real pretrained BERT in a folder, without dropout, so that two runs can be compared step by step."""
    folder = tmp_path_factory.mktemp("tiny-bert")
    model = AutoModel.from_pretrained(TINY_BERT, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(TINY_BERT).save_pretrained(folder)
    return folder


@pytest.fixture
def recipe(tmp_path, tiny_bert):
    """A config file for a quick run in this process, beside the small graph that it names."""
    write_tables(tmp_path, *topic_graph())
    path = tmp_path / "topics.yaml"
    path.write_text(f"""
        data: {{nodes: nodes.csv, edges: edges.csv}}
        encoder: {{name: {tiny_bert}, max_length: 16, lr: 3e-4, precision: fp32}}
        gnn: {{hidden: 32, epochs: 12, batch_size: 32, lr: 0.01}}
        workers: 0
        cpus_per_worker: 1
        gpus_per_worker: 0
        output: {tmp_path / "run"}
    """)
    return path


@pytest.fixture
def configure(recipe):
    return lambda *overrides: load_config(recipe, overrides)
