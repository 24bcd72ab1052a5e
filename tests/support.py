"""Small graphs and dense references that many tests share."""

from contextlib import suppress
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pytest
import torch
import yaml
from pyarrow import csv, parquet

import lmgnn
from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.config import variants
from lmgnn.config.recipes import validate
from lmgnn.data.inputs import read_inputs
from lmgnn.graph.batching import GraphBatch
from lmgnn.graph.csr import Graph
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from lmgnn.inference.label_votes import as_votes, vote_sums
from lmgnn.io.sharded import indices
from lmgnn.pipeline.driver import train
from lmgnn.pipeline.ingest import InMemory
from lmgnn.pipeline.stages import Stages
from lmgnn.pipeline.storage import RunStorage
from lmgnn.report.console import ConsoleLog
from lmgnn.tasks.loading import load_dataset

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
ESM2 = "facebook/esm2_t6_8M_UR50D"
FAMILIES = ["bert", "roberta", "deberta", "deberta-v2", "esm"]
QUICK = {  # for lmgnn.train
    "gnn": {"hidden": 32, "epochs": 12, "batch_size": 32, "lr": 0.01},
    **{"report": False, "quiet": True, "cache": None},
    **{"workers": 0, "cpus_per_worker": 1, "gpus_per_worker": 0},
}
TOPICS = {
    "food": ["bread", "cheese", "soup", "apple", "dinner", "butter", "rice"],
    "music": ["guitar", "piano", "song", "concert", "drum", "opera", "melody"],
    "sport": ["football", "tennis", "goal", "stadium", "coach", "league", "match"],
}
BACKBONES = [name for name, spec in variants.BACKBONES.items() if spec.path]


def train_quickly(folder, **settings):
    """lmgnn.train into `folder`/run, with `settings` over a recipe of QUICK."""
    (recipe := folder / "quick.yaml").write_text(
        yaml.safe_dump({k: v for k, v in QUICK.items() if k != "quiet"})
    )
    return lmgnn.train(recipe, quiet=True, output=folder / "run", **settings)


def topic_graph(count=150, seed=0):
    """Columns of nodes and edges. Text and edges both tell the topic; the last ten nodes are isolated."""
    random = np.random.default_rng(seed)
    topics = random.choice(list(TOPICS), count).tolist()
    every_word = [word for words in TOPICS.values() for word in words]
    texts = [
        " ".join([*random.choice(TOPICS[topic], random.integers(2, 9)), *random.choice(every_word, 2)])
        for topic in topics
    ]
    splits = [["train", "train", "valid", "test", "train", "none"][i % 6] for i in range(count)]
    labels = ["" if split == "none" else topic for split, topic in zip(splits, topics, strict=True)]
    ids = [f"{i:04}" for i in range(count)]
    pairs = random.integers(count - 10, size=(8 * count, 2))
    pairs = [(a, b) for a, b in pairs if topics[a] == topics[b] or random.random() < 0.05]
    nodes = {"id": ids, "text": texts, "label": labels, "split": splits}
    return nodes, {"src": [ids[a] for a, _ in pairs], "dst": [ids[b] for _, b in pairs]}


def rings_and_paths(count=60):
    """Columns of nodes and edges. Ids start from 0 in each graph."""
    sizes, is_ring = 4 + np.arange(count) // 2 % 6, np.arange(count) % 2 == 0
    graph, node = np.array([(g, n) for g in range(count) for n in range(sizes[g])]).T
    nodes = {"graph": graph, "id": node, "label": np.where(is_ring[graph], "ring", "path")}
    edges = {"graph": graph, "src": node, "dst": (node + 1) % sizes[graph], "length": node % 3}
    return nodes, rows(edges, is_ring[graph] | (edges["dst"] > 0))


def rows(columns, chosen):
    return {name: np.asarray(cells)[chosen] for name, cells in columns.items()}


def dataset_of(nodes, edges, task="node", **data):
    config = validate({"task": task, "encoder": None, "data": {"name": "python"} | data})
    return load_dataset(config, read_inputs(config.data, nodes, edges))


def write_tables(folder, nodes, edges, suffix="csv"):
    write = csv.write_csv if suffix == "csv" else parquet.write_table
    for name, columns in {"nodes": nodes, "edges": edges}.items():
        write(pa.table(columns), folder / f"{name}.{suffix}")


def random_graph(count=40, edges=120, directed=False, seed=0):
    """The last three nodes are isolated."""
    src, dst = np.random.default_rng(seed).integers(count - 3, size=(2, edges))
    return Graph.from_edges(src, dst, count, directed)


def one_graph(width=8):
    graph = random_graph(12, 25)
    src, dst = (torch.tensor(each).long() for each in (graph.neighbours, graph.targets))
    return graph, GraphBatch(
        torch.randn(12, width), torch.zeros(12, dtype=torch.long), 1, src, dst, torch.randn(len(src), 3)
    )


def adjacency(graph):
    dense = torch.zeros(graph.num_nodes, graph.num_nodes)
    dense[
        np.repeat(np.arange(graph.num_nodes), np.diff(graph.offsets)), graph.neighbours.astype(np.int64)
    ] = 1
    return dense


def transition(graph):
    dense = adjacency(graph)
    dense += torch.diag(dense.sum(1) == 0)
    return dense / dense.sum(1, keepdim=True)


def whole_blocks(graph, depth):
    return Sampler(graph).sample(np.arange(graph.num_nodes), [EVERY_NEIGHBOUR] * depth).blocks


def whole(rows):
    return torch.tensor(rows.take(indices(range(rows.num_rows)))).float()


def stages_on(group, folder):
    """With a checkpoint of their own, and without the cache."""
    group.config = group.config.model_copy(update={"cache": None})
    return Stages(
        group,
        InMemory.of(load_dataset(group.config)),
        RunStorage(Checkpoint(folder / uuid4().hex)),
        ConsoleLog(),
    )


def predictions(config):
    return parquet.read_table(config.output / "predictions.parquet")


def scores(table):
    return np.array([list(row.values()) for row in table["scores"].to_pylist()])


def stopped(config, after, times=1):
    """Train until so many checkpoint files have `after` in their name, then press Ctrl-C."""
    save, seen = Checkpoint.save, []

    def save_then_stop(self, name, item):
        save(self, name, item)
        seen.extend([name] * (after in name))
        if len(seen) == times:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_then_stop)
        return train(config)


def label_votes(graph, nodes, labels, hops):
    """Return each node's votes, and the sums that it passes on."""
    received, passed = vote_sums(graph, nodes, labels, hops, key=0)
    return as_votes(torch.stack(received, dim=1)), torch.stack(passed, dim=1)
