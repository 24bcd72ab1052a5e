"""Sampling and feature gathering for GNN steps, in a background thread so that they overlap training."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.devices import to_device
from lmgnn.graph.sampling import Sampler, Subgraph
from lmgnn.io.sharded import Array, ShardedArray, StridedArray, indices
from lmgnn.training.worker import Worker

RESIDENT_SHARE = 0.4  # of a GPU's free memory; the rest is for the step


class ResidentArray:
    """The shards that this rank reads, kept on its device."""

    def __init__(self, worker: Worker, rows: ShardedArray) -> None:
        numbers, cut = _readable(worker, rows), rows.cut(rows.num_rows)
        nodes = np.concatenate([indices(cut[number]) for number in numbers])
        self.row_of = np.full(rows.num_rows, -1, np.int32)
        self.row_of[nodes] = np.arange(len(nodes))
        first = torch.tensor(rows.shards[numbers[0]].get()[:0], device=worker.device)
        self.values = first.new_empty(len(nodes), *first.shape[1:])
        for number, place in zip(numbers, self.values.split([len(cut[n]) for n in numbers]), strict=True):
            place.copy_(torch.tensor(rows.shards[number].get()))

    @staticmethod
    def fit(worker: Worker, rows: ShardedArray) -> bool:
        """Return whether the shards that this rank reads fit on its GPU."""
        if worker.device.type == "cpu" or not (numbers := _readable(worker, rows)):
            return False
        torch.cuda.empty_cache()
        size = len(numbers) * rows.shards[numbers[0]].get().nbytes
        return size < RESIDENT_SHARE * torch.cuda.mem_get_info()[0]

    def take(self, nodes: Array) -> Tensor:
        return self.values.index_select(0, to_device(self.row_of[nodes], self.values.device))


@dataclass(frozen=True)
class Loaded:
    subgraph: Subgraph
    x: Tensor | None  # the rows of its nodes, as they are stored; None without nodes


class Loader:
    """A loader of subgraphs and their features.

    One thread does all the work, and only it uses the samplers.
    """

    def __init__(self, worker: Worker, features: ShardedArray) -> None:
        self.device, self.features = worker.device, features
        self.resident = ResidentArray(worker, features) if ResidentArray.fit(worker, features) else None
        self._thread = ThreadPoolExecutor(1, "lmgnn-loader")

    def start(self, sampler: Sampler, seeds: Array, fanouts: list[int], key: int) -> Future[Loaded]:
        return self._thread.submit(self._load, sampler, seeds, fanouts, key)

    def _load(self, sampler: Sampler, seeds: Array, fanouts: list[int], key: int) -> Loaded:
        subgraph = sampler.sample(seeds, fanouts, key)
        if len(seeds) == 0:
            return Loaded(subgraph, None)
        if self.resident is not None:
            return Loaded(subgraph, self.resident.take(subgraph.nodes))
        return Loaded(subgraph, to_device(self.features.take(subgraph.nodes), self.device))


def _readable(worker: Worker, rows: ShardedArray) -> list[int]:
    count = len(rows.shards)
    return worker.ranks.share(count).tolist() if isinstance(rows, StridedArray) else list(range(count))
