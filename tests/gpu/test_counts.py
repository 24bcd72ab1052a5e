"""What a training step costs a GPU, as counted by the stand-in: waits, operations and padding."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.graph.device_sampling import DeviceSampler
from lmgnn.graph.devices import to_device
from lmgnn.nn.encoders.encoder import FLASH
from lmgnn.nn.encoders.tuning import is_checkpointing
from lmgnn.tools.doctor.models import MODELS
from lmgnn.training import loop, micro_batches
from tests.pipeline.test_pinned import CASES, measure
from tests.support import topic_graph, train_quickly

SHAPES_FROM_DATA = {"graph diffpool", "graph ciga", "graph stablegnn"}  # whose sizes only the GPU knows


@pytest.fixture
def steps(counting, monkeypatch):
    """A list that gets the counts of each training step, with the rows of its linear layers."""
    found, step = [], loop.Trainer._step

    def counted(self, *args):
        before = Counter(counting.counts)
        counting.rows_multiplied.clear()
        step(self, *args)
        tuned = hasattr(self.objective, "encoder")
        found.append({**counting.counts - before, "tuned": tuned, "rows": list(counting.rows_multiplied)})

    monkeypatch.setattr(loop.Trainer, "_step", counted)
    return found


def test_the_stand_in_counts_waits_and_blocking_copies(counting, gpu):
    before, x = Counter(counting.counts), to_device(np.arange(4.0), gpu)
    x[x > 1], x.sum().item(), x.cpu(), x.unique()
    x[np.arange(2)], torch.ones(2).to(gpu), torch.ones(2).to(gpu, non_blocking=True)
    found = counting.counts - before
    assert (found["host reads"], found["blocking copies"]) == (4, 3)


def tune(folder, encoder, **settings):
    """Fine-tune for an epoch of the topic graph's 75 training nodes, and return the loss."""
    nodes, edges = topic_graph()
    encoder = {"name": encoder, "batch_size": 38, "dropout": 0, "max_length": 64} | settings
    options = {
        "method": "finetune",
        "gnn": {"epochs": 1},
        "blend": False,
        "gpus_per_worker": 1,
        "overwrite": True,
    }
    run = train_quickly(folder, nodes=nodes, edges=edges, encoder=encoder, **options)
    return run.metrics["phases"][0]["epochs"][0]["loss"]


@pytest.mark.parametrize("name", [name for name in CASES if name not in SHAPES_FROM_DATA])
def test_no_step_waits_for_the_gpu(steps, name, tmp_path):
    measure(name, tmp_path, gpus_per_worker=1)
    assert len(steps) > 1
    assert {(step.get("host reads", 0), step.get("blocking copies", 0)) for step in steps} == {(0, 0)}


def test_losses_are_read_once_in_twenty_steps_and_validation_is_sampled_once(counting, tmp_path, monkeypatch):
    reads, fanouts, read, sample = [], [], loop.Trainer._read, DeviceSampler.sample
    monkeypatch.setattr(
        loop.Trainer, "_read", lambda self, n: reads.append(len(self.unread)) or read(self, n)
    )
    monkeypatch.setattr(
        DeviceSampler,
        "sample",
        lambda self, seeds, f, key: fanouts.append(f[0]) or sample(self, seeds, f, key),
    )
    nodes, edges = topic_graph()
    gnn = {"epochs": 2, "batch_size": 3, "fanout": 2}
    train_quickly(tmp_path, nodes=nodes, edges=edges, encoder=None, gnn=gnn, blend=False, gpus_per_worker=1)
    assert reads == [20, 5, 20, 5]
    assert Counter(fanouts) == {2: 50, 50: 2}  # the 25 validation nodes are two batches


@pytest.mark.parametrize(("kind", "most"), [("bert", 65), ("esm", 95), ("modernbert", 75), ("deberta", 130)])
def test_an_encoder_step_is_one_pass_without_padding_or_waits(steps, encoders, kind, most, tmp_path):
    counts = []
    for layers in (2, 4):
        replace(encoders[kind][1], layers=layers).save(folder := tmp_path / str(layers))
        tune(tmp_path, folder)
        counts.append([step for step in steps if step["tuned"]][-1])
    assert not counts[1].keys() & {"host reads", "blocking copies"}
    assert counts[1].get("flash attention", 0) == (0 if kind == "deberta" else 4)
    assert (
        counts[1]["operations"] - counts[0]["operations"]
    ) / 2 <= most  # for each layer, whatever the tokens


def test_linear_layers_see_only_real_tokens(steps, encoders, tmp_path):
    nodes, _ = topic_graph()
    letters = [
        len(text.replace(" ", ""))
        for text, split in zip(nodes["text"], nodes["split"], strict=True)
        if split == "train"
    ]
    tune(tmp_path, encoders["bert"][0])
    assert (
        sum(max(step["rows"]) for step in steps if step["tuned"]) == np.minimum(np.add(letters, 2), 64).sum()
    )


def test_running_out_of_memory_shrinks_the_passes_and_changes_no_result(
    steps, counting, encoders, tmp_path, monkeypatch
):
    monkeypatch.setattr(micro_batches, "MIN_TOKENS", 700)
    expected = tune(tmp_path, encoders["bert"][0], precision="fp32")
    step = loop.Trainer._step

    def in_little_room(self, *args):
        counting.room[0] = 300 if hasattr(self.objective, "encoder") else np.inf
        step(self, *args)
        counting.room[0] = np.inf
        notes.extend(self.worker.notes)

    notes = []
    monkeypatch.setattr(loop.Trainer, "_step", in_little_room)
    assert tune(tmp_path, encoders["bert"][0], precision="fp32") == pytest.approx(expected, rel=1e-4)
    assert any("Checkpointing is now on" in note for note in notes)
    assert any("A pass now has up to" in note for note in notes)


def test_a_text_that_cannot_fit_ends_the_run_with_advice(counting, encoders, tmp_path, monkeypatch):
    def no_room(self, loaded, step):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(loop.Trainer, "_backward", no_room)
    with pytest.raises(UserError, match=r"A GPU ran out of memory.*encoder\.max_length"):
        tune(tmp_path, encoders["bert"][0])


@pytest.mark.parametrize(
    ("gigabytes", "checkpoints", "least"), [(76, False, 36 * 512), (19, False, 2048), (13, True, 2048)]
)
def test_esm2_650m_is_sized_to_the_card(counting, monkeypatch, gigabytes, checkpoints, least):
    """With so much free beside its weights."""
    shape, config = MODELS["ESM2-650M"], EncoderConfig(max_length=512)
    sizes = {
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
    }
    with torch.device("meta"):
        model = AutoModel.from_config(
            AutoConfig.for_model("esm", intermediate_size=5120, **sizes, **shape.settings)
        )
    encoder = SimpleNamespace(
        transformer=model, parameters=model.parameters, device=model.device, attention=FLASH, uses_bf16=True
    )
    counting.install(monkeypatch, gigabytes * 10**9)
    limits = micro_batches.MicroBatches(encoder, config)
    assert (is_checkpointing(model), limits.tokens >= least) == (checkpoints, True)
