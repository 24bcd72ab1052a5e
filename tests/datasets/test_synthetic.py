import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer
from typer.testing import CliRunner

from lmgnn.cli import app
from lmgnn.config import SyntheticConfig
from lmgnn.config.recipes import load_config
from lmgnn.datasets.synthetic import WORDS, synthetic_tables
from lmgnn.errors import UserError
from lmgnn.pipeline.driver import train
from lmgnn.tasks.loading import load_dataset

BUILT_IN = ["data.name=synthetic", "data.nodes=null", "data.edges=null"]


def generate(**settings):
    return [table.cells for table in synthetic_tables(SyntheticConfig(**settings))]


@given(st.integers(200, 2000), st.integers(0, 800), st.floats(0, 1), st.integers(2, 10))
def test_the_counts_and_the_homophily_are_as_asked(count, size, homophily, classes):
    nodes, edges = generate(nodes=count, edges=size, homophily=homophily, classes=classes)
    src, dst, labels = edges["src"].to_numpy(), edges["dst"].to_numpy(), nodes["label"].to_numpy()
    assert (len(nodes), len(set(zip(src, dst, strict=True))), len(edges)) == (count, size, size)
    assert (src < dst).all()
    assert (labels[src] == labels[dst]).sum() == round(homophily * size)


def test_the_seed_decides_the_graph():
    first, again, other = (generate(nodes=500, edges=2000, edge_features=2, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first[0] != other[0] and first[1] != other[1]


@pytest.mark.parametrize("exponent", [2.5, 3.5])
def test_degrees_follow_the_power_law(exponent):
    _, edges = generate(nodes=100_000, edges=1_000_000, exponent=exponent)
    degrees = np.sort(np.bincount(np.concatenate([edges["src"], edges["dst"]])))[::-1]
    slope = np.polyfit(np.log(np.arange(100, 3000)), np.log(degrees[100:3000]), 1)[0]
    assert 1 - 1 / slope == pytest.approx(exponent, abs=0.2)


def test_a_word_is_one_token(tiny_bert):
    assert AutoTokenizer.from_pretrained(tiny_bert).tokenize(" ".join(WORDS)) == WORDS


def test_more_edges_than_fit_are_refused():
    with pytest.raises(UserError, match="no room"):
        generate(nodes=20, edges=150)


@pytest.mark.parametrize("labels", ["null", 20])
def test_the_labels_can_be_learned(configure, labels):
    graph = f"data.synthetic={{nodes: 600, edges: 4000, classes: 4, labels: {labels}}}"
    assert train(configure(*BUILT_IN, graph, "method=frozen", "gnn.batch_size=128"))["test"] > 0.7


def test_the_written_files_are_the_same_graph(tmp_path):
    arguments = ["generate", str(tmp_path), "nodes=300", "edges=900"]
    assert [CliRunner().invoke(app, arguments).exit_code for _ in range(2)] == [0, 1]
    files = [f"data.{name}={tmp_path / name}.parquet" for name in ("nodes", "edges")]
    written, built = (
        load_dataset(load_config("demo", settings))
        for settings in (["data.name=null", *files], [*BUILT_IN, "data.synthetic={nodes: 300, edges: 900}"])
    )
    assert written.digest() == built.digest()
