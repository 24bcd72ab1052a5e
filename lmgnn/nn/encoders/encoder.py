"""The encoder: a pretrained transformer, and the pooling and other modules that it declares."""

import math
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.config import EncoderConfig
from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array
from lmgnn.nn.dropout import replace_dropout
from lmgnn.nn.encoders.gelu import replace_gelu
from lmgnn.nn.encoders.packing import Packing, Windows, allow_packing
from lmgnn.nn.encoders.pretrained import first_position, load_transformer
from lmgnn.nn.encoders.sentence_modules import Normalize, SentenceModules
from lmgnn.nn.encoders.tokens import Tokenizer, Tokens
from lmgnn.nn.encoders.tuning import choose_tuned

TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 32_768}  # in inference; a CPU is fastest within its cache
USUAL_ENTRY = 0.4  # about the size of an entry in an embedding that is not normalised
TOKEN_MULTIPLE = 32  # in bf16 a CPU compiles a kernel for each new shape, so there should be few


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
        self.packs, self._first_position = allow_packing(self.transformer), first_position(self.transformer)
        replace_dropout(self.transformer)
        replace_gelu(self.transformer)
        adapters = choose_tuned(self.transformer, config)
        self._merged = lambda: self.transformer if adapters is None else deepcopy(adapters).merge_and_unload()

    def forward(self, tokens: Tokens, nodes: Array) -> Tensor:
        """Return [nodes, width] in float32: the model's embeddings, times `gain`."""
        windows = self.tokenizer.frame(tokens, nodes)
        with torch.autocast(self.transformer.device.type, torch.bfloat16, self.uses_bf16):
            hidden = self._hidden(windows)
        pooled = self.declared.pool(hidden, windows, self.tokenizer.prompt_tokens)
        return self.gain * self.layers(pooled)[:, : self.width]

    def encode(self, tokens: Tokens, nodes: Array) -> Tensor:
        """Return the embeddings [nodes, width] of any number of nodes, run in batches of similar length."""
        batches = self.batches(tokens, nodes)
        vectors = torch.cat([self(tokens, nodes[batch]) for batch in batches])
        return vectors[np.argsort(np.concatenate(batches))]

    def batches(self, tokens: Tokens, nodes: Array) -> list[Array]:
        """Split the positions in `nodes` into batches of about equal padded size, longest texts first."""
        lengths = tokens.lengths(nodes) + len(self.tokenizer.prefix) + len(self.tokenizer.suffix)
        lengths = lengths.clip(min=1)
        rest, batches = np.argsort(-lengths, kind="stable"), []
        while len(rest):
            longest = lengths[rest[0]]
            batch = rest[: max(TOKENS_AT_ONCE[self.transformer.device.type] // longest, 1)]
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
        return has_bf16(self.transformer.device.type) if precision == "auto" else precision == "bf16"

    def _hidden(self, windows: Windows) -> Tensor:
        """Return the transformer's last hidden layer [tokens, width], without padding."""
        mask, places = windows.mask, np.flatnonzero(windows.mask)
        ids, multiple = self._tensor(windows.ids), TOKEN_MULTIPLE if self.packs else 1
        packing = Packing.of(self._tensor(mask), self._tensor(places), multiple)
        if self.packs:
            positions = self._tensor(places % mask.shape[1] + self._first_position)
            ids, positions = (packing.with_spare(each)[None] for each in (ids, positions))
            return self.transformer(ids, position_ids=positions, packing=packing)[0][0, : len(places)]
        two_sided = self.transformer.config.is_encoder_decoder
        body = self.transformer.get_encoder() if two_sided else self.transformer
        filler = self.tokenizer.pretrained.pad_token_id or 0
        padded = packing.pad(ids - filler) + filler
        return packing.pack(body(input_ids=padded, attention_mask=self._tensor(mask).long())[0])

    def _tensor(self, array: Array) -> Tensor:
        return to_device(array, self.transformer.device)


def has_bf16(device: str) -> bool:
    """Return whether the device has hardware bfloat16. Emulated bfloat16 is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
