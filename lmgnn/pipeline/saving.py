"""The last stage of a run: its folder is written, by the driver, or in parts by the workers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lmgnn.artifacts.folder import RunFolder
from lmgnn.artifacts.node_file import TEXT_DIGEST, numbered, part_name, text_digests, write_nodes
from lmgnn.artifacts.phase import Model, Phase
from lmgnn.artifacts.tables import ShardedTable
from lmgnn.artifacts.writer import EDGES, RunArrays, write_model, write_parquet, write_results
from lmgnn.distributed.group import Group
from lmgnn.inference.encoding import encoder_files
from lmgnn.io.checksums import write_checksums
from lmgnn.io.disk import FileRef
from lmgnn.io.records import Record
from lmgnn.io.sharded import Ref, Shard, Sharded, row_shards
from lmgnn.io.tensor_store import write_files
from lmgnn.pipeline.stages import Stages
from lmgnn.training.weights import Weights
from lmgnn.training.worker import Worker

Tables = dict[str, ShardedTable]  # by file name


def save_run(run: Stages, folder: RunFolder, best: Phase, metrics: dict[str, Any]) -> None:
    """Write every file of a run but the report."""
    arrays, inputs = run.task.arrays_to_save(best.model), run.arrays.inputs
    if arrays.node_columns and inputs.texts is not None:
        digests = run.group.map(lambda _, texts: text_digests(texts.get()), inputs.texts.shards)
        arrays.node_columns[TEXT_DIGEST] = inputs.texts.selection.array(digests)
    splits = [
        run.arrays.splits[name]
        for name in ("train", "valid", "test")
        if name != "test" or run.data.sizes[name]
    ]
    predictions = run.task.predictions(inputs, run.target, run.data.classes, splits, best.logits)
    tables = {
        "predictions.parquet": ShardedTable(run.arrays.predicted.shards(), predictions),
        "embeddings.parquet": arrays.embeddings,
    }
    parts = _in_parts(run, best.model, tables, arrays) if run.group.on_disk else {}
    with folder.writing(parts) as files:
        (model := files / "model").mkdir()
        if run.group.on_disk:
            layout = {"columns": ["id", *arrays.node_columns], "count": len(row_shards(run.data.num_nodes))}
            write_model(model, run.data, best.model, arrays.graph, layout if arrays.node_columns else None)
        else:
            _write_whole(run, files, best.model, tables, arrays)
        of_model = {
            name.removeprefix("model/"): each for name, each in parts.items() if name.startswith("model/")
        }
        with ThreadPoolExecutor(2 * run.group.size) as pool:
            write_checksums(
                model, dict(zip(of_model, pool.map(FileRef.sha256, of_model.values()), strict=True))
            )
        write_results(files, run.config, metrics)


def _write_whole(run: Stages, folder: Path, model: Model, tables: Tables, arrays: RunArrays) -> None:
    inputs, graph = run.arrays.inputs, dict(arrays.graph)
    for name, table in tables.items():
        write_parquet(folder / name, map(table.make, table.shards))
    for name, (group, weights) in _encoders(run, model).items():
        write_files(folder / name, group.run_once(encoder_files, weights).get())
    if arrays.node_columns:
        assert inputs.ids is not None
        write_nodes(folder / "model" / "nodes.arrow", inputs.ids, arrays.node_columns)
        graph |= Record.of(inputs.graph.get()).arrays
        graph |= {"node_features": np.concatenate(list(inputs.node_features))} if inputs.node_features else {}
    write_model(folder / "model", run.data, model, graph, None)


def _in_parts(run: Stages, model: Model, tables: Tables, arrays: RunArrays) -> dict[str, Any]:
    """Have the workers write the tables and the encoders. Return those and the stored arrays, by path."""
    inputs, parts = run.arrays.inputs, dict[str, Ref[Any]]()
    for name, table in tables.items():
        files = run.group.map(_write_part, table.shards, table.make)
        parts |= {f"{name}/part-{number:05}.parquet": file for number, file in enumerate(files)}
    for name, (group, weights) in _encoders(run, model).items():
        written = group.run_once(_write_encoder, weights).get()
        parts |= {f"{name}/{within}": group.own(file) for within, file in written.items()}
    if arrays.node_columns:
        assert inputs.ids is not None
        parts[f"model/{EDGES}"] = inputs.graph
        columns: dict[str, Sharded[Any]] = {"id": inputs.ids, **arrays.node_columns}
        for name, column in columns.items():
            parts |= {f"model/{part_name(name, number)}": shard for number, shard in enumerate(column.shards)}
    return parts


def _encoders(run: Stages, model: Model) -> dict[str, tuple[Group, Ref[Weights] | None]]:
    """Return the workers and the weights for each encoder, by its folder."""
    return {
        f"model/{numbered('encoder', number)}": (run.group.using(encoder=each.config.encoder), each.encoder)
        for number, each in enumerate(model.by_embeddings if run.config.encoder.name else [])
    }


def _write_part(worker: Worker, shard: Shard, make: Callable[[Shard], pa.Table]) -> FileRef[bytes]:
    return worker.disk.write(lambda path: write_parquet(path, iter([make(shard)])))


def _write_encoder(worker: Worker, weights: Ref[Weights] | None) -> dict[str, FileRef[bytes]]:
    return {
        name: worker.disk.write(content.tofile) for name, content in encoder_files(worker, weights).items()
    }
