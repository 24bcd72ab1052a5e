"""sentence-transformers, at its best batch size, on ONNX Runtime if that is installed."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import sentence_transformers
import torch
from sentence_transformers import SentenceTransformer


def embed(inputs: Any) -> Iterator[Any]:
    options: dict[str, Any]
    backend, options = "torch", {"dtype": torch.bfloat16 if inputs.bf16 else torch.float32}
    if find_spec("optimum") and find_spec("onnxruntime") and inputs.device == "cpu" and not inputs.bf16:
        import onnxruntime

        session = onnxruntime.SessionOptions()
        session.intra_op_num_threads = torch.get_num_threads()
        backend, options = "onnx", {"export": True, "session_options": session}
    model = SentenceTransformer(inputs.encoder, device=inputs.device, backend=backend, model_kwargs=options)
    model.max_seq_length = inputs.max_length
    model.encode(inputs.texts[:64])
    for size in (8, 32, 64) if inputs.device == "cpu" else (128, 512):
        work = partial(model.encode, inputs.texts, batch_size=size, normalize_embeddings=True)
        yield (
            f"{sentence_transformers.__version__}, {backend}, batches of {size}",
            work,
            lambda x: {"directions": x},
        )
