"""The division of an encoder step into passes that fit in memory."""

import math

import numpy as np

from lmgnn.config import EncoderConfig
from lmgnn.graph.devices import free_gpu_bytes
from lmgnn.io.sharded import Array
from lmgnn.nn.encoders.encoder import FLASH, Encoder
from lmgnn.nn.encoders.tuning import activation_bytes, checkpoint_layers, frozen_layers, is_checkpointing

CPU_TEXTS = 32  # in one pass; more would not be faster
MIN_TOKENS = 2048  # a GPU waits for the host in a smaller pass, which costs more than checkpointing does
USABLE_SHARE = 0.85  # of a GPU's free memory
BYTES_OF_A_WEIGHT = 16  # still to come for each tuned one: its gradient, two moments, and two copies in bf16


class MicroBatches:
    """The limits on one pass: in texts on a CPU, and on a GPU in tokens, by its free memory."""

    def __init__(self, encoder: Encoder, config: EncoderConfig) -> None:
        self.encoder, self.config, is_cpu = encoder, config, encoder.device.type == "cpu"
        self.texts = config.micro_batch_size or (CPU_TEXTS if is_cpu else math.inf)
        self.tokens = math.inf if is_cpu else self._room()
        if self.tokens < MIN_TOKENS and self._start_checkpointing():
            self.tokens = self._room()

    def split(self, tokens: Array, texts_each: int = 1) -> list[slice]:
        """Cut examples of so many `tokens` into runs within the limits. A run has at least one example."""
        ends, runs, start = tokens.cumsum(), [], 0
        while start < len(tokens):
            fitting = int(np.searchsorted(ends, ends[start] - tokens[start] + self.tokens, "right")) - start
            runs.append(slice(start, start := start + int(max(min(fitting, self.texts / texts_each), 1))))
        return runs

    def shrink(self, examples: int, tokens: int) -> str | None:
        """Lower the limits after a pass of this size ran out of memory, and say how. None means no way."""
        if (examples == 1 or tokens <= MIN_TOKENS) and self._start_checkpointing():
            return "Checkpointing is now on."
        if examples == 1:
            return None
        self.tokens = min(self.tokens, tokens // 2)
        return f"A pass now has up to {self.tokens:,.0f} tokens."

    def describe(self) -> str:
        checkpointing = "with" if is_checkpointing(self.encoder.transformer) else "without"
        return f"An encoder pass has up to {self.tokens:,.0f} tokens, {checkpointing} checkpointing."

    def _start_checkpointing(self) -> bool:
        model = self.encoder.transformer
        can = self.config.checkpointing is None and model.supports_gradient_checkpointing
        if starts := can and not is_checkpointing(model):
            checkpoint_layers(model)
        return bool(starts)

    def _room(self) -> float:
        encoder, model = self.encoder, self.encoder.transformer
        tuned = sum(p.numel() for p in encoder.parameters() if p.requires_grad)
        layers = model.config.num_hidden_layers - frozen_layers(model, self.config)
        scored = 0 if encoder.attention == FLASH else self.config.max_length
        each = activation_bytes(model.config, layers, encoder.uses_bf16, scored, is_checkpointing(model))
        return max((USABLE_SHARE * free_gpu_bytes() - BYTES_OF_A_WEIGHT * tuned) // each, 1)
