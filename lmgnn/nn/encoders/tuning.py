"""The choice of which transformer weights the encoder phase trains."""

from typing import Any

from torch import nn

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.nn.encoders.pretrained import is_head


def choose_tuned(transformer: Any, config: EncoderConfig) -> Any:
    """Set `requires_grad`, in place. With LoRA, return the peft model that can merge the adapters."""
    adapters = None
    if config.top_layers is None and config.lora_rank is None:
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
        transformer.activation_checkpointing_enable()
        transformer.disable_input_require_grads()  # or the backward pass would go on through frozen layers
    return adapters


def _top_layers(transformer: Any, config: EncoderConfig) -> nn.Module:
    count = transformer.config.num_hidden_layers
    stacks = [
        part for part in transformer.modules() if isinstance(part, nn.ModuleList) and len(part) == count
    ]
    if not stacks:
        raise UserError(f"{config.name} has no stack of layers for encoder.top_layers or encoder.lora_rank.")
    if (config.top_layers or count) > count:
        raise UserError(f"encoder.top_layers is {config.top_layers}, but {config.name} has {count} layers.")
    return stacks[0][-(config.top_layers or count) :]


def _add_lora(transformer: Any, layers: nn.Module, rank: int) -> Any:
    """Add LoRA adapters to every linear layer in `layers`, and return the peft model."""
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    linear = {part for part in layers.modules() if isinstance(part, nn.Linear | Conv1D)}
    names = [name for name, part in transformer.named_modules() if part in linear]
    return get_peft_model(transformer, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names))
