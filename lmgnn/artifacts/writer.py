"""The files of a run folder. docs/run-folder.md describes them."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml
from pyarrow import parquet
from safetensors.numpy import save_file

from lmgnn.artifacts.node_file import numbered
from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.tables import ShardedTable
from lmgnn.config import Config
from lmgnn.config.versions import FORMAT
from lmgnn.data.store import Manifest
from lmgnn.data.targets import target_type_of
from lmgnn.io.sharded import Array, ShardedArray

EDGES = "edges.safetensors"  # of a model in parts
MODEL_DATA_KEYS = {
    *("id", "text", "src", "dst", "graph", "smiles", "label_separator"),
    *("node_features", "edge_features", "edge_weight", "directed"),
    *("header", "node_header", "repeated_edges", "split", "split_by", "edge_time"),
}


@dataclass(frozen=True)
class RunArrays:
    """What a task saves beside the weights and the predictions."""

    embeddings: ShardedTable  # embeddings.parquet
    graph: dict[str, Array]  # model/graph.safetensors, without the edges and the features
    node_columns: dict[str, ShardedArray]  # if there are none, the model has no graph


def write_results(folder: Path, config: Config, metrics: dict[str, Any]) -> None:
    settings = config.model_dump(
        mode="json", exclude={"overwrite", "cache", "cache_limit", "storage", "scratch"}
    )
    (folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    (folder / "metrics.json").write_text(json.dumps({"format": FORMAT, **metrics}, indent=2) + "\n")


def write_model(
    folder: Path, data: Manifest, model: Model, graph: dict[str, Array], parts: dict[str, Any] | None
) -> None:
    """Write a model's description and weights, and the arrays `graph`. `parts` is as in `NodeFile`."""
    config = model.config
    gnns = {numbered("gnn", n): each.gnn.weights for n, each in enumerate((model, *model.others))}
    for name, weights in (gnns | {"head": model.head}).items():
        if weights is not None:
            save_file(weights.get(), folder / f"{name}.safetensors")
    if model.blend is not None:
        save_file(model.blend.weights, folder / "blend.safetensors")
    save_file(graph, folder / "graph.safetensors")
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
    description = {"format": FORMAT, **form, "blend": blend, **settings, "others": others, "parts": parts}
    (folder / "model.json").write_text(json.dumps(description, indent=2) + "\n")
    for file in folder.glob("*.safetensors"):  # safetensors makes them private, whatever the umask
        shutil.copymode(folder / "model.json", file)


def write_parquet(path: Path, shards: Iterator[pa.Table]) -> None:
    """Write a Parquet file one shard at a time, so that the driver never holds the whole table."""
    first = next(shards)
    with parquet.ParquetWriter(
        path, first.schema, use_dictionary=["prediction", "split"], write_page_checksum=True
    ) as writer:
        writer.write_table(first)
        for shard in shards:
            writer.write_table(shard)
