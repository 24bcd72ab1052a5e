"""Two real Ray workers against one worker in this process."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lmgnn.config.recipes import load_config
from lmgnn.config.variants import METHODS, resolve
from lmgnn.distributed.group import InProcess
from lmgnn.distributed.start import connect
from lmgnn.errors import UserError
from lmgnn.io.sharded import ShardedArray
from lmgnn.methods.linear_head import ThroughLinearHead
from lmgnn.pipeline.rounds import alternate
from lmgnn.tasks.graph.objective import GraphObjective
from lmgnn.tasks.node.objective import NodeObjective
from lmgnn.tools.doctor.examination import examine_together
from lmgnn.training.encoder_objective import EncoderJob
from lmgnn.training.loop import LoopConfig, fit
from lmgnn.training.phases import tune_encoder
from lmgnn.training.worker import GNNJob, Worker
from tests.support import BACKBONES, FAMILIES, rings_and_paths, stages_on, topic_graph, write_tables

pytestmark = pytest.mark.cluster
NO_DROPOUT = [
    "gnn.dropout=0",
    "gnn.input_dropout=0",
    "gnn.edge_dropout=0",
    "encoder.dropout=0",
    "metric=accuracy",
    "gnn.fanout=3",
]
BATCHES = [np.arange(7), np.array([13]), np.arange(20, 25)]  # uneven; the second leaves one worker empty


@pytest.fixture(scope="module")
def pair():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        config = load_config("demo", ["workers=2", "gpus_per_worker=0", "cpus_per_worker=1"])
        with connect(config, Worker) as form, form(False) as group:
            sys.modules["ray"].cloudpickle.register_pickle_by_value(sys.modules[__name__])
            yield group


def reconfigure(worker, config):
    fresh = Worker(config, worker.ranks)
    worker.__dict__ = fresh.__dict__ | {"report": worker.report, "disk": worker.disk}


def on_both(pair, config):
    pair.config = config.model_copy(update={"workers": 2})
    pair.run_on_all(reconfigure, config)
    return [stages_on(group, config.output) for group in (InProcess(config, Worker), pair)]


def descend(worker, kind, job):
    """How plain SGD moves every weight. Adam would hide a wrong scale of the gradient."""
    objective = kind(worker, job)
    objective.batches, objective.validate = lambda random: BATCHES, lambda: None
    before = {name: tensor.clone() for name, tensor in objective.state_dict().items()}
    tuned = [p for p in objective.parameters() if p.requires_grad]
    loop = LoopConfig(1, 1, torch.optim.SGD(tuned, 0.01), buckets=16)
    (epoch,) = next(fit(worker, objective, loop)).position.history
    moves = {name: tensor - before[name] for name, tensor in objective.state_dict().items()}
    return epoch.loss, moves


def teacher_labels(run):
    logits = np.random.default_rng(0).normal(size=(150, 3)).astype(np.float32)
    return replace(run.gold, teacher=ShardedArray.of(logits), pseudo_weight=0.3)


def assert_same_steps(one, two):
    assert max(move.abs().max() for move in one[1].values()) > 2e-4
    assert two[0] == pytest.approx(one[0], rel=1e-4)
    assert_close(two[1], one[1], atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("norm", ["layer", "batch"])
@pytest.mark.parametrize("name", [name for name in BACKBONES if name != "revgat"])
def test_two_workers_take_the_same_gnn_steps_as_one(pair, configure, name, norm):
    results, scr = [], ["scr.weight=1", "scr.start=1", "scr.threshold=0.4"] if name == "sagn" else []
    for run in on_both(pair, configure(*NO_DROPOUT, f"gnn.name={name}", f"gnn.norm={norm}", *scr)):
        model = run.pretrained
        job = GNNJob(
            1,
            model.gnn,
            run.arrays.inputs,
            run._gnn_inputs(run.arrays, model)(),
            teacher_labels(run),
            run.valid,
        )
        results.append(run.group.run_on_all(descend, NodeObjective, job).get())
    assert_same_steps(*results)


@pytest.mark.parametrize("setting", ["gnn.pooling=mean", "gnn.pooling=diffpool", "debias.name=ciga"])
def test_two_workers_take_the_same_steps_on_whole_graphs(pair, configure, tmp_path, setting):
    nodes, edges = rings_and_paths()
    nodes["x"] = np.random.default_rng(0).normal(size=len(nodes["id"]))
    nodes["split"] = np.array(["train", "train", "valid", "test"])[nodes["graph"] // 15]
    write_tables(tmp_path, nodes, edges)
    results, graphs = [], ["task=graph", "encoder.name=none", "data.node_features=x", "gnn.layers=2"]
    for run in on_both(pair, configure(*NO_DROPOUT, *graphs, "gnn.norm=batch", setting)):
        model = run.pretrained
        job = GNNJob(
            1, model.gnn, run.arrays.inputs, run._gnn_inputs(run.arrays, model)(), run.gold, run.valid
        )
        results.append(run.group.run_on_all(descend, GraphObjective, job).get())
    assert_same_steps(*results)


@pytest.mark.parametrize(
    ("method", "family", "setting"),
    [
        *(("ld", family, "gnn.name=sage") for family in FAMILIES),
        ("ld", "esm", "encoder.lora_rank=2"),
        ("glem", "bert", "encoder.checkpointing=true"),
        *(("joint", "bert", f"gnn.name={name}") for name in ("sage", "revgat", "gamlp")),
    ],
)
def test_two_workers_take_the_same_encoder_steps_as_one(pair, configure, families, method, family, setting):
    results, encoder = [], [f"encoder.name={families[family]}", "encoder.micro_batch_size=3"]
    for run in on_both(pair, configure(*NO_DROPOUT, f"method={method}", setting, *encoder)):
        labels = teacher_labels(run)
        job = EncoderJob(
            1, None, None, run.pretrained.gnn, run.arrays.inputs, labels, run.arrays.hop_labels(labels)
        )
        results.append(run.group.run_on_all(descend, resolve(METHODS[method].objectives["nodes"]), job).get())
    assert_same_steps(*results)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_round_in_mixed_precision_on_two_workers(pair, configure, families, family):
    config = configure(
        *NO_DROPOUT, f"encoder.name={families[family]}", "encoder.precision=bf16", "gnn.epochs=2", "rounds=1"
    )
    one, two = ([p.record.epochs[-1].loss for p in alternate(run)] for run in on_both(pair, config))
    assert two == pytest.approx(one, rel=0.1)


def test_a_whole_graph_backbone_trains_on_one_rank(pair, configure):
    runs = on_both(pair, configure("gnn.name=revgat", "metric=accuracy"))
    one, two = (run.gnn_phase(0, run.pretrained, run.gold) for run in runs)
    assert [each.loss for each in two.record.epochs] == pytest.approx(
        [each.loss for each in one.record.epochs], rel=1e-3
    )
    np.testing.assert_allclose(*(np.concatenate(list(phase.logits)) for phase in (one, two)), atol=0.01)


def test_embeddings_and_hops_do_not_depend_on_the_workers(pair, configure, tmp_path):
    write_tables(tmp_path, *topic_graph(1100))
    one, two = (
        run._gnn_inputs(run.arrays, run.pretrained)() for run in on_both(pair, configure("gnn.name=sign"))
    )
    np.testing.assert_allclose(np.concatenate(list(one)), np.concatenate(list(two)), rtol=2e-3, atol=2e-3)


def test_workers_read_arrays_in_place(pair, configure, tmp_path):
    def inspect(worker, part, graph, hops):
        import psutil

        arrays = [graph.get().neighbours, hops.shards[0].get()]
        store = [
            [int(end, 16) for end in region.addr.split("-")]
            for region in psutil.Process().memory_maps(grouped=False)
            if "plasma" in region.path
        ]
        return [any(start <= array.ctypes.data < stop for start, stop in store) for array in arrays]

    write_tables(tmp_path, *topic_graph(10_000))  # Ray sends small objects inline
    pair.config = configure("gnn.name=sign", "workers=2")
    pair.run_on_all(reconfigure, pair.config)
    run = stages_on(pair, tmp_path)
    results = pair.map(
        inspect,
        [0, 1],
        run.arrays.inputs.graph,
        run._gnn_inputs(run.arrays, run.pretrained)(),
    )
    assert [result.get() for result in results] == [[True] * 2] * 2


def test_workers_have_the_real_home(pair):
    homes = pair.map(lambda worker, part: os.environ["HOME"], [0, 1])
    assert [home.get() for home in homes] == [os.environ["HOME"]] * 2


def transfers(worker, job):
    """Each all-reduce of a step: its bytes, and whether the backward pass was above the first layer."""
    found, reached, reduce = [], [], torch.distributed.all_reduce
    layer = worker.encoder(None).transformer.encoder.layer[0]
    layer.intermediate.dense.weight.register_hook(reached.append)  # in each of the five micro-batches

    def noted(tensor, **options):
        found.append((tensor.nbytes, len(reached) < 5))
        return reduce(tensor, **options)

    snapshots = tune_encoder(worker, ThroughLinearHead, job, None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.distributed, "all_reduce", noted)
        (done,) = snapshots
    return found, sum(each.size for each in done.arrays.values())


@pytest.mark.parametrize("family", ["bert", "deberta"])
def test_gradients_are_sent_once_a_step_in_bf16_during_the_backward_pass(pair, configure, families, family):
    settings = [
        "method=finetune",
        "encoder.precision=bf16",
        "encoder.batch_size=75",
        "encoder.micro_batch_size=9",
    ]
    _, run = on_both(pair, configure(*settings, f"encoder.name={families[family]}"))
    job = EncoderJob(1, None, None, run.pretrained.gnn, run.arrays.inputs, run.gold)
    (*buckets, losses), weights = pair.run_on_all(transfers, job).get()
    assert sum(size for size, _ in buckets) == 2 * weights
    assert len(buckets) > 4
    assert 0.15 < sum(size for size, is_early in buckets if is_early) / (2 * weights) < 1
    assert losses == (24, False)


def test_a_batch_that_is_too_small_for_the_workers_is_named_and_one_can_tune_alone(pair, configure, capsys):
    one, two = on_both(
        pair,
        configure(
            "method=finetune",
            "encoder.batch_size=1",
            "encoder.tune_embeddings=true",
            "metric=accuracy",
            "gnn.epochs=1",
        ),
    )
    assert "encoder.batch_size=1 is too small for 2 workers" in capsys.readouterr().out
    two._tunes_on_one_rank = True  # as on GPUs
    phases = [run.encoder_phase(1, run.pretrained, run.gold) for run in (one, two)]
    assert phases[0].record.epochs[0].loss == pytest.approx(phases[1].record.epochs[0].loss, rel=1e-3)
    assert pair.run_on_all(lambda worker: worker.ranks.sum_(torch.ones(1)).item()).get() == 2


def test_gradients_travel_in_bf16_only_if_every_rank_has_it(pair):
    def agreed(worker, least):
        return worker.ranks.common_dtype(worker.ranks.rank < least, worker.device)

    assert [pair.run_on_all(agreed, least).get() for least in (1, 2)] == [torch.float32, torch.bfloat16]


def test_the_doctor_times_training_on_all_workers(pair, configure):
    on_both(pair, configure())
    found = pair.run_on_all(examine_together).get()
    assert min(found["bytes_per_second"], *found["tokens_per_second"].values()) > 0
    assert found["tokens_per_second"].keys() == {"overlapped", "not_overlapped"}


def test_an_error_in_a_worker_reaches_the_driver(pair):
    def refuse(worker, part):
        raise UserError("the cause")

    with pytest.raises(UserError, match="the cause"):
        list(pair.map(refuse, [0]))
