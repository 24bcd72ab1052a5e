import shutil

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file, save_file
from typer.testing import CliRunner

from lmgnn.cli import app
from lmgnn.io.cache import VERSION, Cache
from lmgnn.io.digest import digest
from lmgnn.io.records import Record
from lmgnn.pipeline.driver import train
from tests.support import predictions, stopped, topic_graph, write_tables

CACHED = {"tokenize", "embed", "hop features"}


@pytest.fixture
def run(configure, tmp_path):
    """Which stages a run had to compute. Its predictions must equal those of one without the cache."""

    def run(*settings):
        common = ["method=frozen", "gnn.name=sign", "gnn.epochs=1", "overwrite=true", *settings]
        computed = CACHED & set(train(config := configure(*common))["stages"])
        train(plain := configure(*common, "cache=none", f"output={tmp_path / 'plain'}"))
        assert predictions(config) == predictions(plain)
        return computed

    return run


def test_another_seed_or_backbone_skips_what_it_can(run):
    assert run() == CACHED
    assert run("seed=1", "gnn.name=gamlp", "encoder.lora_rank=2") == set()
    assert run("gnn.hops=3") == {"hop features"}
    assert run("encoder.precision=bf16") == {"embed", "hop features"}
    assert run("encoder.max_length=6") == CACHED


def test_changed_content_never_gets_stale_arrays(run, tmp_path, tiny_bert):
    (nodes, edges), encoder = topic_graph(), shutil.copytree(tiny_bert, tmp_path / "encoder")
    run()
    assert run(f"encoder.name={encoder}") == set()
    weights = load_file(encoder / "model.safetensors")
    save_file({name: array * 1.01 for name, array in weights.items()}, encoder / "model.safetensors")
    assert run(f"encoder.name={encoder}") == {"embed", "hop features"}

    write_tables(tmp_path, nodes, edges | {"dst": edges["dst"][::-1]})
    assert run() == {"hop features"}
    write_tables(tmp_path, nodes | {"text": nodes["text"][::-1]}, edges)
    assert run() == CACHED
    for year in (range(150), [n % 7 for n in range(150)]):
        write_tables(tmp_path, nodes | {"year": year}, edges)
        assert run("data.node_features=year") == {"embed", "hop features"}


def test_a_damaged_or_unwritable_cache_only_costs_time(run, configure, tmp_path, capsys):
    run()
    for path in configure().cache.rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-1])
    assert (run(), run()) == (CACHED, set())
    assert run(f"cache={tmp_path / 'nodes.csv'}") == CACHED
    assert capsys.readouterr().out.count("without the cache") == 1


def test_listing_and_clearing_spare_other_files(run, configure):
    run()
    others = [configure().cache / name / "mine" for name in ("ogb", "embeddings")]
    for folder in others:
        folder.mkdir(parents=True)
    listed = CliRunner().invoke(app, ["cache", "list"]).output.splitlines()
    assert [line.split()[0] for line in listed[:-1]] == ["tokens", "embeddings", "hops"]
    assert CliRunner().invoke(app, ["cache", "clear"]).output.startswith(f"Freed {listed[-1]}")
    assert all(folder.exists() for folder in others)
    assert run() == CACHED


def test_a_digest_sees_content_and_not_layout():
    texts = pa.array(["x", "ab", "c"], pa.large_string())
    assert digest(texts[1:]) == digest(pa.array(["ab", "c"], texts.type))
    assert digest(texts[1:]) != digest(pa.array(["a", "bc"], texts.type))
    assert digest(pa.array([7])) != digest(pa.array(["7"]))


def test_without_a_writable_cache_the_checkpoint_keeps_the_embeddings(configure, tmp_path):
    stopped(
        config := configure("method=frozen", "gnn.name=sage", f"cache={tmp_path / 'nodes.csv'}"),
        after="embeddings",
    )
    assert not CACHED & set(train(config)["stages"])


def test_the_least_recently_used_entries_go_when_the_cache_is_over_its_limit(tmp_path, monkeypatch):
    def kept():
        return [key for key in "abcde" if (tmp_path / "tokens" / digest(VERSION, key)).exists()]

    def run(hour, *keys):
        monkeypatch.setattr("time.time", lambda: 3601.0 * hour)
        cache = Cache(tmp_path, limit=25_000)
        for key in keys:
            cache.store("tokens", key).save("rows", Record.of(np.zeros(10_000, np.uint8)))
        cache.trim()
        return kept()

    assert [run(1, "a"), run(2, "b"), run(3, "a"), run(4, "c")][-2:] == [["a", "b"], ["a", "c"]]
    assert run(4.5, "d", "e") == ["c", "d", "e"]  # another run may still be reading c
    monkeypatch.setattr("time.time", lambda: 3601.0 * 9)
    Cache(tmp_path).store("tokens", "c")  # a run that has not ended
    Cache(tmp_path, limit=0).trim()
    assert kept() == ["c"]
