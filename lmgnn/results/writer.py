"""The files of a run folder. docs/run-folder.md describes them."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import yaml
from pyarrow import parquet
from safetensors.numpy import save_file

from lmgnn.data.dataset import Dataset
from lmgnn.results.node_file import EMBEDDING, write_nodes
from lmgnn.results.phase import Model, Phase
from lmgnn.results.tables import embedding_tables, predicted
from lmgnn.runtime.group import Group
from lmgnn.storage.shelf import write_files
from lmgnn.store import Rows, row_shards
from lmgnn.tasks.node import NodeClassification
from lmgnn.training.inference import encoder_files

FORMAT = 1
MODEL_DATA_KEYS = {
    *("id", "text", "src", "dst", "label_separator"),
    *("node_features", "edge_features", "edge_weight", "directed"),
}


def write_run(
    folder: Path,
    group: Group,
    data: Dataset,
    best: Phase,
    voting: dict[str, Rows],
    metrics: dict[str, Any],
    report: str | None,
) -> None:
    settings = group.config.model_dump(mode="json", exclude={"overwrite", "cache"})
    (folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    _write_parquet(folder / "predictions.parquet", _predictions(data, best.logits))
    _write_parquet(folder / "embeddings.parquet", embedding_tables(data.ids, best.model.vectors))
    _write_model(folder / "model", group, data, best.model, voting)
    if report is not None:
        (folder / "report.html").write_bytes(report.encode(errors="replace"))
    (folder / "metrics.json").write_text(json.dumps({"format": FORMAT, **metrics}, indent=2) + "\n")


def _write_model(folder: Path, group: Group, data: Dataset, model: Model, voting: dict[str, Rows]) -> None:
    folder.mkdir()
    if group.config.encoder.name is not None:
        # The worker may be on another machine, so the files come through the store.
        (files,) = group.map(encoder_files, [model.encoder])
        write_files(folder / "encoder", files.get())

    for name, weights in {"gnn": model.gnn.weights, "head": model.head}.items():
        if weights is not None:
            save_file(weights.get(), folder / f"{name}.safetensors")
    if model.blend is not None:
        save_file(model.blend.weights, folder / "blend.safetensors")
    known = {"train_nodes": data.train.nodes, "train_labels": data.train.labels}
    save_file(data.arrays() | known, folder / "graph.safetensors")
    smoothed = model.blend.smoothed if model.blend else {}
    write_nodes(folder / "nodes.arrow", data.ids, data.texts, {EMBEDDING: model.vectors} | voting | smoothed)
    parquet.write_table(pa.table({"label": data.classes}), folder / "classes.parquet")

    include: Any = {**dict.fromkeys(["task", "encoder", "gnn", "seed"], True), "data": MODEL_DATA_KEYS}
    settings = group.config.model_dump(mode="json", include=include)
    form = {"predictor": model.predictor, "shape": asdict(model.gnn.shape), "multilabel": data.multilabel}
    blend = model.blend and {"first": model.blend.first, "second": model.blend.second}
    description = {"format": FORMAT, **form, "blend": blend, **settings}
    (folder / "model.json").write_text(json.dumps(description, indent=2) + "\n")
    for file in folder.glob("*.safetensors"):  # which that library makes private, whatever the umask
        shutil.copymode(folder / "model.json", file)


def _predictions(data: Dataset, logits: Rows) -> Iterator[pa.Table]:
    task = NodeClassification(len(data.classes), data.multilabel)
    split, names = np.zeros(logits.num_rows, np.int8), pa.array(["none", "train", "valid", "test"])
    for number, part in enumerate([data.train, data.valid, data.test], 1):
        split[part.nodes] = number
    for shard, rows in zip(row_shards(logits.num_rows), logits, strict=True):
        nodes = slice(shard.start, shard.stop)
        yield pa.table(
            {"id": data.ids[nodes], **predicted(task, data.classes, rows), "split": names.take(split[nodes])}
        )


def _write_parquet(path: Path, shards: Iterator[pa.Table]) -> None:
    """One shard at a time, so that the driver never holds a whole table."""
    first = next(shards)
    with parquet.ParquetWriter(path, first.schema, use_dictionary=["prediction", "split"]) as writer:
        writer.write_table(first)
        for shard in shards:
            writer.write_table(shard)
