"""The GPU's results against the CPU's."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import lmgnn
from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.cli import app
from lmgnn.config import EncoderConfig, variants
from lmgnn.distributed.rates import matrix_rate
from lmgnn.graph import attention
from lmgnn.graph.device_sampling import draws_alike
from lmgnn.nn.encoders.attention import flash_fault, fused_fault
from lmgnn.nn.encoders.encoder import FLASH, FUSED, PADDED, Encoder
from lmgnn.tools.doctor.checks import BF16_TOLERANCE, TOLERANCE, encoder_error, graph_errors
from lmgnn.tools.doctor.models import MODELS
from tests.pipeline.test_pinned import CASES, measure, tables

WITHOUT_DROPOUT = {"dropout": 0, "input_dropout": 0, "precision": "fp32"}


def test_the_cases_cover_every_variant():
    named = {
        value
        for case in CASES.values()
        for part in case.values()
        for value in (part.values() if isinstance(part, dict) else [part])
        if isinstance(value, str)
    }
    choices = {*variants.TASKS, *variants.METHODS, *variants.BACKBONES, *variants.DEBIASERS}
    assert choices - named == {"node", "own", "none"}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_run_learns_what_it_does_on_the_cpu(gpu, name, tmp_path_factory):
    case = CASES[name]
    reads = variants.BACKBONES[case.get("gnn", {}).get("name", "sage")].settings
    gnn = WITHOUT_DROPOUT | ({"edge_dropout": 0} if "gnn.edge_dropout" in reads else {})
    expected, found = (
        measure(name, tmp_path_factory.mktemp("run"), gnn, gpus_per_worker=gpus) for gpus in (0, 1)
    )
    loose = "encoder" in case  # whose dropout draws other numbers on a GPU
    np.testing.assert_allclose(found["losses"], expected["losses"], rtol=0.2 if loose else 0.01)
    np.testing.assert_allclose(found["predictions"], expected["predictions"], atol=0.2 if loose else 0.02)


@pytest.mark.parametrize("name", ["node ld gamlp", "link frozen", "edge frozen", "graph ciga"])
def test_a_saved_run_predicts_on_the_gpu(gpu, name, tmp_path, monkeypatch):
    measure(name, tmp_path)
    nodes, edges = tables(CASES[name].get("task"))
    on_gpu = lmgnn.load(tmp_path / "run")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    on_cpu = lmgnn.load(tmp_path / "run")
    assert (on_gpu.here.worker.device, on_cpu.here.worker.device.type) == (gpu, "cpu")
    found, expected = (run.predict(nodes, edges, known_ids="separate")["score"] for run in (on_gpu, on_cpu))
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_sampling_propagation_and_every_backbone(gpu, monkeypatch):
    monkeypatch.setattr(attention, "EDGES_AT_ONCE", 100)
    assert {name: error for name, error in graph_errors(gpu) if not error < TOLERANCE} == {}


@pytest.mark.parametrize("kind", ["bert", "deberta", "esm", "modernbert"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_encoder_equals_transformers_on_the_cpu(gpu, encoders, kind, precision):
    folder, shape = encoders[kind]
    encoder = Encoder(EncoderConfig(name=folder, max_length=512, precision=precision)).to(gpu)
    assert encoder.attention == (FUSED if kind == "deberta" else FLASH if precision == "bf16" else PADDED)
    assert encoder_error(encoder, shape.tokens(5)) < (BF16_TOLERANCE if precision == "bf16" else TOLERANCE)


def test_flash_attention_that_fails_or_is_wrong_is_not_used(counting, gpu, monkeypatch):
    assert (flash_fault(gpu, 16), flash_fault(gpu, 12)) == (None, "head_size must be a multiple of 8")
    right = counting.attention_by_text
    monkeypatch.setattr(counting, "attention_by_text", lambda *given: right(*given[:-1], None))  # no window
    assert "differs" in flash_fault(gpu, 24)


def test_fused_attention_that_is_wrong_is_not_used(gpu, encoders, monkeypatch):
    folder, shape = encoders["deberta"]
    monkeypatch.setattr("lmgnn.nn.encoders.encoder.fused_fault", fused_fault.__wrapped__)
    monkeypatch.setattr(
        "lmgnn.nn.encoders.attention.scaled_dot_product_attention", lambda q, k, v, *_, scale: v
    )
    encoder = Encoder(EncoderConfig(name=folder, max_length=512, precision="fp32")).to(gpu)
    assert "fused attention fails: its result differs" in encoder.attention
    assert encoder_error(encoder, shape.tokens(3)) < TOLERANCE


def test_a_rehearsal_saves_a_checkpoint_within_a_phase_and_the_log_has_the_workers_notes(
    gpu, tmp_path, monkeypatch, capsys
):
    saved, save = [], Checkpoint.save_progress
    monkeypatch.setattr(
        Checkpoint,
        "save_progress",
        lambda self, n, position, each: saved.append(position.finished) or save(self, n, position, each),
    )
    nodes, edges = tables("node")
    lmgnn.train(
        nodes=nodes,
        edges=edges,
        encoder=None,
        gnn={"batch_size": 8},
        rehearsal=True,
        workers=0,
        report=False,
        output=tmp_path / "run",
    )
    assert saved == [False, True]
    assert "The GNN's inputs are kept on the GPU.\nSampling is on the GPU." in capsys.readouterr().out


def test_the_stand_in_refuses_mixed_devices_as_cuda_does(gpu):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=gpu) + torch.ones(2)
    with pytest.raises((TypeError, RuntimeError)):
        np.asarray(torch.ones(2, device=gpu))


@pytest.mark.slow
def test_the_doctor_passes_and_notices_a_fault(gpu, monkeypatch, tmp_path):
    from lmgnn.tools.doctor import examination

    def examined(*settings):
        result = CliRunner().invoke(app, ["doctor", "--json", "workers=0", *settings])
        return result.exit_code, json.loads(result.stdout)

    monkeypatch.setattr(examination, "MODELS", {"tiny": replace(MODELS["BERT-base"].small(), texts=2)})
    monkeypatch.setattr(examination, "COMPILING_SECONDS", 0)
    monkeypatch.setattr(examination, "matrix_rate", lambda device, bf16, size: matrix_rate(device, bf16, 256))
    status, found = examined(f"output={tmp_path / 'runs' / 'a'}")
    (worker,) = found["workers"]
    assert (status, found["passed"], list(tmp_path.iterdir())) == (0, True, [])
    assert worker["encoders"]["tiny"]["attention"] == FLASH
    assert worker["encoders"]["tiny"]["training"]["plain"]["tokens_per_second"] > 0

    (tmp_path / "file").touch()
    monkeypatch.setattr(examination, "MODELS", {})
    monkeypatch.setattr("lmgnn.graph.device_sampling.SPLITMIX", [1, 2, 3])
    monkeypatch.setattr("lmgnn.tools.doctor.checks.draws_alike", draws_alike.__wrapped__)
    status, found = examined(f"output={tmp_path / 'file' / 'a'}")
    assert [check["name"] for check in found["workers"][0]["checks"] if not check["passed"]] == ["sampling"]
    assert (status, found["storage"]["output"]["passed"], found["storage"]["cache"]["passed"]) == (
        1,
        False,
        True,
    )
