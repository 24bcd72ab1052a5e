"""Loading a Hugging Face model by name or folder. transformers is slow to import, so it waits until then."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError


def check_name(name: str) -> None:
    """Catch a mistyped path before any worker starts. A name on the hub is `model` or `owner/model`."""
    if not Path(name).exists() and not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise UserError(f"The encoder {name} does not exist.")


def load_tokenizer(config: EncoderConfig) -> Any:
    with _loading(config.name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(config.name, trust_remote_code=False)
    # Without its files, transformers makes a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"The encoder {config.name} has no tokenizer files.")
    return tokenizer


def load_transformer(config: EncoderConfig) -> Any:
    with _loading(config.name) as transformers:
        model, report = transformers.AutoModel.from_pretrained(
            config.name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(name for name in report["missing_keys"] if not is_head(name)):
        raise UserError(f"The encoder {config.name} lacks {len(missing)} weights, such as {missing[0]}.")
    _check_length(model, config)
    return model


def is_head(parameter: str) -> bool:
    """Whether this parameter lies past the last hidden layer, where the embedding does not use it."""
    return parameter.startswith(("pooler.", "contact_head.", "decoder."))


def _check_length(model: Any, config: EncoderConfig) -> None:
    for name, table in model.named_modules():
        if name.endswith(("position_embeddings", "wpe")) and isinstance(table, torch.nn.Embedding):
            # RoBERTa counts positions from just past its padding index.
            limit = table.num_embeddings - (0 if table.padding_idx is None else table.padding_idx + 1)
            if config.max_length > limit:
                raise UserError(f"encoder.max_length is {config.max_length}; {config.name} takes {limit}.")


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError) as error:
        place = "from its folder" if Path(name).exists() else "as a folder or from the Hugging Face hub"
        raise UserError(f"Cannot load the encoder {name} {place}: {str(error).splitlines()[0]}") from error
