"""Loaders for Hugging Face models by name or folder. transformers is slow to import, so it loads lazily."""

import gc
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.nn.encoders.esm import esm_tokenizer, is_checkpoint, read_checkpoint

# A model's config.json may name code of its own, or an attention kernel on the hub. Neither is followed.
NO_REMOTE_CODE = {"trust_remote_code": False, "attn_implementation": None}


def check_name(name: str) -> None:
    """Catch a mistyped path before any worker starts. A name on the hub is `model` or `owner/model`."""
    if not Path(name).exists() and (is_checkpoint(name) or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)):
        raise UserError(f"The encoder {name} does not exist.")
    if Path(name).is_dir() and not Path(name, "config.json").exists():
        raise UserError(
            f"The encoder folder {name} has no config.json. A run's encoder is in RUN/model/encoder."
        )


def model_file(config: EncoderConfig, path: str) -> Path | None:
    """Return one of a model's files, from its folder or from the hub, or None if it has no such file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    name = str(config.name)
    if Path(name).exists():
        return Path(name, path) if Path(name, path).is_file() else None
    with _loading(name):
        try:
            return Path(hf_hub_download(name, path, revision=config.revision))
        except EntryNotFoundError as error:
            status = getattr(getattr(error.__cause__, "response", None), "status_code", 0)
            if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise OSError(f"it answered {status} for {path}") from error
            is_unanswered = isinstance(error, LocalEntryNotFoundError) and not status
    if is_unanswered and try_to_load_from_cache(name, path, revision=config.revision) is None:
        raise UserError(
            f"The hub cannot be reached, and the cache does not say whether {name} has {path}. Run once with "
            "a network; or set encoder.pooling to mean or cls, and encoder.prompt to none or to its text."
        )
    return None


def load_tokenizer(config: EncoderConfig) -> Any:
    name = str(config.name)
    if config.revision and Path(name).exists():
        raise UserError(f"encoder.revision is for a model on the hub, and {name} is on this machine.")
    with _loading(name) as transformers:
        if is_checkpoint(name):
            return esm_tokenizer()
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, revision=config.revision, trust_remote_code=False
        )
    # Without its files, transformers makes a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"The encoder {name} has no tokenizer files.")
    return tokenizer


def load_transformer(config: EncoderConfig) -> Any:
    name = str(config.name)
    with _loading(name) as transformers:
        if is_checkpoint(name):
            model, absent = read_checkpoint(name)
        else:
            model, report = transformers.AutoModel.from_pretrained(
                name,
                revision=config.revision,
                dtype=torch.float32,
                output_loading_info=True,
                use_kernels=False,
                **NO_REMOTE_CODE,
            )
            absent = report["missing_keys"]
    if missing := sorted(weight for weight in absent if not is_head(weight)):
        raise UserError(f"The encoder {name} lacks {len(missing)} weights, such as {missing[0]}.")
    check_length(model, name, config.max_length)
    if model.config.model_type == "deberta":
        _allow_autocast(model)
    return model


def check_length(model: Any, name: str, max_length: int) -> None:
    if max_length > (limit := _longest_input(model)):
        raise UserError(f"encoder.max_length is {max_length}, but {name} takes {limit} tokens at most.")


def weightless_transformer(config: EncoderConfig) -> Any:
    """Return the model on the meta device, for its shapes. Only its config is downloaded.

    A fair-esm checkpoint is loaded in full.
    """
    name = str(config.name)
    with _loading(name) as transformers:
        if is_checkpoint(name):
            return read_checkpoint(name)[0]
        shapes = transformers.AutoConfig.from_pretrained(
            name, revision=config.revision, trust_remote_code=False
        )
        with torch.device("meta"):
            return transformers.AutoModel.from_config(shapes, **NO_REMOTE_CODE)


def is_head(parameter: str) -> bool:
    """Return whether `parameter` comes after the last hidden layer, so that the embedding does not use it."""
    return parameter.startswith(("pooler.", "contact_head.", "decoder."))


def first_position(model: Any) -> int:
    """Return the position id of the first token. RoBERTa starts just after its padding index."""
    table = _position_table(model)
    return 0 if table is None or table.padding_idx is None else table.padding_idx + 1


def _longest_input(model: Any) -> float:
    table = _position_table(model)
    return math.inf if table is None else table.num_embeddings - first_position(model)


def _position_table(model: Any) -> torch.nn.Embedding | None:
    for name, table in model.named_modules():
        if name.endswith(("position_embeddings", "wpe")) and isinstance(table, torch.nn.Embedding):
            return table
    return None


def _allow_autocast(deberta: Any) -> None:
    """Make transformers' own DeBERTa v1 work under autocast, by casting its queries.

    It masks its scores with the lowest value of the queries' dtype. Its float32 bias promotes the queries to
    float32, so under autocast that value overflows the scores' dtype.
    """
    for layer in deberta.encoder.layer:
        attention = layer.attention.self
        attention.transpose_for_scores = partial(_cast_then, attention.transpose_for_scores)


def _cast_then(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    device = x.device.type
    return function(x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x)


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    collects = gc.isenabled()
    gc.disable()  # it would go through the objects of these imports many times, which takes a second
    try:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        yield transformers
    except (OSError, ValueError, SafetensorError) as error:
        place = "from its folder" if Path(name).exists() else "as a folder or from the Hugging Face hub"
        raise UserError(f"Cannot load the encoder {name} {place}: {str(error).splitlines()[0]}") from error
    finally:
        if collects:
            gc.enable()
