"""Digests that identify an encoder by content, since a folder or hub model can change under one name."""

import json
from dataclasses import dataclass

from lmgnn.io.digest import digest
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.pretrained import is_head
from lmgnn.nn.encoders.sentence_modules import SentenceModules


@dataclass(frozen=True)
class Fingerprint:
    tokenizer: str
    weights: str
    arithmetic: str  # the device type and precision, which change an embedding's last digits
    state_bytes: int  # of the frozen layers' output for one token; 0 if there are none
    unknown_token: int | None
    width: int
    gain: float
    description: str
    parameters: int

    @property
    def content(self) -> str:
        return digest(self.tokenizer, self.weights)


def fingerprint(encoder: Encoder) -> Fingerprint:
    """Return the fingerprint of an encoder that has not been tuned.

    Unused heads and fresh LoRA adapters are left out, because they are random and change no output.
    """
    tokenizer, transformer = encoder.tokenizer.pretrained, encoder.transformer
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else tokenizer.get_vocab()
    rules |= {"truncation": None, "padding": None}  # each call sets these
    settings = transformer.config.to_diff_dict() | {"transformers_version": None}
    state = transformer.state_dict().items()
    weights = [t.cpu().numpy() for name, t in state if not is_head(name) and ".lora_" not in name]
    weights += [t.cpu().numpy() for t in encoder.layers.state_dict().values()]
    declared, precision = encoder.declared, "bf16" if encoder.uses_bf16 else "fp32"
    precision = "int8" if encoder.int8 else precision
    # Plain mean pooling adds nothing, so such an encoder has the digest that it had in format 1.
    modules = (
        [] if declared == SentenceModules() else [declared.describe(), declared.pools_prompt, encoder.gain]
    )
    preparation = [declared.prompt, declared.lower_case] if declared.prompt or declared.lower_case else []
    return Fingerprint(
        tokenizer=digest(rules, encoder.tokenizer.prefix, encoder.tokenizer.suffix, *preparation),
        weights=digest(settings, *weights, *modules),
        arithmetic=f"{transformer.device.type} {precision}",
        state_bytes=transformer.config.hidden_size
        * encoder.state_dtype.itemsize
        * bool(encoder.frozen_layers),
        unknown_token=tokenizer.unk_token_id,
        width=encoder.width,
        gain=encoder.gain,
        description=f"{declared.describe()}; {precision}, {encoder.attention}",
        parameters=sum(p.numel() for name, p in transformer.named_parameters() if not is_head(name)),
    )
