"""Checks for settings that are each valid but cannot be combined."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from lmgnn.config.metrics import ERRORS
from lmgnn.config.variants import BACKBONES, METHODS, TASKS

if TYPE_CHECKING:
    from lmgnn.config.run import Config


def incompatibilities(config: Config) -> Iterator[str]:
    """Yield a message for each conflict among the settings."""
    for check in (_of_the_encoder, _of_the_task, _of_the_gnn, _of_the_data, _of_shift):
        yield from check(config)


def _of_the_encoder(config: Config) -> Iterator[str]:
    data, has_encoder = config.data, config.encoder.name is not None
    if has_encoder and (data.smiles or not data.spec.has_text):
        yield "this data has no text for an encoder; set encoder.name=none"
    if not has_encoder and data.spec.text_files and not data.node_features:
        yield "without an encoder, data.node_features is required"
    if not has_encoder and config.method_spec.tunes_encoder:
        yield f"method {config.method} tunes an encoder, and there is none; set method=frozen"
    if config.rounds is None and config.method_spec.tunes_encoder and not config.method_spec.starts_with_gnn:
        yield f"rounds=auto compares each round with a first GNN phase, which {config.method} has not"


def _of_the_task(config: Config) -> Iterator[str]:
    task, data = config.task, config.data
    tasks = ("graph",) if data.graphs or data.smiles else data.spec.tasks
    if task not in tasks:
        yield f"this data is for task={' or '.join(tasks)}, not {task}"
    if task == "node":
        return
    if not config.method_spec.fits(config.task_spec.unit):
        choices = " or ".join(name for name, each in METHODS.items() if each.fits(config.task_spec.unit))
        yield f"method {config.method} does not fit task={task}, whose nodes have no labels; choose {choices}"
    of_nodes = {
        "blend": config.blend,
        "data.predict_for": data.predict_for != "all",
        "quality=best": config.quality == "best",
        "encoder.patience": config.encoder.patience,
        "gnn.label_hops": config.gnn.label_hops,
        "scr.weight": config.scr.weight,
    }
    yield from (f"{key} needs labelled nodes, so task=node" for key, is_on in of_nodes.items() if is_on)
    if task == "link" and (data.regression or config.metric in ERRORS):
        yield "a link is there or not, so it has no regression"


def _of_the_gnn(config: Config) -> Iterator[str]:
    task, gnn = config.task, config.gnn
    if task == "graph" and (not gnn.spec.graph_layer or gnn.whole_graph):
        names = [name for name, each in BACKBONES.items() if each.graph_layer]
        yield f"task=graph takes gnn.name={', '.join(names)}, in batches of graphs"
    if task != "graph" and ((gnn.spec.graph_layer and not gnn.spec.path) or gnn.pooling != "mean"):
        yield f"{'gnn.pooling' if gnn.pooling != 'mean' else gnn.name} is for task=graph"
    if config.of_pairs != bool(gnn.head):
        yield "gnn.head is for task=edge or link, which need one"


def _of_the_data(config: Config) -> Iterator[str]:
    task, data, targets = config.task, config.data, config.task_spec.targets
    if task != "node" and data.edge_weight not in ("auto", None):
        yield "only task=node reads data.edge_weight; list that column in data.edge_features"
    if data.split_by == "size" and task != "graph":
        yield "data.split_by=size is for task=graph"
    if data.inductive and task == "graph":
        yield "no edge joins two graphs, so task=graph needs no data.inductive"
    if data.inductive and config.gnn.label_hops:
        yield "in an inductive split no label reaches a held-out node, so gnn.label_hops would mislead"
    inputs = {  # the input columns of the table that has the labels
        "node": {"text": data.text, "node_features": data.node_features},
        "edge": {"edge_features": data.edge_features},
        "graph": {} if data.graphs else {"text": data.text, "node_features": data.node_features},
    }
    for key, columns in ({} if data.targets else inputs.get(task, {})).items():
        for label in data.label:
            if label.strip().lower() in (column.strip().lower() for column in columns):
                yield f"data.{key} holds {label!r}, the label that is to be predicted"
    if data.name is None and not (data.nodes or data.smiles):
        if not (config.of_pairs or (task == "node" and data.targets)):
            yield f"task={task} needs data.nodes; edges alone fit task=link or edge"
        if data.node_features or (config.encoder.name and not data.sequences):
            yield "without data.nodes there are no texts or features; set encoder.name=none"
    if data.positive is not None and (task == "link" or data.regression or config.metric in ERRORS):
        yield "data.positive is for labels of two classes"
    if set(data.targets) - set(targets):
        yield f"data.targets of task={task} can be {', '.join(targets) or 'none'}"


def _of_shift(config: Config) -> Iterator[str]:
    name, task, data, gnn = config.debias.name, config.task, config.data, config.gnn
    tasks = [each for each, spec in TASKS.items() if spec.unit in config.debias.spec.units]
    if task not in tasks:
        yield f"debias.name={name} is for task={' or '.join(tasks)}"
    is_one_layer = task == "node" and not gnn.spec.hidden_at_depth_1 and gnn.layers < 2
    if config.debias.spec.reads_hidden and is_one_layer:
        yield f"debias.name={name} needs a hidden layer, so gnn.layers from 2"
    if name == "ciga" and gnn.pooling == "diffpool":
        yield "ciga pools by mean, max or sum"
    if task != "node" and (data.selection_bias or data.labels_per_class or data.isolate_held_out):
        yield "data.selection_bias, labels_per_class and isolate_held_out are for task=node"
    if data.environment and config.of_pairs:
        yield "data.environment is for task=node or graph"
    if data.isolate_held_out and (
        config.method_spec.tunes_encoder or gnn.label_hops or gnn.reads_hops or data.inductive
    ):
        yield (
            "data.isolate_held_out needs method=frozen, no label votes, a backbone that samples, "
            "and no data.inductive; or set data.isolate_held_out=false"
        )
