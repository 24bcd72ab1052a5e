import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from lmgnn.benchmarks.memory import peak_megabytes
from lmgnn.config import EncoderConfig
from lmgnn.distributed.ranks import Ranks
from lmgnn.errors import UserError
from lmgnn.io.sharded import LocalRef
from lmgnn.nn.encoders.compiling import compiled
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.files import model_files
from lmgnn.nn.encoders.fingerprint import fingerprint
from lmgnn.nn.encoders.tokens import Tokens
from lmgnn.nn.encoders.tuning import activation_bytes
from lmgnn.tools.doctor.models import MODELS
from lmgnn.training.worker import Worker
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


@pytest.mark.parametrize("family", ["bert", "deberta", "esm"])
@pytest.mark.parametrize("bf16", [False, True])
def test_the_estimate_of_activations_is_near_what_autograd_keeps(families, family, bf16):
    encoder = build(families[family], precision="bf16" if bf16 else "fp32").train()

    def kept(texts):
        sizes, tokens = {}, Tokens(np.full(30 * texts, 5), 30 * np.arange(texts + 1), 0)
        note = lambda x: sizes.update({x.untyped_storage().data_ptr(): x.untyped_storage().nbytes()}) or x  # noqa: E731
        with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
            encoder(tokens, np.arange(texts))
        return sum(sizes.values())

    expected = activation_bytes(encoder.transformer.config, 2, bf16, 32 * (family == "deberta"), False)
    assert 0.55 * expected < (kept(16) - kept(8)) / (8 * 32) < expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "checkpointing"), [("BERT-base", False), ("DeBERTa-base", False), ("ESM2-650M", True)]
)
def test_every_layer_runs_compiled_from_a_few_graphs(kind, checkpointing, tmp_path, monkeypatch):
    graphs, calls = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda *arguments: calls.append(graph) or graph(*arguments)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    (shape := replace(MODELS[kind].small(), layers=10, width=16, mean_length=8)).save(tmp_path)
    encoder, tokens = build(tmp_path, checkpointing=checkpointing), shape.tokens(12)
    with compiled(encoder, encoder.prepare(tokens, np.arange(3))) as fault:
        for count in range(4, 12):
            calls.clear()
            vectors = encoder.train()(tokens, np.arange(count))
            assert (fault, len(calls)) == (None, 10)
            vectors.sum().backward()
    assert len(graphs) <= 6
    assert "forward" not in vars(encoder.transformer.encoder.layer[0])


@pytest.mark.parametrize(
    "wrong", [lambda layer: lambda *a, **k: 1 / 0, lambda layer: lambda *a, **k: -layer(*a, **k)]
)
def test_layers_that_fail_or_differ_when_compiled_run_plain(tiny_bert, monkeypatch, wrong):
    monkeypatch.setattr(torch, "compile", lambda layer, dynamic: wrong(layer))
    expected, _ = backward(encoder := build(tiny_bert))
    with compiled(encoder, encoder.prepare(encoder.tokenizer(pa.array(TEXTS)), np.arange(3))) as fault:
        assert fault in ("division by zero", "its result differs from the plain one")
        assert_close(backward(encoder)[0], expected)


def test_a_worker_loads_the_encoder_from_the_drivers_files(tiny_bert, configure, tmp_path):
    shutil.copytree(tiny_bert, folder := tmp_path / "model")
    (folder / "checkpoint-500").mkdir()
    for name in ("model.onnx", "pytorch_model.bin", "checkpoint-500/model.safetensors"):
        (folder / name).touch()
    for name in (folder, "sentence-transformers/all-MiniLM-L6-v2"):
        config = configure(f"encoder.name={name}")
        expected, files = fingerprint(Encoder(config.encoder)), model_files(config.encoder)
        worker = Worker(configure("encoder.name=absent"), Ranks())
        worker.encoder_files = {worker.config.encoder.name: LocalRef(files)}
        assert fingerprint(worker.encoder(None)) == expected
        assert [each for each in files if not each.endswith((".json", ".txt", ".md"))] == [
            "model.safetensors"
        ]
