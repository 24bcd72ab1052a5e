"""A loader that turns fair-esm's `.pt` checkpoints of ESM2 into transformers models."""

import pickle
import re
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from lmgnn.errors import UserError

ALPHABET = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO.-", "<null_1>", "<mask>"]
RENAMES = [
    (r"^encoder\.(sentence_encoder\.)?", ""),
    (r"^layers\.\d+\.self_attn\.rot_emb", "rotary_emb"),  # copied, since it is often rounded to float16
    (r"^embed_tokens", "embeddings.word_embeddings"),
    (r"^emb_layer_norm_after", "encoder.emb_layer_norm_after"),
    (r"^layers", "encoder.layer"),
    (r"self_attn\.q_proj", "attention.self.query"),
    (r"self_attn\.k_proj", "attention.self.key"),
    (r"self_attn\.v_proj", "attention.self.value"),
    (r"self_attn\.out_proj", "attention.output.dense"),
    (r"self_attn_layer_norm", "attention.LayerNorm"),
    (r"final_layer_norm", "LayerNorm"),
    (r"fc1", "intermediate.dense"),
    (r"fc2", "output.dense"),
]


def is_checkpoint(name: str) -> bool:
    return name.endswith(".pt")


def esm_tokenizer() -> Any:
    from transformers import EsmTokenizer

    with TemporaryDirectory() as folder:
        (vocabulary := Path(folder, "vocab.txt")).write_text("\n".join(ALPHABET))
        return EsmTokenizer(str(vocabulary))


def read_checkpoint(path: str) -> tuple[Any, list[str]]:
    """Return the model and the names of the weights that the file lacks. No code in the file is run."""
    from transformers import EsmConfig, EsmModel

    try:
        with torch.serialization.safe_globals([Namespace]):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        settings, weights = checkpoint["cfg"]["model"], checkpoint["model"]
        config = EsmConfig(
            vocab_size=len(ALPHABET),
            pad_token_id=ALPHABET.index("<pad>"),
            mask_token_id=ALPHABET.index("<mask>"),
            hidden_size=settings.encoder_embed_dim,
            intermediate_size=4 * settings.encoder_embed_dim,
            num_hidden_layers=settings.encoder_layers,
            num_attention_heads=settings.encoder_attention_heads,
            token_dropout=settings.token_dropout,
            position_embedding_type="rotary",
            emb_layer_norm_before=False,
            layer_norm_eps=1e-5,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
        )
        model = EsmModel(config)
        report = model.load_state_dict(
            {_rename(name): value for name, value in weights.items()}, strict=False
        )
    except (pickle.UnpicklingError, EOFError, RuntimeError, LookupError, AttributeError, TypeError) as error:
        raise UserError(f"{path} is not a whole ESM2 checkpoint of fair-esm, or holds code.") from error
    return model.eval(), report.missing_keys


def _rename(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
