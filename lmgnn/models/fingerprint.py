"""An encoder by its content, whatever its name: a folder or a model on the hub can change."""

import json
from dataclasses import dataclass

from lmgnn.models.encoder import Encoder
from lmgnn.models.pretrained import is_head
from lmgnn.storage.digest import digest


@dataclass(frozen=True)
class Fingerprint:
    tokenizer: str
    weights: str
    arithmetic: str  # which changes an embedding in its last digits
    unknown_token: int | None

    @property
    def content(self) -> str:
        return digest(self.tokenizer, self.weights)


def fingerprint(encoder: Encoder) -> Fingerprint:
    """Of an encoder as pretrained. Unused heads and fresh LoRA adapters are random, and change no output."""
    tokenizer, transformer = encoder.tokenizer.pretrained, encoder.transformer
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else tokenizer.get_vocab()
    rules |= {"truncation": None, "padding": None}  # each call sets these
    settings = transformer.config.to_diff_dict() | {"transformers_version": None}
    state = transformer.state_dict().items()
    weights = [t.cpu().numpy() for name, t in state if not is_head(name) and ".lora_" not in name]
    return Fingerprint(
        tokenizer=digest(rules, encoder.tokenizer.prefix, encoder.tokenizer.suffix),
        weights=digest(settings, *weights),
        arithmetic=f"{transformer.device.type} {'bf16' if encoder.uses_bf16 else 'fp32'}",
        unknown_token=tokenizer.unk_token_id,
    )
