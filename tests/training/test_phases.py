import threading

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.graph.block import Block
from lmgnn.inference import jobs
from lmgnn.training import weights
from lmgnn.training.loop import Trainer
from tests.support import BACKBONES, topic_graph, transition, whole, whole_blocks, write_tables


def export(module):
    return weights.export(module.state_dict())


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}


@pytest.mark.parametrize("name", BACKBONES)
def test_each_phase_leaves_the_other_model_unchanged(stages, name):
    run = stages(f"gnn.name={name}", "gnn.epochs=2", "gnn.norm=batch")
    worker, start = run.group.group.worker, run.pretrained
    pretrained = export(worker.encoder(None))

    first = run.gnn_phase(0, start, run.gold)
    assert changed(export(worker.gnn(start.gnn)), first.model.gnn.weights.get())
    assert not changed(pretrained, export(worker.encoder(None)))

    built, build = [], worker.gnn
    worker.gnn = lambda state: built.append(build(state)) or built[-1]
    labels = run.pseudo_labels(first, 0.5)
    second = run.encoder_phase(1, first.model, labels)
    assert not changed(first.model.gnn.weights.get(), export(built[0]))  # the GNN that the phase ran through
    assert not built[0].training
    assert changed(pretrained, tuned := export(worker.encoder(second.model.encoder)))
    assert len(set(second.record.hop_weights)) > 1

    run.gnn_phase(1, second.model, run.gold)
    assert not changed(tuned, export(worker.encoder(second.model.encoder)))
    assert not changed(pretrained, export(worker.encoder(None)))


@pytest.mark.parametrize("name", BACKBONES)
def test_inference_by_layer_and_shard_equals_one_pass(stages, name, tmp_path, monkeypatch):
    write_tables(tmp_path, *topic_graph(1100))
    monkeypatch.setattr(jobs, "EDGES_AT_ONCE", 700)
    run = stages(f"gnn.name={name}", "gnn.epochs=1", "gnn.layers=3", "gnn.fanout=2", "gnn.batch_size=300")
    phase = run.gnn_phase(0, run.pretrained, run.gold)
    gnn = run.group.group.worker.gnn(phase.model.gnn)
    expected = gnn(whole(phase.model.vectors), whole_blocks(run.arrays.inputs.graph.get(), gnn.depth))
    if run.arrays.inputs.votes is not None:
        expected += gnn.from_votes(whole(run.arrays.inputs.votes))
    assert len(phase.logits.shards) == 2
    assert_close(whole(phase.logits), expected, atol=5e-3, rtol=0)  # hop features rest in float16


def test_hop_labels_are_powers_of_gold_and_pseudo_labels(stages):
    run = stages("ld.hops=3", "gnn.epochs=1")
    labels = run.pseudo_labels(run.gnn_phase(0, run.pretrained, run.gold), 0.5)
    powers = [
        transition(run.arrays.inputs.graph.get()).matrix_power(hop) @ labels.take(np.arange(150))
        for hop in range(4)
    ]
    assert_close(whole(run.arrays.hop_labels(labels)), torch.stack(powers, 1), atol=1e-3, rtol=0)


def test_accumulation_takes_the_same_steps(stages):
    losses = []
    for size in (32, 5):
        run = stages("method=finetune", "encoder.dropout=0", f"encoder.micro_batch_size={size}")
        losses.append(run.encoder_phase(1, run.pretrained, run.gold).record.epochs[0].loss)
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_consistency_acts_from_its_start(stages):
    losses = []
    for weight in (0, 1):  # an epoch is three steps
        run = stages(
            "gnn.name=sagn", "gnn.epochs=3", "scr.start=6", "scr.threshold=0", f"scr.weight={weight}"
        )
        losses.append([epoch.loss for epoch in run.gnn_phase(0, run.pretrained, run.gold).record.epochs])
    assert losses[0][:2] == losses[1][:2]
    assert losses[0][2] < losses[1][2]


def test_without_message_passing_the_votes_count_by_their_mean(stages):
    run = stages("gnn.label_hops=1,2", "gnn.epochs=2")
    model, train = run.gnn_phase(0, run.pretrained, run.gold).model, run.gold.rows()
    gnn, x = run.group.group.worker.gnn(model.gnn), whole(model.vectors)[train]
    loops = [Block.self_loops(len(x), x.device)] * gnn.depth
    with_votes = gnn(x, loops) + gnn.from_votes(whole(run.arrays.inputs.votes)[train])
    assert_close(gnn.forward_without_edges(x).mean(0), with_votes.mean(0))


def test_the_gnns_rate_rises_then_falls_and_its_gradients_are_clipped(stages, monkeypatch):
    seen, step = [], torch.optim.AdamW.step

    def noted(self):
        (group,) = self.param_groups
        seen.append((group["lr"], torch.cat([p.grad.flatten() for p in group["params"]]).norm().item()))
        step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", noted)
    run = stages("gnn.epochs=2", "gnn.lr=0.004", "gnn.warmup_steps=2", "gnn.lr_decay=true", "gnn.clip=0.01")
    run.gnn_phase(0, run.pretrained, run.gold)
    assert_close(torch.tensor(seen), torch.tensor([[rate / 1000, 0.01] for rate in (2, 4, 4, 3, 2, 1)]))


def test_training_goes_on_while_a_checkpoint_is_saved_without_a_new_objective(stages, monkeypatch):
    run, built, stepped = stages("gnn.epochs=1", "checkpoint_seconds=0"), [], threading.Event()
    save, step, build = Checkpoint.save_progress, Trainer._step, Trainer.__init__

    def save_slowly(*args):
        assert stepped.wait(60)  # the second step begins only after the first checkpoint was due
        save(*args)

    monkeypatch.setattr(Checkpoint, "save_progress", save_slowly)
    monkeypatch.setattr(
        Trainer, "_step", lambda self, at, *a: step(self, at, *a) or (at.number and stepped.set())
    )
    monkeypatch.setattr(Trainer, "__init__", lambda *args: built.append(build(*args)))
    run.gnn_phase(0, run.pretrained, run.gold)
    assert (len(built), run.checkpoint.progress(1).position.step) == (1, 3)
