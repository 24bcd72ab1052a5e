"""Where each family of models keeps the parts of a layer, and which models can be fused."""

from dataclasses import dataclass
from typing import Any

from lmgnn.graph.lanes import LANES


@dataclass(frozen=True)
class Layout:
    """The names of a layer's parts in transformers."""

    heads: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    mixing: str = "attention.output.dense"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    norms: tuple[str, str] = ("attention.output.LayerNorm", "output.LayerNorm")
    norms_first: bool = False  # whether each half of the layer normalises its input, and not its result


LAYOUTS = {
    **dict.fromkeys(["bert", "roberta", "xlm-roberta"], Layout()),
    "esm": Layout(norms=("attention.LayerNorm", "LayerNorm"), norms_first=True),
    "distilbert": Layout(
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        "attention.out_lin",
        "ffn.lin1",
        "ffn.lin2",
        ("sa_layer_norm", "output_layer_norm"),
    ),
}


def can_fuse(shape: Any) -> bool:
    """Return whether `FusedLayer` computes the layers of a model with this config."""
    if shape.model_type not in LAYOUTS:
        return False
    inner = getattr(shape, "intermediate_size", None) or shape.hidden_dim
    activation = getattr(shape, "activation", None) or getattr(shape, "hidden_act", "gelu")
    return activation == "gelu" and not (
        inner % LANES or shape.hidden_size % (LANES * shape.num_attention_heads)
    )
