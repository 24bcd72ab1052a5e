"""What the two inference runtimes share: the encoder as an ONNX file, and batches with little padding."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

TOKENS = (256, 1024)  # in a batch; each is tried
os.environ["NNCF_CI"] = "1"  # this and the next line keep telemetry off
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


class _Body(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name).eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def export(inputs: Any, path: Path) -> Any:
    """Write the transformer to `path`, and return its config."""
    if inputs.device != "cpu":
        raise ImportError("it is timed on CPUs only")
    body, names = _Body(inputs.encoder), ["input_ids", "attention_mask"]
    ids, mask = torch.full((2, 8), 5), torch.ones(2, 8, dtype=torch.int64)
    mask[1, 5:] = 0
    axes = {name: {0: "texts", 1: "tokens"} for name in [*names, "hidden"]}
    torch.onnx.export(
        body,
        (ids, mask),
        path,
        input_names=names,
        output_names=["hidden"],
        dynamic_axes=axes,
        dynamo=False,
        opset_version=17,
    )
    return body.model.config


class Batcher:
    def __init__(self, inputs: Any) -> None:
        self.inputs, self.tokenizer = inputs, transformers.AutoTokenizer.from_pretrained(inputs.encoder)

    def batches(self, tokens: int) -> Iterator[tuple[list[int], dict[str, Any]]]:
        """Yield the places of some texts of about equal length, and their padded inputs."""
        ids = self.tokenizer(self.inputs.texts, truncation=True, max_length=self.inputs.max_length)[
            "input_ids"
        ]
        rest = sorted(range(len(ids)), key=lambda place: -len(ids[place]))
        while rest:
            longest = len(ids[rest[0]])
            places, rest = rest[: max(tokens // longest, 1)], rest[max(tokens // longest, 1) :]
            mask = np.arange(longest) < np.array([len(ids[place]) for place in places])[:, None]
            padded = np.full(mask.shape, self.tokenizer.pad_token_id)
            padded[mask] = np.concatenate([ids[place] for place in places])
            yield places, {"input_ids": padded, "attention_mask": mask.astype(np.int64)}

    def embed(self, run: Callable[[dict[str, Any]], Any], tokens: int, threads: int) -> Any:
        """Return the texts' mean-pooled unit vectors, with so many batches in flight."""

        def pooled(batch: dict[str, Any]) -> Any:
            return (batch["attention_mask"][:, None].astype(np.float32) @ run(batch))[:, 0]

        places, batches = zip(*self.batches(tokens), strict=True)
        with ThreadPoolExecutor(threads) as pool:
            sums = np.concatenate(list(pool.map(pooled, batches)))[np.argsort(np.concatenate(places))]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)
