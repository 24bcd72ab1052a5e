"""The labels of the training nodes whose embeddings are nearest to a node's own."""

from dataclasses import dataclass

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn.functional import normalize

from lmgnn.io.sharded import Array
from lmgnn.nn.linear import matmul

SIMILAR, COPIES = "similar texts", "near copies"
SIMILAR_TEMPERATURE, COPY_TEMPERATURE = 0.07, 0.03
COPY_COSINE = 0.9  # at which a node counts as much as the class frequencies do
MAX_PAIRS, MIN_KNOWN, MAX_KNOWN = 2**32, 2000, 50_000
PAIRS_AT_ONCE = 2**22


def searched_nodes(train: Array, num_nodes: int) -> Array:
    """Return the training nodes to search among: all, or in a large graph a sample."""
    most = min(max(MAX_PAIRS // num_nodes, MIN_KNOWN), MAX_KNOWN)
    return np.sort(np.random.default_rng(0).permutation(train)[:most])


@dataclass(frozen=True)
class Known:
    """Training nodes, with their labels and their embeddings as centred unit vectors."""

    nodes: Array  # in order
    labels: Array  # [nodes, classes]
    prior: Array  # [classes]
    centre: Array
    directions: Array

    @classmethod
    def of(cls, nodes: Array, labels: Tensor, prior: Array, vectors: Array) -> "Known":
        centre = vectors.mean(axis=0)
        return cls(
            nodes, labels.numpy(), prior, centre, normalize(torch.from_numpy(vectors - centre)).numpy()
        )

    def shares(self, nodes: Array, vectors: Array, count: int) -> list[Array]:
        """Return each class's share [nodes, classes] among the `count` nearest, for `SIMILAR` and `COPIES`.

        A node is never its own neighbour.
        """
        directions, labels, prior = (torch.from_dlpack(x) for x in (self.directions, self.labels, self.prior))
        places = np.searchsorted(self.nodes, nodes).clip(max=len(self.nodes) - 1)
        size, results = max(PAIRS_AT_ONCE // len(self.nodes), 1), []
        for start in range(0, len(nodes), size):
            rows = slice(start, start + size)
            cosines = matmul(normalize(torch.from_numpy(vectors[rows] - self.centre)), directions.T)
            own = np.flatnonzero(self.nodes[places[rows]] == nodes[rows])
            cosines[own, places[rows][own]] = -9
            nearest = torch.from_numpy(_largest(cosines.numpy(), min(count, len(self.nodes))))
            cosines = cosines.gather(1, nearest)
            similar = (cosines / SIMILAR_TEMPERATURE).softmax(dim=1)
            copies = ((cosines - COPY_COSINE) / COPY_TEMPERATURE).exp()
            sums = torch.stack([similar, copies], dim=1) @ labels[nearest]
            sums[:, 1] = (sums[:, 1] + prior) / (copies.sum(dim=1, keepdim=True) + 1)
            results.append(sums)
        return [each.half().numpy() for each in torch.cat(results).unbind(dim=1)]


@njit(cache=True, nogil=True)
def _largest(values: Array, count: int) -> Array:
    """Return the columns [rows, count] of each row's largest values, several times faster than `topk`."""
    columns, best = np.zeros((len(values), count), np.int64), np.empty(count, np.float32)
    tops = np.empty(count, np.float32)
    for row in range(len(values)):
        own, tops[:], best[:] = values[row], -np.inf, -np.inf
        for start in range(0, len(own) - count + 1, count):
            for i in range(count):
                tops[i] = max(tops[i], own[start + i])
        least = tops.min()  # at least `count` values reach it, and few others
        for column in range(len(own)):
            if own[column] >= least and own[column] > best[-1]:
                place = count - 1
                while place and best[place - 1] < own[column]:
                    best[place], columns[row, place] = best[place - 1], columns[row, place - 1]
                    place -= 1
                best[place], columns[row, place] = own[column], column
    return columns
