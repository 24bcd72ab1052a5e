import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from lmgnn.benchmarks.memory import peak_megabytes
from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.nn.encoders.encoder import Encoder
from tests.support import FAMILIES

TEXTS = ["a long text about several things " * 6, "short", ""]


def build(folder, **settings):
    return Encoder(EncoderConfig(name=str(folder), **{"precision": "fp32"} | settings))


def backward(encoder):
    vectors = encoder.train()(encoder.tokenizer(pa.array(TEXTS)), np.arange(3))
    vectors.sin().sum().backward()
    return vectors, {name: p.grad for name, p in encoder.named_parameters() if p.requires_grad}


@pytest.mark.parametrize("family", FAMILIES)
def test_mixed_precision_is_close_to_float32(families, family):
    exact, mixed = (backward(build(families[family], precision=p)) for p in ("fp32", "bf16"))
    assert 0 < (exact[0] - mixed[0]).abs().max() < 0.1
    gradients = [torch.cat([g.flatten() for g in result[1].values()]) for result in (exact, mixed)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


@pytest.mark.parametrize("family", FAMILIES)
def test_checkpointing_keeps_the_gradients(families, family):
    assert_close(*(backward(build(families[family], top_layers=2, checkpointing=on)) for on in (False, True)))


def test_checkpointing_saves_memory(tiny_bert):
    encoders = [build(tiny_bert, checkpointing=on).train() for on in (False, True)]
    tokens = encoders[0].tokenizer(pa.array(["word " * 120] * 16))
    plain, saving = (peak_megabytes(lambda e=e: e(tokens, np.arange(16)).sum().backward()) for e in encoders)
    assert saving < 0.75 * plain


def test_only_the_top_layers_are_tuned(tiny_bert):
    _, gradients = backward(build(tiny_bert, top_layers=1))
    assert len(gradients) == 16
    assert all(".layer.1." in name for name in gradients)
    with pytest.raises(UserError, match="has 2 layers"):
        build(tiny_bert, top_layers=3)


@pytest.mark.parametrize("family", FAMILIES)
def test_lora_starts_as_the_pretrained_model_and_is_merged_on_saving(families, family, tmp_path):
    encoder = build(families[family], lora_rank=2)
    before, gradients = backward(encoder)
    assert all("lora_" in name and gradient is not None for name, gradient in gradients.items())
    assert_close(before, backward(build(families[family]))[0])

    torch.optim.Adam(encoder.parameters(), 0.01).step()
    encoder.save(tmp_path)
    after = backward(encoder)[0]
    assert not torch.allclose(before, after, atol=1e-3)
    assert_close(backward(build(tmp_path))[0], after, atol=1e-4, rtol=0)
