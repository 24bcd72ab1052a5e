"""DGL, with its graphs in CSC and its fused sampler, and with GraphBolt where the version has it."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import dgl
import torch
from torch import Tensor, nn

VERSION = dgl.__version__


def _graph(inputs: Any, ids: torch.dtype) -> Any:
    offsets, neighbours = (torch.from_numpy(a).to(ids) for a in (inputs.offsets, inputs.neighbours))
    arrays = (offsets, neighbours, torch.arange(len(neighbours), dtype=ids))
    return dgl.graph(("csc", arrays), num_nodes=len(inputs.offsets) - 1, idtype=ids)


def _samplers(inputs: Any) -> Iterator[tuple[str, Any]]:
    """Yield labelled functions from seeds to input nodes and blocks. DGL lists the seeds' fan-out last."""

    def classic(sampler: Any, graph: Any, seeds: Tensor) -> tuple[Tensor, list[Any]]:
        nodes, _, blocks = sampler.sample(graph, seeds.to(graph.idtype))
        return nodes, blocks

    # With 32-bit ids, the fused sampler loses more nodes with every batch.
    for fused, ids in [(True, torch.int64), (False, torch.int32)]:
        sampler = dgl.dataloading.NeighborSampler(inputs.fanouts[::-1], fused=fused)
        yield f"NeighborSampler, fused={fused}, {ids}", partial(classic, sampler, _graph(inputs, ids))
    if not VERSION.startswith("1."):
        from dgl import graphbolt

        offsets, neighbours = (torch.from_numpy(a).int() for a in (inputs.offsets, inputs.neighbours))
        graph = graphbolt.fused_csc_sampling_graph(offsets, neighbours)

        def bolt(seeds: Tensor) -> tuple[Tensor, list[Any]]:
            items = graphbolt.ItemSampler(graphbolt.ItemSet(seeds.int(), names="seeds"), len(seeds))
            (batch,) = items.sample_neighbor(graph, inputs.fanouts[::-1])
            return batch.input_nodes, batch.blocks

        yield "GraphBolt", bolt


def sample(inputs: Any) -> Iterator[Any]:
    def read(samples: deque[Any]) -> dict[str, Any]:
        nodes, blocks = samples[-1]
        return {"neighbours of the seeds": blocks[-1].in_degrees().numpy(), "nodes reached": len(nodes)}

    batches = torch.from_numpy(inputs.seeds)
    for label, sampler in _samplers(inputs):
        yield f"{VERSION}, {label}", lambda sampler=sampler: deque(map(sampler, batches), 1), read


def propagate(inputs: Any) -> Iterator[Any]:
    """Set up one hop. Only the sum is timed, as if the division by the degrees were free."""
    graph = _graph(inputs, torch.int32)

    def read(sums: Tensor) -> dict[str, Any]:
        return {"means": (sums.float() / graph.in_degrees()[:, None])[inputs.checked].numpy()}

    for dtype in (torch.float32, torch.bfloat16):
        work = partial(dgl.ops.copy_u_sum, graph, torch.from_numpy(inputs.x).to(dtype))
        with suppress(dgl.DGLError):  # not every build has bfloat16
            work()
            yield f"{VERSION}, copy_u_sum, {dtype}", work, read


def attention(inputs: Any) -> Iterator[Any]:
    """Set up attention from DGL's fused operators. Its EdgeGATConv would build an [edges, width] tensor."""
    graph = _graph(inputs, torch.int32)
    graph.create_formats_()
    features, upstream = torch.from_numpy(inputs.edge_features).float(), torch.from_numpy(inputs.upstream)
    names = ["x", "values", "source", "target", "encode", "encode_bias", "edge"]
    leaves = [torch.from_numpy(getattr(inputs, name)).requires_grad_() for name in names]
    x, values, source, target, encode, encode_bias, edge = leaves

    def work() -> tuple[Tensor, ...]:
        edge_terms = torch.addmm(encode_bias, features, encode.T).relu_() @ edge.T
        logits = dgl.ops.u_add_v(graph, x @ source.T, x @ target.T) + edge_terms
        weights = dgl.ops.edge_softmax(graph, nn.functional.leaky_relu(logits, 0.2)[..., None])
        output = dgl.ops.u_mul_e_sum(graph, (x @ values.T).unflatten(1, (len(source), -1)), weights).flatten(
            1
        )
        return output.detach(), *torch.autograd.grad(output, leaves, upstream)

    yield (
        f"{VERSION}, edge_softmax and u_mul_e_sum",
        work,
        lambda r: {"output": r[0], "input gradient": r[1], "edge weight gradient": r[-1]},
    )


def epoch(inputs: Any) -> Iterator[Any]:
    x, labels = torch.from_numpy(inputs.x).float(), torch.from_numpy(inputs.labels)
    train = torch.from_numpy(inputs.train)

    def work(sampler: Any) -> float:
        layers = nn.ModuleList(dgl.nn.SAGEConv(a, b, "mean") for a, b in pairwise(inputs.widths))
        for part in layers.modules():
            if isinstance(part, nn.Linear):
                part.reset_parameters()  # as the others start, so that the losses can be compared
        norms = nn.ModuleList(nn.LayerNorm(width) for width in inputs.widths[1:-1])
        optimizer = torch.optim.AdamW([*layers.parameters(), *norms.parameters()], inputs.lr, foreach=True)
        losses = []
        for seeds in train[torch.randperm(len(train))].split(inputs.batch_size):
            nodes, blocks = sampler(seeds)
            hidden = x.index_select(0, nodes)
            for layer, norm, block in zip(layers, norms, blocks, strict=False):
                hidden = nn.functional.dropout(norm(layer(block, hidden)).relu(), inputs.dropout)
            loss = nn.functional.cross_entropy(layers[-1](blocks[-1], hidden), labels[seeds])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return sum(losses) / len(losses)

    for label, sampler in _samplers(inputs):
        yield f"{VERSION}, SAGEConv, {label}", partial(work, sampler), lambda loss: {"loss": loss}
