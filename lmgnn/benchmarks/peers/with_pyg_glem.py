"""PyG's GLEM, with the recipe's encoder, dynamic padding, and GraphSAGE on the frozen embeddings."""

import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyg_lib  # noqa: F401
import torch
import torch_geometric
import transformers
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.llm.models import GLEM
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

GNN_EPOCHS, PATIENCE, BATCH_SIZE = 50, 15, 32


@dataclass
class _Texts:
    """A loader in the form that GLEM reads. Each batch holds texts of similar length."""

    encoded: list[dict[str, Any]]
    tokenizer: Any
    graph: Any
    nodes: Tensor

    def __post_init__(self) -> None:
        self.dataset = SimpleNamespace(indices=self.nodes)
        nodes = self.nodes[torch.randperm(len(self.nodes))]
        lengths = torch.tensor([len(self.encoded[node]["input_ids"]) for node in nodes])
        batches = nodes[lengths.argsort(stable=True)].tensor_split(-(-len(nodes) // BATCH_SIZE))
        self.batches = [batches[i] for i in torch.randperm(len(batches))]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for nodes in self.batches:
            padded = self.tokenizer.pad([self.encoded[node] for node in nodes], return_tensors="pt")
            yield {
                "input": padded,
                "labels": self.graph.y[nodes],
                "is_gold": self.graph.is_gold[nodes],
                "n_id": nodes,
            }

    def in_order(self, rows: Tensor) -> Tensor:
        return rows.cpu()[torch.cat(self.batches).argsort()]


def glem(inputs: Any) -> Iterator[Any]:
    label = f"{torch_geometric.__version__}, GLEM, without LoRA, one round"
    yield label, lambda: [(time.perf_counter(), score) for score in _phases(inputs)], lambda c: {"curve": c}


def _phases(inputs: Any) -> Iterator[float]:
    """Train GLEM in the order of PyG's example, and yield the validation accuracy after each phase."""
    torch.manual_seed(0)
    count, train = len(inputs.texts), torch.from_numpy(inputs.train)
    edges = torch.from_numpy(
        np.stack([inputs.neighbours, np.repeat(np.arange(count), np.diff(inputs.offsets))])
    )
    graph = Data(
        edge_index=edges, y=torch.zeros(count, dtype=torch.long), is_gold=torch.zeros(count, dtype=torch.bool)
    )
    graph.y[train], graph.is_gold[train] = torch.from_numpy(inputs.train_labels), True
    tokenizer = transformers.AutoTokenizer.from_pretrained(inputs.encoder)
    encoded = [
        {"input_ids": ids}
        for ids in tokenizer(inputs.texts, truncation=True, max_length=inputs.max_length).input_ids
    ]
    every_text, gold_texts = (
        _Texts(encoded, tokenizer, graph, nodes) for nodes in (torch.arange(count), train)
    )

    width = transformers.AutoConfig.from_pretrained(inputs.encoder).hidden_size
    gnn = GraphSAGE(width, 256, 2, inputs.classes, dropout=0.5, norm=torch.nn.LayerNorm(256))
    dtype, device = torch.bfloat16 if inputs.bf16 else torch.float32, torch.device(inputs.device)
    model = GLEM(
        inputs.encoder, gnn, inputs.classes, beta=0.2, lm_dtype=dtype, lm_use_lora=False, device=device
    )
    model.to(device).lm.get_input_embeddings().requires_grad_(False)
    graph.x = every_text.in_order(_embed(model.lm.base_model.eval(), every_text))

    @torch.no_grad()
    def gnn_logits() -> Tensor:
        return gnn.eval()(graph.x.to(device), edges.to(device)).cpu()

    def accuracy(logits: Tensor) -> float:
        return float((logits[inputs.valid].argmax(dim=1).numpy() == inputs.valid_labels).mean())

    def gnn_phase(pseudo_labels: Tensor | None) -> float:
        nodes = train if pseudo_labels is None else torch.arange(count)
        loader = NeighborLoader(graph, [10, 10], nodes, batch_size=1024, shuffle=True)
        optimizer, best, best_epoch, weights = torch.optim.AdamW(gnn.parameters(), 3e-3), 0.0, 0, {}
        for epoch in range(GNN_EPOCHS):
            model.train("gnn", loader, optimizer, pseudo_labels, epoch, pseudo_labels is not None)
            if (score := accuracy(gnn_logits())) > best:
                best, best_epoch, weights = score, epoch, deepcopy(gnn.state_dict())
            elif epoch - best_epoch >= PATIENCE:
                break
        gnn.load_state_dict(weights)
        return best

    yield gnn_phase(None)
    optimizer = torch.optim.AdamW([p for p in model.lm.parameters() if p.requires_grad], 1e-4, fused=True)
    model.train("lm", gold_texts, optimizer, None, 0)
    model.train("lm", every_text, optimizer, gnn_logits().argmax(dim=1), 0, is_augmented=True)
    logits = every_text.in_order(model.inference("lm", every_text))
    yield accuracy(logits)
    yield gnn_phase(logits.argmax(dim=1))


@torch.no_grad()
def _embed(body: Any, texts: _Texts) -> Tensor:
    means = []
    for batch in texts:
        padded = batch["input"].to(body.device)
        mask = padded["attention_mask"][..., None]
        means.append((body(**padded).last_hidden_state.float() * mask).sum(1) / mask.sum(1))
    return torch.cat(means)
