"""The encoder: a pretrained transformer, averaged over the real tokens of each text."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.config import EncoderConfig
from lmgnn.models.pretrained import is_head, load_tokenizer, load_transformer
from lmgnn.models.tokens import Tokenizer, Tokens
from lmgnn.store import Array

TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32_768}  # in inference: a CPU is fastest within its cache


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.tokenizer = Tokenizer(load_tokenizer(config), config.max_length)
        self.transformer = load_transformer(config)
        for name, parameter in self.transformer.named_parameters():
            parameter.requires_grad_(not is_head(name))
        self.transformer.get_input_embeddings().requires_grad_(config.tune_embeddings)

    def forward(self, tokens: Tokens, nodes: Array) -> Tensor:
        """[nodes, width] in float32."""
        ids, mask = (
            torch.from_numpy(a).to(self.transformer.device) for a in self.tokenizer.pad(tokens, nodes)
        )
        two_sided = self.transformer.config.is_encoder_decoder
        body = self.transformer.get_encoder() if two_sided else self.transformer
        with self._autocast():
            hidden: Tensor = body(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return (hidden.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def encode(self, tokens: Tokens, nodes: Array) -> Tensor:
        """The same for any number of nodes, in batches of similar length."""
        batches = self.batches(tokens, nodes)
        vectors = torch.cat([self(tokens, nodes[batch]) for batch in batches])
        return vectors[np.argsort(np.concatenate(batches))]

    def batches(self, tokens: Tokens, nodes: Array) -> list[Array]:
        """Positions in `nodes`, longest first, grouped so that each padded batch has about the same size."""
        lengths = tokens.lengths(nodes) + len(self.tokenizer.prefix) + len(self.tokenizer.suffix)
        rest, batches = np.argsort(-lengths, kind="stable"), []
        while len(rest):
            longest = lengths[rest[0]]
            batch = rest[: max(TOKENS_AT_ONCE[self.transformer.device.type] // longest, 1)]
            batches.append(
                batch[4 * (lengths[batch] + 2) >= 3 * longest]
            )  # about a quarter is padding at most
            rest = rest[len(batches[-1]) :]
        return batches

    def save(self, folder: Path) -> None:
        self.transformer.save_pretrained(folder)
        self.tokenizer.pretrained.save_pretrained(folder)

    def _autocast(self) -> torch.autocast:
        device, precision = self.transformer.device.type, self.config.precision
        enabled = has_bf16(device) if precision == "auto" else precision == "bf16"
        return torch.autocast(device, torch.bfloat16, enabled)


def has_bf16(device: str) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
