"""The kernels that run an encoder on a CPU, against torch's and transformers' own results."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoTokenizer

from lmgnn.config import EncoderConfig
from lmgnn.nn.encoders.cpu.attention import attend_packed
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.linear import matmul
from tests.support import ESM2, topic_graph

TEXTS = pa.array([*topic_graph(20)[0]["text"], "", "goal " * 70])
PROTEINS = pa.array(["MKTAYIAKQRQISFVKSHFSRQ", "GG", "LEERLGLIEVQ" * 7, "MALWMRLLPLLALLALWGPDPAAA"])


def plain_attention(x, offsets, reach):
    places = torch.arange(x.shape[1])
    window = torch.bucketize(places, torch.tensor(offsets), right=True)
    allowed = (window[:, None] == window) & ((places[:, None] - places).abs() <= (reach or len(places)))
    query, key, value = x.transpose(1, 2)
    return ((0.3 * query @ key.mT).masked_fill(~allowed, -torch.inf).softmax(dim=2) @ value).transpose(0, 1)


def attended(x, offsets, rate, reach):
    return attend_packed(x.transpose(0, 1).flatten(1), offsets, x.shape[3], 0.3, rate, reach).view_as(x[0])


def with_gradient(function, x):
    result = function(x := x.clone().requires_grad_())
    return result, *torch.autograd.grad(result.sin().sum(), x)


@given(
    st.lists(st.integers(1, 70), min_size=1, max_size=4),
    st.sampled_from([16, 48]),
    st.sampled_from([None, 5]),
)
def test_attention_and_its_gradients_follow_the_formula(lengths, width, reach):
    offsets, x = np.cumsum([0, *lengths]), torch.randn(3, sum(lengths), 2, width)
    ours = with_gradient(lambda x: attended(x, offsets, 0.0, reach), x)
    assert_close(ours, with_gradient(lambda x: plain_attention(x, offsets, reach), x), atol=1e-4, rtol=1e-4)


def test_attention_drops_weights_at_its_rate_and_the_same_ones_backwards():
    x, offsets = torch.randn(3, 96, 2, 48), np.array([0, 48, 96])

    def dropped(x):
        torch.manual_seed(1)
        return attended(x, offsets, 0.25, None)

    probe = torch.stack([0 * x[0], 0 * x[1], torch.eye(48).repeat(2, 1)[:, None].expand(-1, 2, -1)])
    kept = (dropped(probe) > 1e-6).float()  # [queries, heads, keys]
    assert kept.mean() == pytest.approx(0.75, abs=0.02)
    assert len(kept.flatten(0, 1).unique(dim=0)) == 192

    def plain(x):
        query, key, value = x.unflatten(1, (2, 48)).transpose(2, 3)
        weights = (0.3 * query @ key.mT).softmax(dim=3) * kept.unflatten(0, (2, 48)).transpose(1, 2) / 0.75
        return (weights @ value).transpose(1, 2).flatten(0, 1)

    assert_close(with_gradient(dropped, x), with_gradient(plain, x), atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def models(families, tmp_path_factory):
    config = AutoConfig.for_model("distilbert", dim=32, n_heads=2, n_layers=2, hidden_dim=64)
    AutoModel.from_config(config).save_pretrained(folder := tmp_path_factory.mktemp("distilbert"))
    AutoTokenizer.from_pretrained(families["bert"]).save_pretrained(folder)
    return families | {"distilbert": folder, "esm": ESM2}


@torch.no_grad()
def embedded(name, texts, **settings):
    encoder = Encoder(EncoderConfig(name=str(name), **settings)).eval()
    assert encoder.fuses
    tokens = encoder.tokenizer(texts)
    singles = [encoder(tokens, np.array([node])) for node in range(len(texts))]
    return encoder(tokens, np.arange(len(texts))), torch.cat(singles)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "esm"])
def test_fused_layers_give_what_transformers_does(models, family):
    texts, name = PROTEINS if family == "esm" else TEXTS, models[family]
    inputs = AutoTokenizer.from_pretrained(name)(
        texts.to_pylist(),
        padding=True,
        truncation=True,
        max_length=128,
        return_token_type_ids=False,
        return_tensors="pt",
    )
    mask = inputs["attention_mask"][..., None]
    expected = ((AutoModel.from_pretrained(name)(**inputs)[0] * mask).sum(1) / mask.sum(1)).detach()
    assert_close(embedded(name, texts, precision="fp32")[0], expected, atol=1e-4, rtol=1e-4)
    for settings, least in [({"precision": "bf16"}, 0.9995), ({"int8": True}, 0.998)]:
        assert torch.cosine_similarity(embedded(name, texts, **settings)[0], expected).min() > least


def test_int8_gives_a_text_one_embedding_in_any_batch_and_on_any_cpu(tiny_bert, monkeypatch):
    together, alone = embedded(tiny_bert, TEXTS, int8=True)
    assert_close(together, alone, atol=1e-5, rtol=0)
    monkeypatch.setattr("lmgnn.nn.encoders.cpu.layer.has_int8", lambda: False)
    assert_close(embedded(tiny_bert, TEXTS, int8=True)[0], together, atol=1e-5, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"top_layers": 1}, {"lora_rank": 2}], ids=str)
def test_fused_layers_follow_the_tuning(tiny_bert, settings):
    encoder = Encoder(EncoderConfig(name=str(tiny_bert), precision="fp32", **settings)).eval()
    tokens, nodes = encoder.tokenizer(TEXTS), np.arange(8)
    fused = torch.no_grad()(lambda: encoder.eval()(tokens, nodes))
    before = fused()
    encoder.train()(tokens, nodes).sin().sum().backward()
    torch.optim.Adam([p for p in encoder.parameters() if p.requires_grad], 0.01).step()
    assert (fused() - before).abs().max() > 0.01
    assert_close(fused(), encoder(tokens, nodes), atol=1e-4, rtol=1e-4)


def test_a_large_product_and_its_gradients_are_torchs():
    x = torch.randn(300, 3, 200)
    ours, plain = (with_gradient(lambda x, f=f: f(x[:, 0], x[:200, 1]) / 20, x) for f in (matmul, torch.mm))
    assert_close(ours, plain, atol=1e-4, rtol=1e-4)
