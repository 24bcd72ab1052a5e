"""A model's own pooling, prompt and further modules, against sentence-transformers."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose
from pyarrow import parquet
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    LayerNorm,
    Normalize,
    Pooling,
    Transformer,
)

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.fingerprint import fingerprint
from tests.support import TINY_BERT, topic_graph, train_quickly

GRANITE = "ibm-granite/granite-embedding-small-english-r2"
TEXTS = [
    "Bread and cheese",
    "",
    "A long song for piano, drum and guitar, sung in the stadium before the match",
    "x",
]


def saved(folder, base, mode="mean", layers=(), prompt=None, include_prompt=True, lower_case=False):
    transformer = Transformer(str(base), max_seq_length=16, do_lower_case=lower_case)
    pooling = Pooling(transformer.get_embedding_dimension(), mode, include_prompt)
    prompts = (
        {"prompts": {"topic": prompt, "other": "Ask: "}, "default_prompt_name": "topic"} if prompt else {}
    )
    SentenceTransformer(modules=[transformer, pooling, *layers], device="cpu", **prompts).save(
        str(folder), create_model_card=False
    )
    return folder


def ours(name, texts=TEXTS, **settings):
    encoder = Encoder(
        EncoderConfig(name=str(name), **{"max_length": 16, "precision": "fp32"} | settings)
    ).eval()
    with torch.no_grad():
        return encoder, encoder(encoder.tokenizer(pa.array(texts)), np.arange(len(texts))) / encoder.gain


def theirs(name, texts=TEXTS, **options):
    model = SentenceTransformer(str(name), device="cpu", model_kwargs={"dtype": torch.float32})
    model.max_seq_length = 16
    return model.encode(texts, **options)


@pytest.mark.parametrize(
    ("family", "declared"),
    [
        *(
            ("bert", {"mode": mode})
            for mode in ("cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
        ),
        ("bert", {"mode": ("cls", "mean"), "layers": [Dense(256, 24), LayerNorm(24), Normalize()]}),
        ("bert", {"layers": [Dense(128, 8, False, torch.nn.GELU(), use_residual=True)]}),
        ("bert", {"prompt": "The topic of: "}),
        ("roberta", {"prompt": "Topic: ", "include_prompt": False}),
        ("deberta", {"mode": "cls", "prompt": "Topic:", "lower_case": True}),
    ],
)
def test_embeddings_and_the_export_equal_sentence_transformers(families, tmp_path, family, declared):
    folder = saved(tmp_path / "model", families[family], **declared)
    encoder, embeddings = ours(folder)
    assert_allclose(embeddings, expected := theirs(folder), atol=1e-4)
    encoder.save(tmp_path / "export")
    assert_allclose(theirs(tmp_path / "export"), expected, atol=1e-4)
    assert_allclose(ours(tmp_path / "export")[1], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", [GRANITE, "sentence-transformers/all-MiniLM-L6-v2"])
def test_a_published_model_through_a_whole_run(tmp_path, name):
    nodes, edges = topic_graph(30)
    encoder = {"name": name, "max_length": 16, "precision": "fp32"}
    run = train_quickly(tmp_path, nodes=nodes, edges=edges, encoder=encoder, method="frozen")
    expected = theirs(name, nodes["text"])
    assert_allclose(run.embed()["embedding"].to_pylist(), expected, rtol=2e-3, atol=1e-4)
    assert_allclose(theirs(run.folder / "model" / "encoder", nodes["text"]), expected, atol=1e-4)


def test_tuned_modules_are_the_same_in_training_prediction_and_export(tiny_bert, tmp_path):
    folder = saved(tmp_path / "model", tiny_bert, "cls", [Dense(128, 24), Normalize()], "Topic: ")
    nodes, edges = topic_graph(60)
    encoder = {"name": folder, "max_length": 16, "precision": "fp32", "lr": 1e-3}
    run = train_quickly(tmp_path, nodes=nodes, edges=edges, encoder=encoder, method="finetune", blend=False)
    exported = theirs(run.folder / "model" / "encoder", nodes["text"])
    assert not np.allclose(exported, theirs(folder, nodes["text"]), atol=0.01)
    stored = parquet.read_table(run.folder / "embeddings.parquet")
    for table in (stored, run.embed(), run.embed(nodes, known_ids="separate")):
        assert_allclose(table["embedding"].to_pylist(), exported, atol=1e-3)


def test_settings_go_over_what_the_model_declares(tiny_bert, tmp_path):
    folder = saved(tmp_path, tiny_bert, "cls", [Normalize()], "Topic: ")
    assert_allclose(ours(folder, pooling="mean", prompt="none")[1], ours(tiny_bert)[1], atol=1e-5)
    assert_allclose(ours(folder, prompt="other")[1], theirs(folder, prompt_name="other"), atol=1e-4)
    assert_allclose(ours(folder, prompt="query: ")[1], theirs(folder, prompt="query: "), atol=1e-4)
    choices = [{}, {"pooling": "cls"}, {"pooling": "max"}, {"prompt": "other"}]
    assert len({fingerprint(ours(folder, **each)[0]).content for each in choices}) == len(choices)


def test_each_window_has_the_prompt(tiny_bert):
    halves = ["bread cheese soup rice", "piano song drum opera"]
    whole = ours(tiny_bert, [" ".join(halves)], prompt="topic: ", max_length=8, windows=2)[1]
    assert_allclose(whole[0], ours(tiny_bert, halves, prompt="topic: ")[1].mean(dim=0), atol=1e-5)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("modules.json", lambda listed: [*listed, {"type": "planted.Module", "path": "3"}]),
        ("2_Dense/config.json", lambda settings: settings | {"activation_function": "planted.Activation"}),
    ],
)
def test_modules_that_name_code_are_refused(tiny_bert, tmp_path, file, change):
    path = saved(tmp_path, tiny_bert, layers=[Dense(128, 8)]) / file
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    with pytest.raises(UserError, match=r"encoder\.pooling=mean"):
        ours(tmp_path)
    assert ours(tmp_path, pooling="mean")[1].shape == (4, 128)


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_no_kernel_is_fetched_from_the_hub(families, tmp_path, monkeypatch, key):
    file = shutil.copytree(families["deberta"], tmp_path / "model") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {key: "kernels-community/flash-attn"}))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("It used the network."))
    transformer = ours(tmp_path / "model")[0].transformer
    assert not transformer.use_kernels and transformer.config._attn_implementation == "eager"


def test_a_revision_is_pinned(tiny_bert):
    commit = hf_hub_download(TINY_BERT, "config.json").split("/")[-2]
    assert_allclose(ours(TINY_BERT, revision=commit)[1], ours(TINY_BERT)[1], atol=1e-6)
    with pytest.raises(UserError, match="Cannot load the encoder"):
        ours(TINY_BERT, revision="0" * 40)
    with pytest.raises(UserError, match="for a model on the hub"):
        ours(tiny_bert, revision=commit)


def test_a_model_that_keeps_its_first_dimensions(tiny_bert, tmp_path):
    file = saved(tmp_path / "model", tiny_bert, layers=[Normalize()]) / "config_sentence_transformers.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"truncate_dim": 16}))
    encoder, embeddings = ours(file.parent)
    encoder.save(tmp_path / "export")
    assert embeddings.shape == (4, 16)
    for folder in (file.parent, tmp_path / "export"):
        assert_allclose(embeddings, theirs(folder), atol=1e-4)


def test_without_a_network_no_pooling_is_guessed(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"whether .* has modules\.json"):
        ours(GRANITE)
