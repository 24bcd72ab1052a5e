import pytest
import torch
from hypothesis import settings
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertTokenizer

from lmgnn.config.recipes import ignored_settings, read_settings, validate, without
from lmgnn.datasets.synthetic import WORDS
from tests.ogb_miniatures import published_files, serve
from tests.support import ESM2, TINY_BERT, TOPICS, topic_graph, write_tables

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    items.sort(
        key=lambda item: item.path.parent.name == "gpu"
    )  # last, since its stand-in stays in the process


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.setenv("LMGNN_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A real pretrained BERT in a folder, without dropout, so that two runs can be compared step by step.

    It keeps its commonest words and those of the tests' graphs, since the rest would slow every run.
    """
    folder = tmp_path_factory.mktemp("tiny-bert")
    model = AutoModel.from_pretrained(TINY_BERT, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    numbers = AutoTokenizer.from_pretrained(TINY_BERT).get_vocab()
    topics = {word for words in TOPICS.values() for word in words} | {*WORDS, "word", "topic", "text"}
    words = sorted((w for w, n in numbers.items() if n < 2500 or len(w) == 3 or w in topics), key=numbers.get)
    rows = model.get_input_embeddings().weight[[numbers[word] for word in words]]
    model.set_input_embeddings(torch.nn.Embedding.from_pretrained(rows, freeze=False, padding_idx=0))
    model.config.vocab_size = len(words)
    model.save_pretrained(folder)
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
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
        report: false
        workers: 0
        cpus_per_worker: 1
        gpus_per_worker: 0
        output: {tmp_path / "run"}
    """)
    return path


@pytest.fixture
def configure(recipe):
    """The recipe with overrides, less those that its method or backbone does not read."""

    def configure(*overrides):
        settings = read_settings(recipe, overrides)
        return validate(without(settings, ignored_settings(settings)))

    return configure


@pytest.fixture
def server():
    with serve(published_files()) as server:
        yield server


@pytest.fixture(scope="session")
def families(tmp_path_factory, tiny_bert):
    """A folder for each family of encoders. All but BERT are tiny and untrained; none has dropout."""
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    size |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    relative = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
    texts = [*topic_graph()[0]["text"], *WORDS]  # RoBERTa's kind of tokenizer, which DeBERTa has too
    bpe = AutoTokenizer.from_pretrained("FacebookAI/roberta-base").train_new_from_iterator([texts], 1000)
    words = size | {"vocab_size": len(bpe), "pad_token_id": bpe.pad_token_id}
    parts = {
        "roberta": (AutoConfig.from_pretrained("FacebookAI/roberta-base", **words), bpe),
        "deberta": (AutoConfig.for_model("deberta", **words, **relative), bpe),
        "deberta-v2": (AutoConfig.for_model("deberta-v2", **words, **relative), bpe),
        "esm": (AutoConfig.from_pretrained(ESM2, **size), AutoTokenizer.from_pretrained(ESM2)),
    }
    folders = {"bert": tiny_bert}
    for name, (config, tokenizer) in parts.items():
        folders[name] = tmp_path_factory.mktemp(name)
        AutoModel.from_config(config).save_pretrained(folders[name])
        tokenizer.save_pretrained(folders[name])
    return folders
