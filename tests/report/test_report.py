import re
from base64 import b64decode
from html.parser import HTMLParser

import numpy as np
import pytest

from lmgnn.data.dataset import Examples
from lmgnn.pipeline.driver import train
from lmgnn.report.findings import Sample, Similarities
from tests.support import predictions, topic_graph, write_tables

HOSTILE = {
    "food": "<script>alert(1)</script>",
    "music": '"><img src=x onerror=1>',
    "sport": "$\\frac{{ 1 }}$ 语",
    "": "",
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [
            value for name, value in attributes if name in ("src", "href") or name.startswith("on")
        ]

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())

    def after(self, text, count):
        return self.texts[self.texts.index(text) + 1 :][:count]


def test_it_has_the_runs_figures_and_keeps_the_users_text_as_text(configure, tmp_path):
    nodes, edges = topic_graph()
    nodes["label"] = [HOSTILE[label] for label in nodes["label"]]
    write_tables(tmp_path, nodes | {"text": [f"</td><iframe> {text}" for text in nodes["text"]]}, edges)
    metrics = train(config := configure("report=true", "gnn.epochs=1"))
    page = Page(config.output / "report.html")

    assert not page.tags & {"script", "iframe", "link", "a"}
    assert len(page.sources) == 6
    assert all(
        b"<svg" in b64decode(re.fullmatch(r"data:image/svg\+xml;base64,(.*)", each)[1])
        for each in page.sources
    )
    assert any(text.startswith("</td><iframe> ") for text in page.texts)
    for name, scores in {"this run": metrics, "text alone": metrics["baselines"]["text"]}.items():
        assert page.after(name, 2) == [f"{100 * scores[split]:.1f}" for split in ("valid", "test")]

    split, truth = np.array(nodes["split"]), np.array(nodes["label"])
    said = np.array(predictions(config)["prediction"].to_pylist())
    for name in filter(None, HOSTILE.values()):
        valid, has = split == "valid", truth == name
        counts = [
            has & (split == "train"),
            has & valid,
            has & valid & (said != name),
            ~has & valid & (said == name),
        ]
        assert page.after(name, 4) == [str(each.sum()) for each in counts]


@pytest.mark.parametrize("labels", ["one", "several"])
def test_the_smallest_run_has_one_until_a_run_without_replaces_it(configure, tmp_path, labels):
    nodes = {
        "id": [1, 2, 3, 4],
        "text": [""] * 4,
        "label": ["a", "b", "c", "a"],
        "split": ["train"] * 2 + ["valid"] * 2,
    }
    write_tables(tmp_path, nodes, {"src": [], "dst": []})
    settings = ["method=frozen", "overwrite=true", *["data.label_separator=;"] * (labels == "several")]
    train(config := configure("report=true", *settings))
    assert ("Confusions" in Page(config.output / "report.html").texts) == (labels == "one")
    train(configure(*settings))
    assert not (config.output / "report.html").exists()


def test_inverse_labels_that_follow_the_texts_correlate_more():
    texts = np.array([[1, 0], [1, 0], [0, 1], [0, 1]], np.float16)
    found = Similarities.of(
        Sample(Examples(np.arange(4) + 10, np.array([0, 1, 1, 1])), texts, None, texts), 2
    )
    assert (found.correlation(found.labels), found.correlation(found.inverse)) == pytest.approx(
        (0, 1), abs=1e-6
    )
    assert found.pairs[found.clashes()[0]].tolist() == [10, 11]
