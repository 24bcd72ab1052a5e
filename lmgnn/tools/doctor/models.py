"""Encoders with random weights, in the shapes of the published recipes' models."""

from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
from safetensors.torch import save_model

from lmgnn.graph.devices import seed_torch
from lmgnn.nn.encoders.esm import esm_tokenizer
from lmgnn.nn.encoders.tokens import Tokens


@dataclass(frozen=True)
class ModelShape:
    """An encoder's architecture, and the batch that its recipe tunes it on."""

    kind: str
    layers: int
    width: int
    heads: int
    texts: int
    mean_length: int
    settings: dict[str, Any]

    def small(self) -> "ModelShape":
        settings = self.settings | {"vocab_size": min(self.settings["vocab_size"], 1000)}
        return replace(self, layers=2, width=128, heads=4, texts=8, mean_length=48, settings=settings)

    def save(self, folder: Path) -> None:
        """Write a Hugging Face folder with random weights. Its tokenizer reads letters one by one."""
        import transformers

        transformers.logging.disable_progress_bar()
        sizes = {
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
        }
        config = transformers.AutoConfig.for_model(
            self.kind, intermediate_size=4 * self.width, **sizes, **self.settings
        )
        seed_torch(0)
        config.save_pretrained(folder)  # a model's own `save_pretrained` writes nothing but on rank 0
        save_model(transformers.AutoModel.from_config(config), str(folder / "model.safetensors"))
        words = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *ascii_lowercase,
            *(f"##{c}" for c in ascii_lowercase),
        ]
        letters = transformers.BertTokenizer({word: number for number, word in enumerate(words)})
        (esm_tokenizer() if self.kind == "esm" else letters).save_pretrained(folder)

    def tokens(self, count: int) -> Tokens:
        """Return random texts of log-normal lengths, which have at most 510 tokens."""
        random = np.random.default_rng(0)
        lengths = random.lognormal(np.log(self.mean_length) - 0.125, 0.5, count).clip(1, 510).astype(np.int64)
        return Tokens(random.integers(5, 24, lengths.sum()), np.r_[0, lengths.cumsum()], 0)


DEBERTA = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
ESM2 = {"position_embedding_type": "rotary", "token_dropout": True, "pad_token_id": 1, "mask_token_id": 32}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
MODELS = {
    "BERT-base": ModelShape("bert", 12, 768, 12, 144, 150, {"vocab_size": 30_522}),
    "DeBERTa-base": ModelShape("deberta", 12, 768, 12, 36, 230, {"vocab_size": 50_265, **DEBERTA}),
    "ESM2-650M": ModelShape("esm", 33, 1280, 20, 36, 420, {"vocab_size": 33, **ESM2, **NO_DROPOUT}),
}
