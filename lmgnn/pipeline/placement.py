"""The placing of a dataset on a group's machines: the topology and labels on each, and the rest in shards."""

from dataclasses import dataclass
from typing import Any

from lmgnn.data.dataset import Examples
from lmgnn.data.store import SPLITS, kind_of, stored_values
from lmgnn.errors import ScratchError, UserError
from lmgnn.io.sharded import Array, Ref, Selection, ShardedArray, ShardedColumn, row_shards
from lmgnn.io.tensor_store import shard_name
from lmgnn.pipeline.ingest import GraphStore, Source
from lmgnn.pipeline.storage import Saver
from lmgnn.training.worker import Inputs


@dataclass(frozen=True)
class Placed:
    inputs: Inputs
    splits: dict[str, Ref[Examples]]
    predicted: Selection  # of the examples
    taught: Ref[Array] | None  # the nodes that may get a pseudo-label, if not all


def place(source: Source, saver: Saver) -> Placed:
    data = source.manifest
    if isinstance(source, GraphStore):
        with saver.stage("open graph store"):
            try:
                refs = _load(source, saver)
            except ScratchError:
                raise
            except UserError:
                source.rewrite()
                refs = _load(source, saver)
    else:
        refs = {name: saver.group.put(value) for name, value in stored_values(source.dataset)}

    def sharded(name: str, kind: type[Any]) -> Any:
        if name not in data.sharded:
            return None
        count = len(row_shards(data.sharded[name]))
        return kind([refs[shard_name(name, number)] for number in range(count)], data.sharded[name])

    inputs = Inputs(
        refs["graph"],
        node_features=sharded("features", ShardedArray),
        messages={split: refs[name] for split, name in data.messages.items()},
        structure=refs["structure"],
        ids=sharded("ids", ShardedColumn),
        texts=sharded("texts", ShardedColumn),
        times=sharded("times", ShardedArray),
    )
    splits = {name: refs[name] for name in SPLITS if name in refs}
    return Placed(inputs, splits, Selection(data.num_examples, refs.get("chosen")), refs.get("taught"))


def _load(source: GraphStore, saver: Saver) -> dict[str, Ref[Any]]:
    data, store = source.manifest, source.files
    refs = {name: saver.group.load(store, name, None, kind_of(name)) for name in data.wholes}
    for name, rows in data.sharded.items():
        shards = saver.load(store, name, numbers := list(range(len(row_shards(rows)))))
        refs |= {shard_name(name, number): shards.get(number) for number in numbers}
    if damaged := [name for name, ref in refs.items() if ref is None]:
        raise UserError(f"Cannot read {damaged[0]} in {store.folder}. Delete that folder, and run again.")
    return {name: ref for name, ref in refs.items() if ref is not None}
