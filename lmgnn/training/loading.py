"""Node features for GNN steps, kept on the GPU where they fit."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.devices import free_gpu_bytes, to_device
from lmgnn.io.sharded import Array, ShardedArray, StridedArray, get_all, indices
from lmgnn.training.worker import Worker

RESIDENT_SHARE = 0.4  # of a GPU's free memory; the rest is for the step


class ResidentArray:
    """The shards that this rank reads, kept on its device."""

    def __init__(self, worker: Worker, rows: ShardedArray) -> None:
        numbers, cut = _readable(worker, rows), rows.selection.shards(type(rows))
        nodes = np.concatenate([indices(cut[number]) for number in numbers])
        row_of = np.full(nodes.max() + 1, -1, np.int32)
        row_of[nodes] = np.arange(len(nodes))
        self.row_of = torch.from_numpy(row_of).to(worker.device)
        first = torch.tensor(rows.shards[numbers[0]].get()[:0], device=worker.device)
        self.values = first.new_empty(len(nodes), *first.shape[1:])
        for number, place in zip(numbers, self.values.split([len(cut[n]) for n in numbers]), strict=True):
            place.copy_(torch.tensor(get_all([rows.shards[number]])[0]))

    @staticmethod
    def fit(worker: Worker, rows: ShardedArray) -> bool:
        """Return whether the shards that this rank reads fit on its GPU."""
        if worker.device.type == "cpu" or not (numbers := _readable(worker, rows)):
            return False
        size = len(numbers) * rows.shards[numbers[0]].get().nbytes
        return size < RESIDENT_SHARE * free_gpu_bytes()

    def take(self, nodes: Array) -> Tensor:
        return self.values.index_select(0, self.row_of[to_device(nodes, self.values.device)])


def feature_reader(worker: Worker, features: ShardedArray) -> Callable[[Array], Tensor]:
    """Return a function from nodes to their rows on the device, in the type that they are stored in."""
    if ResidentArray.fit(worker, features):
        worker.notes.append("The GNN's inputs are kept on the GPU.")
        return ResidentArray(worker, features).take
    return lambda nodes: to_device(features.take(nodes), worker.device)


def _readable(worker: Worker, rows: ShardedArray) -> list[int]:
    count = len(rows.shards)
    return worker.ranks.share(count).tolist() if isinstance(rows, StridedArray) else list(range(count))
