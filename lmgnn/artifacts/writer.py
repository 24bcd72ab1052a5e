"""The files of a run folder. docs/run-folder.md describes them."""

import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml
from pyarrow import parquet
from safetensors.numpy import save_file

from lmgnn.artifacts.node_file import numbered, write_nodes
from lmgnn.artifacts.phase import Model
from lmgnn.config import Config
from lmgnn.config.versions import FORMAT
from lmgnn.data.dataset import Dataset
from lmgnn.data.targets import target_type_of
from lmgnn.io.checksums import write_checksums
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.io.tensor_store import write_files

MODEL_DATA_KEYS = {
    *("id", "text", "src", "dst", "graph", "smiles", "label_separator"),
    *("node_features", "edge_features", "edge_weight", "directed"),
    *("header", "node_header", "repeated_edges", "split", "split_by", "edge_time"),
}


@dataclass(frozen=True)
class RunArrays:
    """What a task saves beside the weights and the predictions."""

    embeddings: Iterator[pa.Table]  # the shards of embeddings.parquet
    graph: dict[str, Array]  # model/graph.safetensors
    node_columns: dict[str, ShardedArray]  # model/nodes.arrow, which is left out if there are none


def write_run(
    folder: Path,
    config: Config,
    data: Dataset,
    model: Model,
    encoders: Iterable[dict[str, Array]],
    predictions: Iterator[pa.Table],
    arrays: RunArrays,
    metrics: dict[str, Any],
) -> None:
    """Write every file of a run but the report.

    `encoders` has the bytes of each file by its name, for each encoder of `model.by_embeddings`.
    """
    settings = config.model_dump(mode="json", exclude={"overwrite", "cache"})
    (folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    _write_parquet(folder / "predictions.parquet", predictions)
    _write_parquet(folder / "embeddings.parquet", arrays.embeddings)
    (folder / "model").mkdir()
    for number, files in enumerate(encoders):
        write_files(folder / "model" / numbered("encoder", number), files)
    _write_model(folder / "model", model.config, data, model, arrays)
    (folder / "metrics.json").write_text(json.dumps({"format": FORMAT, **metrics}, indent=2) + "\n")


def _write_model(folder: Path, config: Config, data: Dataset, model: Model, arrays: RunArrays) -> None:
    gnns = {numbered("gnn", n): each.gnn.weights for n, each in enumerate((model, *model.others))}
    for name, weights in (gnns | {"head": model.head}).items():
        if weights is not None:
            save_file(weights.get(), folder / f"{name}.safetensors")
    if model.blend is not None:
        save_file(model.blend.weights, folder / "blend.safetensors")
    if arrays.node_columns:
        write_nodes(folder / "nodes.arrow", data.ids, data.texts, arrays.node_columns)
    save_file(arrays.graph, folder / "graph.safetensors")
    parquet.write_table(pa.table({"label": data.classes}), folder / "classes.parquet")

    include: Any = {
        **dict.fromkeys(["task", "encoder", "gnn", "debias", "seed", "rehearsal", "blend_nearest"], True),
        "data": MODEL_DATA_KEYS,
    }
    settings = config.model_dump(mode="json", include=include)
    settings["data"] |= {key: each for key, each in data.columns.items() if key in MODEL_DATA_KEYS}
    form = {
        "predictor": model.predictor,
        "shape": asdict(model.gnn.shape),
        "outputs": asdict(target_type_of(data)),
    }
    blend = model.blend and {"first": model.blend.first, "second": model.blend.second}
    embeddings = [id(each.vectors) for each in model.by_embeddings]
    others = [
        {"embeddings": embeddings.index(id(each.vectors)), "shape": asdict(each.gnn.shape)}
        | each.config.model_dump(mode="json", include={"encoder", "gnn"})
        for each in model.others
    ]
    description = {"format": FORMAT, **form, "blend": blend, **settings, "others": others}
    (folder / "model.json").write_text(json.dumps(description, indent=2) + "\n")
    for file in folder.glob("*.safetensors"):  # safetensors makes them private, whatever the umask
        shutil.copymode(folder / "model.json", file)
    write_checksums(folder)


def _write_parquet(path: Path, shards: Iterator[pa.Table]) -> None:
    """Write a Parquet file one shard at a time, so that the driver never holds the whole table."""
    first = next(shards)
    with parquet.ParquetWriter(
        path, first.schema, use_dictionary=["prediction", "split"], write_page_checksum=True
    ) as writer:
        writer.write_table(first)
        for shard in shards:
            writer.write_table(shard)
