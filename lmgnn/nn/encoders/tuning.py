"""Which of a transformer's weights the encoder phase trains, and what that costs."""

from typing import Any

from torch import nn

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.nn.encoders.pretrained import is_head
from lmgnn.nn.encoders.stack import layer_stack


def choose_tuned(transformer: Any, config: EncoderConfig) -> Any:
    """Set `requires_grad`, in place. With LoRA, return the peft model that can merge the adapters."""
    adapters = None
    if (
        not frozen_layers(transformer, config)
        and config.top_layers in (None, "auto")
        and config.lora_rank is None
    ):
        for name, parameter in transformer.named_parameters():
            parameter.requires_grad_(not is_head(name))
    else:
        layers = _top_layers(transformer, config)
        transformer.requires_grad_(False)
        if config.lora_rank is None:
            layers.requires_grad_(True)
        else:
            adapters = _add_lora(transformer, layers, config.lora_rank)
    transformer.get_input_embeddings().requires_grad_(config.tune_embeddings)

    if config.checkpointing:
        if not transformer.supports_gradient_checkpointing:
            raise UserError(f"{config.name} does not support encoder.checkpointing.")
        checkpoint_layers(transformer)
    return adapters


def frozen_layers(transformer: Any, config: EncoderConfig) -> int:
    """Return how many layers lie below the tuned ones."""
    count = transformer.config.num_hidden_layers
    tuned = config.tuned_layers(count) if layer_stack(transformer) else None
    return max(count - (tuned or count), 0)


def checkpoint_layers(transformer: Any) -> None:
    """Keep only each layer's input in training, and compute the rest again in the backward pass."""
    # The first name replaces the second after transformers 5.17.
    getattr(transformer, "activation_checkpointing_enable", transformer.gradient_checkpointing_enable)()
    transformer.disable_input_require_grads()  # or the backward pass would go on through frozen layers


def is_checkpointing(transformer: Any) -> bool:
    return any(getattr(part, "gradient_checkpointing", False) for part in transformer.modules())


def activation_bytes(shape: Any, layers: int, bf16: bool, scored: int, checkpointing: bool) -> float:
    """Estimate the bytes for each token that a training pass keeps for the backward pass.

    `shape` is the model's config, and `layers` are tuned. `scored` is the length of a text if its attention
    weights are stored, or else 0.
    """
    size = 2 if bf16 else 4
    layer = shape.hidden_size * (12 + 15 * size) + 4 * size * shape.num_attention_heads * scored
    return float(2 * layer + 4 * shape.hidden_size * layers if checkpointing else (layers + 0.5) * layer)


def matrix_flops(transformer: Any, lengths: Array) -> float:
    """Count the operations in the matrix products of a forward pass over texts of these `lengths`."""
    weights = sum(
        p.numel() for name, p in transformer.named_parameters() if p.ndim == 2 and not is_head(name)
    )
    weights -= sum(m.weight.numel() for m in transformer.modules() if isinstance(m, nn.Embedding))
    shape, lengths = transformer.config, lengths.astype(float)
    return float((2 * weights * lengths + 4 * shape.num_hidden_layers * shape.hidden_size * lengths**2).sum())


def _top_layers(transformer: Any, config: EncoderConfig) -> nn.Module:
    count, stack = transformer.config.num_hidden_layers, layer_stack(transformer)
    if stack is None:
        raise UserError(f"{config.name} has no stack of layers for encoder.top_layers or encoder.lora_rank.")
    if (tuned := config.tuned_layers(count) or count) > count:
        raise UserError(f"encoder.top_layers is {config.top_layers}, but {config.name} has {count} layers.")
    return stack[-tuned:]


def _add_lora(transformer: Any, layers: nn.Module, rank: int) -> Any:
    """Add LoRA adapters to every linear layer in `layers`, and return the peft model."""
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    linear = {part for part in layers.modules() if isinstance(part, nn.Linear | Conv1D)}
    names = [name for name, part in transformer.named_modules() if part in linear]
    return get_peft_model(transformer, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names))
