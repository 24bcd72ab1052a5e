import pytest
from typer.testing import CliRunner

from lmgnn.cli import app
from lmgnn.config.recipes import load_config

NODES = """id,title,label,split
a,one two three four,x,train
b,Two,x,train
c,three,y,train
d,four,y,valid
e, two ,secret,test
f,,,
"""


@pytest.fixture
def inspect(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "n.csv").write_text(NODES)
    (tmp_path / "e.csv").write_text("src,dst\na,b\nb,c\nc,d\nb,d\nd,e\n")
    arguments = ["inspect", "--nodes=n.csv", "--edges=e.csv", "data.text=title", f"encoder.name={tiny_bert}"]
    return lambda *more: " ".join(CliRunner().invoke(app, [*arguments, *more]).output.split())


def test_the_figures(inspect):
    shown = inspect("encoder.max_length=5")
    for figure in [
        "6 nodes, 10 directed edges, 2 classes",
        "mean 1.7, median 1, 95% up to 3, largest 3; 1 nodes have no neighbour",
        "50% of edges join one class",
        "66.7% 2 train 0 valid 'x'",
        "16.7% are cut at encoder.max_length 5",
        "1 test nodes, such as 'e', have a train node's text",
    ]:
        assert figure in shown
    assert "secret" not in shown


def test_the_starter_config_works_from_elsewhere_and_replaces_nothing(inspect, tmp_path, monkeypatch):
    assert "lmgnn train configs/mine.yaml" in inspect("--out=configs/mine.yaml")
    assert "is left as it is" in inspect("--out=configs/mine.yaml", "data.directed=true")
    monkeypatch.chdir("/")
    data = load_config(tmp_path / "configs/mine.yaml").data
    assert (data.nodes.resolve(), data.text, data.directed) == (tmp_path / "n.csv", ("title",), False)
