"""ONNX Runtime with its transformer fusions, in dynamic int8 or in float32. It has no bf16 on a CPU."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime
import torch
from exported import TOKENS, Batcher, export
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model


def embed(inputs: Any) -> Iterator[Any]:
    onnxruntime.disable_telemetry_events()
    batcher, threads = Batcher(inputs), torch.get_num_threads()
    precision = "int8" if inputs.int8 else "fp32"
    with TemporaryDirectory() as folder:
        shape = export(inputs, path := Path(folder, "model.onnx"))
        optimize_model(str(path), "bert", shape.num_attention_heads, shape.hidden_size).save_model_to_file(
            str(path)
        )
        if inputs.int8:
            types = {"DefaultTensorType": TensorProto.FLOAT}
            quantize_dynamic(path, path, ["MatMul", "Attention"], per_channel=True, extra_options=types)
        for streams in {1, threads}:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads // streams
            session = onnxruntime.InferenceSession(path, options)
            for tokens in TOKENS:
                yield (
                    f"{onnxruntime.__version__}, {precision}, {streams} x {tokens} tokens",
                    partial(batcher.embed, partial(_run, session), tokens, streams),
                    lambda x: {"directions": x},
                )


def _run(session: Any, batch: dict[str, Any]) -> Any:
    return session.run(None, batch)[0]
