"""PyG's side of the graph benchmarks. Its samplers need pyg-lib."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch_geometric
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE, MessagePassing
from torch_geometric.utils import softmax

VERSION = torch_geometric.__version__


def _edge_index(inputs: Any) -> Tensor:
    """Return `edge_index` [2, edges], sorted by target. PyG is told so wherever it can use that."""
    targets = np.repeat(np.arange(len(inputs.offsets) - 1), np.diff(inputs.offsets))
    return torch.from_numpy(np.stack([inputs.neighbours, targets]))


def sample(inputs: Any) -> Iterator[Any]:
    """Set up pyg-lib's sampling operator without a loader. It expands a node once, so it draws less."""
    import pyg_lib

    def read(samples: deque[Any]) -> dict[str, Any]:
        _, columns, nodes, *_ = samples[-1]
        counts = columns.bincount()[: inputs.seeds.shape[1]]
        return {"neighbours of the seeds": counts.numpy(), "nodes reached": len(nodes)}

    def work(offsets: Tensor, neighbours: Tensor, batches: Tensor) -> deque[Any]:
        draw = partial(pyg_lib.sampler.neighbor_sample, csc=True, return_edge_id=False)
        return deque((draw(offsets, neighbours, seeds, inputs.fanouts) for seeds in batches), 1)

    for ids in (torch.int32, torch.int64):
        arrays = (torch.from_numpy(a).to(ids) for a in (inputs.offsets, inputs.neighbours, inputs.seeds))
        yield f"pyg-lib {pyg_lib.__version__}, {ids}", partial(work, *arrays), read


class _Attention(MessagePassing):
    """GATConv's message passing. GATConv itself also projects each edge's features to the full width."""

    def __init__(self) -> None:
        super().__init__("sum", node_dim=0)

    def forward(self, x: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
        return self.propagate(edges, x=x, weights=weights)

    def message(self, x_j: Tensor, weights: Tensor) -> Tensor:
        return weights[..., None] * x_j


def attention(inputs: Any) -> Iterator[Any]:
    edges, offsets, layer = _edge_index(inputs), torch.from_numpy(inputs.offsets), _Attention()
    features, upstream = torch.from_numpy(inputs.edge_features).float(), torch.from_numpy(inputs.upstream)
    names = ["x", "values", "source", "target", "encode", "encode_bias", "edge"]
    leaves = [torch.from_numpy(getattr(inputs, name)).requires_grad_() for name in names]
    x, values, source, target, encode, encode_bias, edge = leaves

    def work() -> tuple[Tensor, ...]:
        logits = (x @ source.T).index_select(0, edges[0]) + (x @ target.T).index_select(0, edges[1])
        logits = logits + torch.addmm(encode_bias, features, encode.T).relu_() @ edge.T
        weights = softmax(nn.functional.leaky_relu(logits, 0.2), ptr=offsets)
        output = layer((x @ values.T).unflatten(1, (len(source), -1)), edges, weights)
        return output.detach().flatten(1), *torch.autograd.grad(output.flatten(1), leaves, upstream)

    yield (
        f"{VERSION}, GATConv's message passing",
        work,
        lambda r: {"output": r[0], "input gradient": r[1], "edge weight gradient": r[-1]},
    )


def epoch(inputs: Any) -> Iterator[Any]:
    """Set up an epoch with hierarchical neighbour sampling, which trims each layer to the nodes it needs."""
    import pyg_lib  # noqa: F401
    from torch_sparse import SparseTensor

    x = torch.from_numpy(inputs.x).float()
    labels = torch.from_numpy(inputs.labels)
    edges = _edge_index(inputs)
    adjacency = SparseTensor(row=edges[1], col=edges[0], sparse_sizes=(len(x), len(x)), is_sorted=True)
    first, hidden, *_, last = inputs.widths

    def work(loader: Any, form: str) -> float:
        model = GraphSAGE(first, hidden, len(inputs.fanouts), last, inputs.dropout, norm=nn.LayerNorm(hidden))
        optimizer, losses = torch.optim.AdamW(model.parameters(), inputs.lr, fused=True), []
        for batch in loader:
            logits = model(
                batch.x,
                batch[form],
                num_sampled_nodes_per_hop=batch.num_sampled_nodes,
                num_sampled_edges_per_hop=batch.num_sampled_edges,
            )
            loss = nn.functional.cross_entropy(logits[: batch.batch_size], batch.y[: batch.batch_size])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return sum(losses) / len(losses)

    for form, structure in {"adj_t": adjacency, "edge_index": edges}.items():
        loader = NeighborLoader(
            Data(x, y=labels, **{form: structure}),
            inputs.fanouts,
            torch.from_numpy(inputs.train),
            is_sorted=True,
            batch_size=inputs.batch_size,
            shuffle=True,
        )
        yield (
            f"{VERSION}, NeighborLoader, trimmed, {form}",
            partial(work, loader, form),
            lambda x: {"loss": x},
        )
