"""The encoder: a pretrained transformer, and the pooling and other modules that it declares."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.config import EncoderConfig
from lmgnn.graph.devices import keep_freed_memory, to_device
from lmgnn.graph.lanes import LANES
from lmgnn.io.sharded import Array
from lmgnn.nn.dropout import replace_dropout
from lmgnn.nn.encoders import deberta
from lmgnn.nn.encoders.attention import allow_packing, flash_fault, fused_fault
from lmgnn.nn.encoders.cpu.layer import FusedLayer
from lmgnn.nn.encoders.cpu.layout import can_fuse
from lmgnn.nn.encoders.gelu import replace_gelu
from lmgnn.nn.encoders.packing import Packing
from lmgnn.nn.encoders.pretrained import first_position, load_transformer
from lmgnn.nn.encoders.sentence_modules import Normalize, Pooling, SentenceModules
from lmgnn.nn.encoders.stack import layer_stack, view
from lmgnn.nn.encoders.tokens import Tokenizer, TokenSource
from lmgnn.nn.encoders.tuning import choose_tuned, frozen_layers

CPU_TOKENS, GPU_TOKENS = 512, 32_768  # at once in inference; a CPU is fastest within its cache
FUSED_VALUES = 2048 * 384  # the tokens times the width, for fused layers, which pass over them less often
USUAL_ENTRY = 0.4  # about the size of an entry in an embedding that is not normalised
TOKEN_MULTIPLE = 32  # in bf16 a CPU compiles a kernel for each new shape, so there should be few
PADDED = "packed texts, padded only in attention"
FUSED = "packed texts, and fused attention with relative positions"
KERNEL = "packed texts, without padding"
FLASH = "packed texts and FlashAttention, without padding"


@dataclass(frozen=True)
class Batch:
    """The inputs of one pass through the transformer, on its device."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    packing: Packing
    pooling: list[Pooling]
    states: Tensor | None = None  # [tokens, width]: the output of the frozen layers, if it is known


