"""DeBERTa (He et al., 2021) on packed batches, with its attention in one fused kernel.

The score of tokens i and j is q_i . k_j + q_i . K[i - j] + k_j . Q[i - j], where K and Q are projections of
the embeddings of relative positions. The last two terms become the bias of ordinary attention. transformers
runs every layer on padded texts instead, and builds the attention weights in full.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

from lmgnn.graph.devices import to_device
from lmgnn.nn.encoders.attention import attend_padded
from lmgnn.nn.encoders.packing import Packing


def allow_packing(transformer: Any) -> bool:
    """Replace the attention of a DeBERTa, and return whether `run_packed` can now run it."""
    config = transformer.config
    is_usual = not getattr(config, "talking_head", False) and not getattr(config, "conv_kernel_size", 0)
    if config.model_type not in ("deberta", "deberta-v2") or not (config.relative_attention and is_usual):
        return False
    for layer in transformer.encoder.layer:
        layer.attention.self.__class__ = _with_forward(layer.attention.self.__class__, _attention)
    for part in transformer.modules():
        if type(part).__name__ == "DebertaLayerNorm":  # the usual formula, in ten operations
            part.__class__ = _with_forward(part.__class__, _layer_norm)
    return True


def run_packed(transformer: Any, ids: Tensor, positions: Tensor, packing: Packing) -> Tensor:
    """Return the last hidden layer [1, tokens, width] of `ids` and `positions` [1, tokens]."""
    encoder, longest = transformer.encoder, packing.shape[1]
    table, rows = encoder.get_rel_embedding(), torch.arange(1 - longest, longest)
    if getattr(encoder, "position_buckets", 0) > 0:
        from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

        rows = make_log_bucket_position(rows, encoder.position_buckets, encoder.max_relative_positions).long()
    rows = (rows + len(table) // 2).clamp(0, len(table) - 1)  # the table's row for each distance
    table, rows = table[int(rows[0]) : int(rows[-1]) + 1], to_device(rows - rows[0], ids.device)
    places = torch.arange(longest, device=ids.device)
    relative = rows[places[:, None] - places + longest - 1]
    hidden = transformer.embeddings(input_ids=ids, position_ids=positions)
    for layer in encoder.layer:
        hidden = layer(hidden, packing, relative_pos=relative, rel_embeddings=table)[0]
    return hidden


@cache
def _with_forward(base: type, forward: Callable[..., Any]) -> type:
    """Return a subclass. With a `forward` on each instance, torch.compile would compile every layer anew."""
    return type(f"Packed{base.__name__}", (base,), {"forward": forward})


def _attention(
    module: Any,
    hidden: Tensor,
    packing: Packing,
    *_: Any,
    relative_pos: Tensor,
    rel_embeddings: Tensor,
    **__: Any,
) -> tuple[Tensor, None]:
    count, terms = module.num_attention_heads, module.pos_att_type
    heads, to_keys, to_queries = (_version_1 if hasattr(module, "in_proj") else _version_2)(module, hidden[0])
    query, key, value = (packing.pad(x).transpose(1, 2) for x in heads)
    scale, table = (query.shape[-1] * (1 + len(terms))) ** -0.5, module.pos_dropout(rel_embeddings)

    def scores(x: Tensor, project: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        products = torch.einsum("bhld,rhd->bhlr", x, project(table).unflatten(1, (count, -1)) * scale)
        return products.gather(3, rows.expand(*x.shape[:2], -1, -1))

    parts = [] if packing.bias is None else [packing.bias.to(query.dtype)]
    parts += [scores(query, to_keys, relative_pos)] if "c2p" in terms else []
    parts += [scores(key, to_queries, relative_pos.T).mT] if "p2c" in terms else []
    bias = reduce(torch.add, parts).contiguous() if parts else None
    mixed = attend_padded([query, key, value], packing, bias, scale, module.dropout.p * module.training)
    return mixed.flatten(1)[None], None


def _version_1(module: Any, x: Tensor) -> tuple[list[Tensor], Any, Any]:
    """Return queries, keys and values [tokens, heads, width], and the projections that give K and Q."""
    query, key, value = module.in_proj(x).unflatten(1, (module.num_attention_heads, 3, -1)).unbind(2)
    query = query + module.q_bias.view(query.shape[1:]).to(query.dtype)
    value = value + module.v_bias.view(value.shape[1:]).to(value.dtype)
    return [query, key, value], getattr(module, "pos_proj", None), getattr(module, "pos_q_proj", None)


def _version_2(module: Any, x: Tensor) -> tuple[list[Tensor], Any, Any]:
    """Return the same for DeBERTa v2 and v3, whose positions may share the projections of the content."""
    projections = module.query_proj, module.key_proj, module.value_proj
    heads = [project(x).unflatten(1, (module.num_attention_heads, -1)) for project in projections]
    return (
        heads,
        getattr(module, "pos_key_proj", module.key_proj),
        getattr(module, "pos_query_proj", module.query_proj),
    )


def _layer_norm(module: Any, x: Tensor) -> Tensor:
    return torch.layer_norm(x, module.weight.shape, module.weight, module.bias, module.variance_epsilon)
