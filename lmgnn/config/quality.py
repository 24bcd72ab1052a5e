"""The defaults of a run on nodes that follow from `quality` and from its other settings."""

from typing import Any

from lmgnn.config.section import is_true

# A config that sets one of these means a GNN that passes messages in layers.
OF_LAYERS = {"layers", "fanout", "eval_fanout", "whole_graph"}
# LD starts cheaply, and spends more only where that has paid. The other methods tune as their papers do.
ADAPTIVE_LD = {
    "rounds": None,
    "encoder.top_layers": "auto",
    "encoder.patience": 2,
    "pseudo_labels.nodes": "useful",
}


def implied_settings(given: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """Return defaults by dotted key for the raw settings `given`. `data` includes the dataset's defaults."""
    method = given.get("method", "frozen" if given.get("quality") == "fast" else "ld")
    implied = {"method": method, **(ADAPTIVE_LD if method == "ld" else {})}
    gnn, debias = (each if isinstance(each := given.get(key), dict) else {} for key in ("gnn", "debias"))
    has_no_text = isinstance(encoder := given.get("encoder"), dict) and encoder.get("name", "") in (
        None,
        "none",
    )
    suits_sage = (
        gnn.keys() & OF_LAYERS
        or has_no_text
        or method == "joint"
        or debias.get("name", "none") != "none"
        or is_true(data.get("inductive"))
        or is_true(data.get("isolate_held_out"))
    )
    if (backbone := gnn.get("name", "sage" if suits_sage else "sign")) == "sign":
        implied |= {"gnn.label_hops": (9,), "gnn.patience": "auto"}
    return implied | {"gnn.name": backbone}