@dataclass(frozen=True)
class Prepared:
    """Texts that are ready for `Encoder.run`."""

    batches: list[Batch]
    order: Tensor | None = None  # [texts]: each text's row among the batches' results, if they are sorted


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        assert config.name is not None
        self.config = config
        self.declared = SentenceModules.load(config)
        self.tokenizer = Tokenizer(config, self.declared)
        self.transformer = load_transformer(config)
        self.layers = nn.Sequential(*self.declared.layers)
        self.width = self.declared.width(self.transformer.config.hidden_size)
        # Standardised features would dominate a unit vector. A power of 2 can be undone exactly.
        is_unit = bool(self.layers) and isinstance(self.layers[-1], Normalize)
        self.gain = 2.0 ** round(math.log2(self.width**0.5 * USUAL_ENTRY)) if is_unit else 1.0
        self._is_deberta = deberta.allow_packing(self.transformer)
        self.packs = self._is_deberta or allow_packing(self.transformer)
        self._first_position = first_position(self.transformer)
        replace_dropout(self.transformer)
        replace_gelu(self.transformer)
        keep_freed_memory()
        self.int8 = bool(config.int8)
        self._fused: dict[int, FusedLayer] = {}
        self.frozen_layers = frozen_layers(self.transformer, config) if self.packs else 0
        adapters = choose_tuned(self.transformer, config)
        self._merged = lambda: self.transformer if adapters is None else deepcopy(adapters).merge_and_unload()

    def forward(self, tokens: TokenSource, nodes: Array) -> Tensor:
        """Return [nodes, width] in float32: the model's embeddings, times `gain`."""
        return self.run(self.prepare(tokens, nodes))

    def prepare(
        self, tokens: TokenSource, nodes: Array, sort: bool = False, states: Array | None = None
    ) -> Prepared:
        """Do the host's work for these texts. With `sort`, any number are cut into batches of like length.

        Otherwise `states` may hold the result of `with_states` for them, which spares the frozen layers.
        """
        if not sort:
            known = None if states is None else to_device(states, self.device).view(self.state_dtype)
            return Prepared([replace(self._batch(tokens, nodes), states=known)])
        batches = self.batches(tokens, nodes)
        order = to_device(np.argsort(np.concatenate(batches)), self.device)
        return Prepared([self._batch(tokens, nodes[batch]) for batch in batches], order)

    def run(self, texts: Prepared) -> Tensor:
        """Return the embeddings [texts, width] of prepared texts."""
        parts = []
        for batch in texts.batches:
            hidden = self._hidden(batch)
            pooled = torch.cat([pool(hidden) for pool in batch.pooling], dim=1)
            parts.append(self.gain * self.layers(pooled)[:, : self.width])
        return parts[0] if texts.order is None else torch.cat(parts)[texts.order]

    @torch.no_grad()
    def with_states(self, batch: Batch) -> Batch:
        """Run the frozen layers, unless that has been done. They have no dropout."""
        if batch.states is not None or not self.frozen_layers:
            return batch
        return replace(batch, states=self._through(batch, range(self.frozen_layers)).to(self.state_dtype))

    def load(self, weights: Mapping[str, Array]) -> None:
        """Replace these entries of the state."""
        self.load_state_dict({name: torch.tensor(each) for name, each in weights.items()}, strict=False)
        self._fused.clear()

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Training makes the fused copies of the tuned layers stale, so it drops them."""
        super().train(mode)
        if mode:
            self._fused = {n: layer for n, layer in self._fused.items() if n < self.frozen_layers}
        if self.frozen_layers:
            self.transformer.embeddings.eval()
            self._stack[: self.frozen_layers].eval()
        return self

    def lengths(self, tokens: TokenSource, nodes: Array) -> Array:
        """Return the number of tokens [nodes] of each text, with its special tokens."""
        return (tokens.lengths(nodes) + len(self.tokenizer.prefix) + len(self.tokenizer.suffix)).clip(min=1)

    def batches(self, tokens: TokenSource, nodes: Array, threads: int = 1) -> list[Array]:
        """Split the positions in `nodes` into batches of about equal padded size, longest texts first."""
        lengths = self.lengths(tokens, nodes)
        rest, batches = np.argsort(-lengths, kind="stable"), []
        at_once = CPU_TOKENS if self.device.type == "cpu" else GPU_TOKENS
        if self.fuses:  # nothing is padded, so each of the `threads` gets equally many tokens
            ends = lengths[rest].cumsum()
            count = threads * math.ceil(
                ends[-1] * self.transformer.config.hidden_size / FUSED_VALUES / threads
            )
            return np.split(rest, np.flatnonzero(np.diff((ends - 1) * count // ends[-1])) + 1)
        while len(rest):
            longest = lengths[rest[0]]
            batch = rest[: max(at_once // longest, 1)]
            batches.append(batch[lengths[batch] + 2 >= (0.5 if self.packs else 0.75) * longest])
            rest = rest[len(batches[-1]) :]
        return batches

    def save(self, folder: Path) -> None:
        """Save a plain Hugging Face folder, with any LoRA merged in, and the sentence-transformers files."""
        self._merged().save_pretrained(folder)
        self.tokenizer.pretrained.save_pretrained(folder)
        self.declared.save(folder, self.transformer.config.hidden_size, self.config.max_length)

    @property
    def uses_bf16(self) -> bool:
        precision = self.config.precision
        return has_bf16(self.device.type) if precision == "auto" else precision == "bf16"

    @property
    def state_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.int8 or self.uses_bf16 else torch.float32

    @property
    def fuses(self) -> bool:
        """Whether inference runs on `FusedLayer`s, which int8 needs."""
        return self.attention == KERNEL and can_fuse(self.transformer.config)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def attention(self) -> str:
        """Say which form of attention is in use. On a GPU, a fast one is checked before its first use."""
        if not self.packs:
            return "the model's own attention, on padded texts"
        width = self.transformer.config.hidden_size // self.transformer.config.num_attention_heads
        if self.device.type == "cpu":
            return PADDED if self._is_deberta or width % LANES or self.config.compile else KERNEL
        if self._is_deberta:
            fault = fused_fault(self.device, width, self.uses_bf16)
            return f"{PADDED}, since fused attention fails: {fault}" if fault else FUSED
        if not self.uses_bf16:
            return PADDED
        fault = flash_fault(self.device, width)
        return f"{PADDED}, since FlashAttention fails: {fault}" if fault else FLASH

    def _batch(self, tokens: TokenSource, nodes: Array) -> Batch:
        windows, device = self.tokenizer.frame(tokens, nodes), self.device
        multiple = TOKEN_MULTIPLE if self.packs and device.type == "cpu" else 1
        if self.attention in (FLASH, KERNEL):
            packing = Packing.without_padding(windows, device, multiple)
        else:
            packing = Packing.of(windows, device, multiple)
            packing = replace(packing, is_plain=self._is_deberta and self.attention != FUSED)
        ids, positions = to_device(np.stack([windows.ids, windows.positions + self._first_position]), device)
        return Batch(
            ids, positions, packing, self.declared.pooling(windows, self.tokenizer.prompt_tokens, device)
        )

    def _hidden(self, batch: Batch) -> Tensor:
        """Return the transformer's last hidden layer [tokens, width], without padding."""
        model, packing = self.transformer, batch.packing
        if self.packs:
            return self._through(self.with_states(batch), range(self.frozen_layers, len(self._stack)))
        body = model.get_encoder() if hasattr(model, "decoder") and hasattr(model, "encoder") else model
        filler, mask = self.tokenizer.pretrained.pad_token_id or 0, packing.pad(torch.ones_like(batch.ids))
        with torch.autocast(self.device.type, torch.bfloat16, self.uses_bf16):
            return packing.pack(
                body(input_ids=packing.pad(batch.ids - filler) + filler, attention_mask=mask)[0]
            )

    def _through(self, batch: Batch, numbers: range) -> Tensor:
        """Run the layers `numbers` on a packed batch, from any states that it has. Return their output."""
        packing, layers = batch.packing, list[Any](self._stack)[numbers.start : numbers.stop]
        if is_fused := self.fuses and not (torch.is_grad_enabled() or layers[0].training):
            layers = [self._fused_layer(number) for number in numbers]
        states = None if batch.states is None else packing.with_spare(batch.states)[None].float()
        model = view(self.transformer, layers, states, numbers.stop == len(self._stack))
        ids, positions = (packing.with_spare(each)[None] for each in (batch.ids, batch.positions))
        with torch.autocast(self.device.type, torch.bfloat16, self.uses_bf16 and not is_fused):
            if self._is_deberta:
                hidden = deberta.run_packed(model, ids, positions, packing)
            else:
                hidden = model(ids, position_ids=positions, packing=packing, use_cache=False)[0]
        return hidden[0, : len(batch.ids)]

    def _fused_layer(self, number: int) -> FusedLayer:
        dtype = torch.int8 if self.int8 else self.state_dtype
        if number not in self._fused or self._fused[number].dtype != dtype:
            self._fused[number] = FusedLayer(self._stack[number], self.transformer.config, dtype)
        return self._fused[number]

    @property
    def _stack(self) -> nn.ModuleList:
        stack = layer_stack(self.transformer)
        assert stack is not None
        return stack


def has_bf16(device: str) -> bool:
    """Return whether the device has hardware bfloat16. Emulated bfloat16 is slower than float32."""
    if device != "cpu":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
