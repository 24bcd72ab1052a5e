"""The modules that sentence-transformers puts after a transformer, read from its files and written back.

Only names and numbers are read. A module or an activation that is not listed here is refused, never imported.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.graph.devices import to_device
from lmgnn.nn.encoders.packing import Windows
from lmgnn.nn.encoders.pretrained import model_file

# Pooling modes by their flag in older files, in the order in which they are concatenated.
MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
ACTIVATIONS = {each.__name__: each for each in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)}
AFTER_POOLING = {"Dense", "LayerNorm", "Normalize", "Dropout"}
PACKAGE = "sentence_transformers"
WITHOUT_MODULES = "Set encoder.pooling=mean or cls to use its transformer alone."


class Dense(nn.Module):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings, inputs, outputs = settings, settings["in_features"], settings["out_features"]
        self.linear = nn.Linear(inputs, outputs, settings.get("bias", True))
        self.activation = ACTIVATIONS[settings.get("activation_function", "Tanh").rpartition(".")[2]]()
        self.residual: nn.Module | None = None
        if settings.get("use_residual"):
            self.residual = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.linear(x))
        return y if self.residual is None else y + self.residual(x)


class LayerNorm(nn.Module):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings, self.norm = settings, nn.LayerNorm(settings["dimension"])

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x)


class Normalize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=-1)


@dataclass(frozen=True)
class SentenceModules:
    """The prompt, pooling and later layers that turn a text into one vector.

    The defaults are those of a model that declares no modules.
    """

    modes: tuple[str, ...] = ("mean",)
    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False
    layers: list[nn.Module] = field(default_factory=list)  # after the pooling
    dimensions: int | None = None  # if set, only this many leading dimensions are kept

    @classmethod
    def load(cls, config: EncoderConfig) -> "SentenceModules":
        """Read the modules that the model declares, unless `config` overrides them."""
        try:
            found = _declared(config) if config.pooling == "auto" else cls((config.pooling,))
            return replace(found, prompt=_prompt(config), dimensions=config.dimensions or found.dimensions)
        except (ValueError, LookupError, TypeError, RuntimeError) as error:
            raise UserError(
                f"Cannot follow the modules of {config.name}: {error!r}. {WITHOUT_MODULES}"
            ) from error

    def width(self, hidden_size: int) -> int:
        dense = [layer.linear.out_features for layer in self.layers if isinstance(layer, Dense)]
        whole = dense[-1] if dense else len(self.modes) * hidden_size
        return min(whole, self.dimensions or whole)

    def describe(self) -> str:
        steps = [f"{' and '.join(self.modes)} pooling", *(type(layer).__name__ for layer in self.layers)]
        steps += [f"the first {self.dimensions} dimensions"] if self.dimensions else []
        return ", ".join([f"the prompt {self.prompt!r}", *steps] if self.prompt else steps)

    def pooling(self, windows: Windows, prompt_tokens: int, device: torch.device) -> list["Pooling"]:
        """Return the pooling of a batch for each mode, over all the windows of each text."""
        lengths, places = windows.lengths.repeat(windows.lengths), windows.positions
        first = np.minimum(0 if self.pools_prompt else prompt_tokens, lengths - 1)
        texts, found = windows.rows.repeat(windows.lengths), []
        for mode in self.modes:
            counted = {"cls": places == first, "lasttoken": places == lengths - 1}.get(mode, places >= first)
            weights = places[counted].astype(np.float32) + 1 if mode == "weightedmean" else None
            totals = np.bincount(texts[counted], weights).astype(np.float32)
            totals = np.sqrt(totals) if mode == "mean_sqrt_len_tokens" else totals
            rows, divisors = to_device(texts[counted], device), to_device(totals[:, None], device)
            tokens = None if counted.all() else to_device(np.flatnonzero(counted), device)
            factors = None if weights is None else to_device(weights[:, None], device)
            found.append(Pooling(mode == "max", rows, divisors, tokens, factors))
        return found

    def save(self, folder: Path, hidden_size: int, max_length: int) -> None:
        kinds = ["Transformer", "Pooling", *(type(layer).__name__ for layer in self.layers)]
        paths = [f"{number}_{kind}" if number else "" for number, kind in enumerate(kinds)]
        pooling = {"word_embedding_dimension": hidden_size, "include_prompt": self.pools_prompt}
        files: dict[str, object] = {
            "modules.json": [
                {"idx": number, "name": str(number), "path": path, "type": f"{PACKAGE}.models.{kind}"}
                for number, (path, kind) in enumerate(zip(paths, kinds, strict=True))
            ],
            "sentence_bert_config.json": {"max_seq_length": max_length, "do_lower_case": self.lower_case},
            "1_Pooling/config.json": pooling
            | {"pooling_mode": self.modes if self.modes[1:] else self.modes[0]},
        }
        about = {"prompts": {"text": self.prompt}, "default_prompt_name": "text"} if self.prompt else {}
        if about or self.dimensions:
            files["config_sentence_transformers.json"] = {**about, "truncate_dim": self.dimensions}
        for path in paths[1:]:
            (folder / path).mkdir()
        for path, layer in zip(paths[2:], self.layers, strict=True):
            if not isinstance(layer, Normalize):
                files[f"{path}/config.json"] = layer.settings
                save_file(layer.state_dict(), folder / path / "model.safetensors")
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=2))


@dataclass(frozen=True)
class Pooling:
    """A weighted mean, or the maximum, over some tokens of each text in a batch."""

    takes_max: bool
    texts: Tensor  # [counted tokens]
    divisors: Tensor  # [texts, 1]
    tokens: Tensor | None  # [counted tokens], unless all count
    weights: Tensor | None  # [counted tokens, 1]

    def __call__(self, hidden: Tensor) -> Tensor:
        """Turn `hidden` [tokens, width] into [texts, width] in float32."""
        x = (hidden if self.tokens is None else hidden.index_select(0, self.tokens)).float()
        pooled = x.new_zeros(len(self.divisors), x.shape[1])
        if self.takes_max:
            return pooled.scatter_reduce(0, self.texts[:, None].expand_as(x), x, "amax", include_self=False)
        return (
            pooled.index_add(0, self.texts, x if self.weights is None else x * self.weights) / self.divisors
        )


def _declared(config: EncoderConfig) -> SentenceModules:
    listed = _read_json(config, "modules.json")
    if not listed:
        return SentenceModules()
    kinds = [
        each["type"].rpartition(".")[2] if each["type"].startswith(f"{PACKAGE}.") else each["type"]
        for each in listed
    ]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= AFTER_POOLING:
        raise UserError(
            f"{config.name} has the modules {', '.join(kinds)}, which lmgnn cannot follow. {WITHOUT_MODULES}"
        )
    pooling = _read_json(config, f"{listed[1]['path']}/config.json", required=True)
    flagged = [mode for flag, mode in MODES.items() if pooling.get(f"pooling_mode_{flag}")]
    named = pooling.get("pooling_mode") or flagged or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    if unknown := set(modes) - set(MODES.values()):
        raise ValueError(f"unknown pooling {unknown}")
    return SentenceModules(
        modes,
        pools_prompt=pooling.get("include_prompt", True),
        lower_case=bool(_read_json(config, "sentence_bert_config.json").get("do_lower_case")),
        layers=[
            _layer(config, kind, each["path"])
            for kind, each in zip(kinds[2:], listed[2:], strict=True)
            if kind != "Dropout"
        ],
        dimensions=_read_json(config, "config_sentence_transformers.json").get("truncate_dim"),
    )


def _layer(config: EncoderConfig, kind: str, path: str) -> nn.Module:
    if kind == "Normalize":
        return Normalize()
    settings = _read_json(config, f"{path}/config.json", required=True)
    layer = Dense(settings) if kind == "Dense" else LayerNorm(settings)
    if file := model_file(config, f"{path}/model.safetensors"):
        layer.load_state_dict(load_file(file))
    elif file := model_file(config, f"{path}/pytorch_model.bin"):
        layer.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    else:
        raise UserError(f"The encoder {config.name} lacks the weights of {path}.")
    return layer


def _prompt(config: EncoderConfig) -> str:
    """Return the prompt's text. `encoder.prompt` is auto, the name of a prompt of the model, or the text."""
    if not config.prompt:
        return ""
    about = _read_json(config, "config_sentence_transformers.json")
    prompts = about.get("prompts") or {}
    if config.prompt == "auto":
        return str(prompts.get(about.get("default_prompt_name")) or "")
    return str(prompts.get(config.prompt, config.prompt) or "")


def _read_json(config: EncoderConfig, name: str, required: bool = False) -> Any:
    file = model_file(config, name)
    if file is None and required:
        raise UserError(f"The encoder {config.name} lacks {name}. {WITHOUT_MODULES}")
    return {} if file is None else json.loads(file.read_bytes())
