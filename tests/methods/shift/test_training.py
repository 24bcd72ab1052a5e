"""The methods within real runs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file

import lmgnn
from lmgnn.config.recipes import load_config
from lmgnn.distributed.loopback import private_ray
from lmgnn.errors import UserError
from lmgnn.methods.shift.ciga import contrast, hinge
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.registry import build_network
from lmgnn.pipeline.driver import train
from tests.support import (
    BACKBONES,
    one_graph,
    rings_and_paths,
    rows,
    scores,
    stopped,
    topic_graph,
    write_tables,
)

SMALL = ["data.scale=0.02", "gnn.epochs=2", "gnn.batch_size=16", "gnn.hidden=8", "workers=0", "report=false"]


@pytest.fixture
def small(tmp_path_factory):
    return lambda recipe, *more: load_config(
        recipe, [*SMALL, f"output={tmp_path_factory.mktemp('run')}", *more]
    )


@pytest.fixture
def of_nodes(configure, tmp_path, tmp_path_factory):
    nodes, edges = topic_graph()
    write_tables(
        tmp_path,
        nodes | {"x": np.arange(150) % 7, "site": np.arange(150) % 4, "planet": ["earth"] * 150},
        edges,
    )
    plain = ["encoder.name=none", "data.node_features=x", "gnn.epochs=3", "blend=false"]
    return lambda *more: configure(*plain, f"output={tmp_path_factory.mktemp('run')}", *more)


def losses(metrics):
    return [epoch["loss"] for phase in metrics["phases"] for epoch in phase["epochs"]]


def last_loss(config):
    return losses(train(config))[-1]


@pytest.mark.parametrize("name", BACKBONES)
def test_only_the_penalty_of_dvd_moves_the_weights_with_every_backbone(of_nodes, name):
    settings = f"gnn.name={name} gnn.lr=1e-5 debias.name=dvd debias.lambda1=0 debias.lambda2=0 debias.lr=0.05"
    on, off = (train(of_nodes(*settings.split(), f"debias.penalty={each}"))["phases"][0] for each in (1e6, 0))
    assert off["weighting"]["std"] == 0 < on["weighting"]["std"]
    print(
        "CORR", name, on["weighting"]["correlation"], off["weighting"]["correlation"], on["weighting"]["mean"]
    )


@pytest.mark.parametrize("method", ["ld", "glem"])
def test_vd_in_every_gnn_phase_and_in_the_report(configure, method):
    metrics = train(
        config := configure(
            f"method={method}", "debias.name=vd", "data.labels_per_class=8", "rounds=1", "report=true"
        )
    )
    first, _, second, _ = (phase["weighting"] for phase in metrics["phases"])
    assert 0 < first["mean"] < 1 and 0 < second["mean"] <= 1 and sum(first["counts"]) == 24
    page = (config.output / "report.html").read_text()
    assert (
        f"{second['correlation'][1]:.3f} after" in page and f"{100 * metrics['in_distribution']:.1f}" in page
    )


@pytest.mark.parametrize("name", ["irm", "ibirm", "vrex", "groupdro"])
def test_the_first_loss_grows_with_the_penalty_and_its_gradient_reaches_the_weights(small, of_nodes, name):
    for configure in (lambda *more: small("house-star", "data.environment=decoy", *more), of_nodes):
        one_step = f"debias.name={name}", "gnn.epochs=1", "gnn.batch_size=1000"
        runs = [configure(*one_step, f"debias.penalty={each}") for each in (0, 500, 1000)]
        none, single, double = map(last_loss, runs)
        assert none < single < double
        if name != "groupdro":  # whose penalty is a rate
            assert double - none == pytest.approx(2 * (single - none), rel=1e-3)
        off, _, on = (load_file(run.output / "model" / "gnn.safetensors") for run in runs)
        assert any(not on[key].allclose(off[key]) for key in on)


@pytest.mark.parametrize("name", ["irm", "vrex"])
def test_without_the_penalty_it_is_erm(small, name):
    erm = last_loss(small("house-star", "debias.name=none"))
    assert last_loss(small("house-star", f"debias.name={name}", "debias.penalty=0")) == pytest.approx(
        erm, rel=1e-3
    )


@pytest.mark.parametrize("estimator", ["published", "weighted"])
def test_stablegnn_weighs_only_after_its_first_epochs(small, estimator):
    config = small("house-star", f"debias.estimator={estimator}")
    on, off = train(config), train(small("house-star", "debias.penalty=0"))
    assert losses(on)[0] == losses(off)[0] and losses(on)[1] != losses(off)[1]
    assert on["phases"][0]["weighting"]["std"] > 0.05 and off["phases"][0]["weighting"]["std"] < 1e-6
    assert on["valid"] == on["phases"][0]["epochs"][1]["valid"]
    assert len(lmgnn.load(config.output).embed()["embedding"][0]) == 7 * 8


@pytest.mark.parametrize("name", ["stablegnn", "ciga"])
def test_a_prediction_does_not_depend_on_its_batch(tmp_path, name):
    nodes, edges = rings_and_paths()
    nodes["x"] = np.random.default_rng(0).normal(size=len(nodes["id"]))
    settings = {"data": {"node_features": "x"}, "gnn": {"epochs": 2, "hidden": 8}, "debias": {"name": name}}
    run = lmgnn.train(
        nodes=nodes,
        edges=edges,
        task="graph",
        encoder=None,
        workers=0,
        report=False,
        output=tmp_path,
        **settings,
    )
    found = run.predict(
        *(rows(t, np.flatnonzero(np.isin(t["graph"], [9, 30]))[::-1]) for t in (nodes, edges))
    )
    assert_allclose(scores(found), scores(run.predictions)[[30, 9]], atol=1e-4)


@pytest.mark.parametrize(
    ("term", "settings", "reached"),
    [
        ("prediction", [], {"featuriser", "scorer", "classifier", "output"}),
        ("contrast", [], {"featuriser"}),
        ("contrast", ["debias.contrast=rep"], {"featuriser", "scorer", "classifier"}),
        ("hinge", [], {"featuriser", "scorer", "rest", "spurious"}),
        ("hinge", ["debias.detach=true"], {"spurious"}),
    ],
)
def test_where_each_term_of_ciga_sends_its_gradient(small, term, settings, reached):
    network = build_network(Shape(8, 2), small("spmotif", "debias.ratio=0.5", *settings)).train()
    reads = [network(one_graph()[1]) for _ in range(4)]
    logits, classes = torch.cat([each.logits for each in reads]), torch.tensor([0, 0, 1, 1])
    extras = {key: torch.cat([each.extras[key] for each in reads]) for key in reads[0].extras}
    own, spurious = (
        torch.nn.functional.cross_entropy(each, classes, reduction="none")
        for each in (logits, extras["spurious"])
    )
    loss = {
        "prediction": own.mean(),
        "contrast": contrast(extras["contrasted"], classes),
        "hinge": hinge(0 * own, spurious),
    }[term]
    loss.backward()
    assert loss > 0
    assert {
        name.split(".")[0] for name, p in network.named_parameters() if p.grad is not None and p.grad.any()
    } == reached


def test_the_scorer_of_ciga_learns_however_large_its_outputs_grow(small):
    network, batch = build_network(Shape(8, 2), small("spmotif")).eval(), one_graph()[1]
    last = network.scorer[-1]
    last.weight.data *= 1000
    last.bias.data += 1000
    scores = network.edge_scores(batch)
    assert [scores.mean().item(), scores.var(correction=0).item()] == pytest.approx([0, 1], abs=1e-3)
    network(batch).logits[0, 0].backward()
    assert last.weight.grad.any()


def test_ciga_fits_its_training_set(small):
    assert train(small("spmotif", "gnn.epochs=15", "gnn.hidden=16", "gnn.pooling=max"))["train"] >= 0.9


@pytest.mark.parametrize("name", ["stablegnn", "ciga", "groupdro", "dvd"])
def test_a_stopped_run_goes_on_to_the_same_result(small, of_nodes, name):
    configure = of_nodes if name == "dvd" else lambda *more: small("house-star", "gnn.epochs=4", *more)
    whole, config = (
        train(configure(f"debias.name={name}")),
        configure(f"debias.name={name}", "checkpoint_seconds=0"),
    )
    assert stopped(config, "step", times=6) is None
    assert losses(train(config)) == losses(whole)


@pytest.mark.cluster
def test_two_workers_see_the_same_batch_as_one(small, of_nodes):
    steady = ["gnn.dropout=0", "gnn.input_dropout=0", "gnn.lr=1e-4", "cpus_per_worker=1"]
    with private_ray(cpus=2):
        for configure in (
            lambda *more: small("spmotif", "data.name=spmotif-struc", *more),
            lambda *more: of_nodes(
                "debias.name=dvd", "debias.lr=0.05", "debias.lambda1=0.01", "gnn.name=sign", *more
            ),
        ):
            one, two = (train(configure(*steady, f"workers={count}")) for count in (0, 2))
            assert_allclose(losses(two), losses(one), rtol=2e-3)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("debias.name=ciga", "is for task=graph"),
        ("debias.name=irm task=link", "is for task=node or graph"),
        ("debias.name=vd gnn.layers=1", "needs a hidden layer"),
        ("debias.name=dvd data.label=site metric=rmse", "compares classes"),
        ("debias.name=vrex data.environment=place", "has no column 'place'"),
        ("debias.name=vrex data.environment=planet", "training has only one"),
        ("data.environment=site task=link", "is for task=node or graph"),
        ("data.isolate_held_out=true gnn.name=sign", "a backbone that samples"),
    ],
)
def test_a_method_that_does_not_fit_is_refused(of_nodes, settings, reason):
    with pytest.raises(UserError, match=reason):
        train(of_nodes(*settings.split()))
