"""OpenVINO with a stream for each thread. For int8, NNCF calibrates it on the texts themselves."""

import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from exported import TOKENS, Batcher, export


def embed(inputs: Any) -> Iterator[Any]:
    import openvino  # after `exported`, which turns its telemetry off

    batcher, threads, core = Batcher(inputs), torch.get_num_threads(), openvino.Core()
    with TemporaryDirectory() as folder:
        export(inputs, path := Path(folder, "model.onnx"))
        model = core.read_model(path)
    floats = "bf16" if inputs.bf16 else "f32"
    label = openvino.__version__.partition("-")[0] + (", int8 and " if inputs.int8 else ", ")
    if inputs.int8:
        import nncf

        sample = nncf.Dataset([batch for _, batch in batcher.batches(TOKENS[0])][::8])
        model = nncf.quantize(model, sample, model_type=nncf.ModelType.TRANSFORMER)
    for between in {floats, "f32"} if inputs.int8 else {floats}:
        settings = {
            "NUM_STREAMS": threads,
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": between,
        }
        run = partial(_run, core.compile_model(model, "CPU", settings), threading.local())
        for tokens in TOKENS:
            yield (
                f"{label}{between}, {threads} x {tokens} tokens",
                partial(batcher.embed, run, tokens, threads),
                lambda x: {"directions": x},
            )


def _run(model: Any, own: Any, batch: dict[str, Any]) -> Any:
    own.request = getattr(own, "request", None) or model.create_infer_request()
    return own.request.infer(batch, share_inputs=True, share_outputs=True)[0]
