"""A transformer's layers, and views of it that run only some of them, or stand-ins for them."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from torch import Tensor, nn

FINAL_NORMS = {"esm": "encoder.emb_layer_norm_after", "modernbert": "final_norm"}


def layer_stack(transformer: Any) -> nn.ModuleList | None:
    path = _stack_path(transformer)
    return None if path is None else transformer.get_submodule(path)


def view(transformer: Any, layers: Sequence[Callable[..., Any]], states: Tensor | None, is_last: bool) -> Any:
    """Return a view of a packable `transformer` that runs `layers` in place of its own.

    It starts from `states` [1, tokens, width], if given. Unless `is_last`, it omits any final normalisation.
    """
    model = _replaced(transformer, str(_stack_path(transformer)), layers)
    if states is not None:
        model = _replaced(model, "embeddings", lambda *_, **__: states)
    if norm := FINAL_NORMS.get(transformer.config.model_type):
        model = _replaced(model, norm, lambda x: transformer.get_submodule(norm)(x.float()) if is_last else x)
    return _replaced(model, "pooler", None)


def _stack_path(transformer: Any) -> str | None:
    count, parts = transformer.config.num_hidden_layers, transformer.named_modules()
    return next((name for name, m in parts if isinstance(m, nn.ModuleList) and len(m) == count), None)


def _replaced(module: Any, path: str, part: object) -> Any:
    name, _, rest = path.partition(".")
    twin = copy(module)
    vars(twin)[name] = _replaced(getattr(module, name), rest, part) if rest else part
    return twin
