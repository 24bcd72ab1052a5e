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

from lmgnn.config.versions import FORMAT
from lmgnn.data.dataset import Dataset
from lmgnn.data.shares import Split
from lmgnn.results.node_file import EMBEDDING, write_nodes
from lmgnn.results.phase import Model, Phase
from lmgnn.results.tables import embedding_tables, linked, predicted
from lmgnn.runtime.group import Group
from lmgnn.storage.checksums import write_checksums
from lmgnn.storage.shelf import write_files
from lmgnn.store import Rows, row_shards
from lmgnn.tasks.task import task_of
from lmgnn.training.inference import encoder_files

MODEL_DATA_KEYS = {
    *("id", "text", "src", "dst", "graph", "smiles", "label_separator"),
    *("node_features", "edge_features", "edge_weight", "directed"),
    *("header", "node_header", "repeated_edges", "split", "split_by", "edge_time"),
}


def write_run(
    folder: Path,
    group: Group,
    data: Dataset,
    best: Phase,
    columns: dict[str, Rows],
    metrics: dict[str, Any],
) -> None:
    """`columns` are those of nodes.arrow, or the vectors of whole graphs."""
    settings = group.config.model_dump(mode="json", exclude={"overwrite", "cache"})
    (folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    _write_parquet(folder / "predictions.parquet", _predictions(data, best.logits))
    inputs_of = None if data.level == "graph" else best.model.gnn.shape
    _write_parquet(
        folder / "embeddings.parquet",
        embedding_tables(data.graph_ids or data.ids, columns[EMBEDDING], inputs_of),
    )
    _write_model(folder / "model", group, data, best.model, columns)
    (folder / "metrics.json").write_text(json.dumps({"format": FORMAT, **metrics}, indent=2) + "\n")


def _write_model(folder: Path, group: Group, data: Dataset, model: Model, columns: dict[str, Rows]) -> None:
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
    arrays = data.arrays()
    if data.level == "graph":  # new graphs need nothing of the old ones
        arrays = {name: array for name, array in arrays.items() if name.endswith("scaling")}
    else:
        write_nodes(folder / "nodes.arrow", data.ids, data.texts, columns)
    known = (
        {"train_nodes": data.train.rows, "train_labels": data.train.labels} if data.level == "node" else {}
    )
    save_file(arrays | known, folder / "graph.safetensors")
    parquet.write_table(pa.table({"label": data.classes}), folder / "classes.parquet")

    include: Any = {
        **dict.fromkeys(["task", "encoder", "gnn", "debias", "seed"], True),
        "data": MODEL_DATA_KEYS,
    }
    settings = group.config.model_dump(mode="json", include=include)
    settings["data"] |= {key: each for key, each in data.columns.items() if key in MODEL_DATA_KEYS}
    form = {"predictor": model.predictor, "shape": asdict(model.gnn.shape), "outputs": asdict(task_of(data))}
    blend = model.blend and {"first": model.blend.first, "second": model.blend.second}
    description = {"format": FORMAT, **form, "blend": blend, **settings}
    (folder / "model.json").write_text(json.dumps(description, indent=2) + "\n")
    for file in folder.glob("*.safetensors"):  # which that library makes private, whatever the umask
        shutil.copymode(folder / "model.json", file)
    write_checksums(folder)


def _predictions(data: Dataset, logits: Rows) -> Iterator[pa.Table]:
    task, names = task_of(data), pa.array([*Split._fields, "none"])
    parts = Split(data.train.rows, data.valid.rows, data.test.rows).parts(logits.num_rows)
    is_link = np.zeros(len(parts), bool)
    for part in (data.valid, data.test) if data.level == "link" else ():
        is_link[part.rows] = part.labels[:, 0]
    for shard, rows in zip(row_shards(logits.num_rows), logits, strict=True):
        own = slice(shard.start, shard.stop)
        if data.pairs is None:
            ids = {"id": (data.graph_ids or data.ids)[own]}
        else:
            ids = dict(zip(("src", "dst"), map(data.ids.take, data.pairs.ends[own].T.copy()), strict=True))
        if data.level == "link":
            said = linked(rows) | {"is_link": is_link[own]}
        else:
            said = predicted(task, data.classes, rows)
        yield pa.table(ids | said | {"split": names.take(parts[own])})


def _write_parquet(path: Path, shards: Iterator[pa.Table]) -> None:
    """One shard at a time, so that the driver never holds a whole table."""
    first = next(shards)
    with parquet.ParquetWriter(
        path, first.schema, use_dictionary=["prediction", "split"], write_page_checksum=True
    ) as writer:
        writer.write_table(first)
        for shard in shards:
            writer.write_table(shard)
