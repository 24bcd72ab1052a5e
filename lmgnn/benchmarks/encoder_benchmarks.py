"""The benchmarks of the encoder's stages, on an even sample of a recipe's texts."""

from typing import Any

import numpy as np
import torch

from lmgnn.benchmarks.benchmark import Benchmark, everyone
from lmgnn.config import Config, EncoderConfig
from lmgnn.data.dataset import Dataset
from lmgnn.distributed.ranks import Ranks
from lmgnn.inference.encoding import int8_sample, suits_int8
from lmgnn.nn.encoders.encoder import Encoder, has_bf16
from lmgnn.nn.encoders.packing import Windows
from lmgnn.nn.encoders.tuning import matrix_flops
from lmgnn.training.worker import Worker

# A sample has about as much arithmetic as this many tokens have in a model of this many weights.
WORK = {"cpu": 40_000 * 10e6, "cuda": 2_000_000 * 85e6}
# The only encoder settings that these benchmarks take from a recipe.
SETTINGS = [
    "name",
    "max_length",
    "precision",
    "int8",
    "lr",
    "batch_size",
    "warmup",
    "weight_decay",
    "dropout",
]


def embed(config: Config, data: Dataset, scale: float) -> Benchmark:
    inputs, nodes, title, flops = _sample(config, data, scale)
    worker = Worker(config.model_copy(update={"gpus_per_worker": int(inputs["device"] == "cuda")}), Ranks())
    inputs["int8"] = suits_int8(worker, 0, int8_sample(data.texts, len(data.ids)))
    title = title.replace("bf16", "int8").replace("fp32", "int8") if inputs["int8"] else title
    functions = everyone("embed", "sentence-transformers", "openvino", "onnxruntime")
    tolerances = {"directions": 0.3 if inputs["int8"] else 0.05 if inputs["bf16"] else 1e-3}
    return Benchmark(title, inputs, functions, tolerances, 3, flops, share=len(nodes) / data.graph.num_nodes)


def finetune(config: Config, data: Dataset, scale: float) -> Benchmark:
    """Build the benchmark of one fine-tuning epoch. Nodes outside the training split get an extra class."""
    inputs, nodes, title, flops = _sample(config, data, 0.75 * scale)
    labels = np.full(data.graph.num_nodes, len(data.classes))
    labels[data.train.rows] = data.train.labels.argmax(axis=1) if data.multilabel else data.train.labels
    inputs |= {"labels": labels[nodes], "classes": len(data.classes) + 1, "all_texts": len(labels)}
    head = np.random.default_rng(0).standard_normal((inputs["classes"], inputs["width"]), np.float32)
    inputs["head"] = 0.02 * head  # the same for both, or a short epoch's loss would differ
    inputs |= config.encoder.model_dump(include={"lr", "batch_size", "warmup", "weight_decay", "dropout"})
    functions = everyone("finetune", "trainer")
    tolerances, share = {"weights trained": 0, "loss": 0.1}, len(nodes) / data.graph.num_nodes
    return Benchmark(f"an epoch on {title}", inputs, functions, tolerances, 3, 3 * flops, share=share)


def encoder_inputs(config: Config) -> dict[str, Any]:
    device = "cuda" if torch.cuda.is_available() and config.gpus_per_worker != 0 else "cpu"
    precision = config.encoder.precision
    bf16 = has_bf16(device) if precision == "auto" else precision == "bf16"
    return {
        "encoder": config.encoder.name,
        "max_length": config.encoder.max_length,
        "device": device,
        "bf16": bf16,
    }


def _sample(config: Config, data: Dataset, scale: float) -> tuple[dict[str, Any], Any, str, float]:
    """Sample texts. Return the runners' inputs, the sampled nodes, a title and a forward pass's FLOPs."""
    assert data.texts is not None
    inputs = encoder_inputs(config)
    encoder = Encoder(EncoderConfig(name=config.encoder.name, max_length=config.encoder.max_length))
    weights = sum(p.numel() for p in encoder.parameters() if p.ndim == 2)
    weights -= sum(m.weight.numel() for m in encoder.modules() if isinstance(m, torch.nn.Embedding))

    def spread(count: float) -> tuple[Any, Windows]:
        nodes = np.unique(np.linspace(0, data.graph.num_nodes - 1, max(int(count), 64), dtype=np.int64))
        assert data.texts is not None
        return nodes, encoder.tokenizer.frame(
            encoder.tokenizer(data.texts.take(nodes)), np.arange(len(nodes))
        )

    typical = spread(256)[1].lengths.mean()
    nodes, windows = spread(min(scale * WORK[inputs["device"]] / weights / typical, data.graph.num_nodes))
    shape, lengths = encoder.transformer.config, windows.lengths
    flops = matrix_flops(encoder.transformer, lengths)
    title = (
        f"{len(nodes):,} of {data.graph.num_nodes:,} texts ({lengths.sum():,} tokens), "
        f"{config.encoder.name}, {'bf16' if inputs['bf16'] else 'fp32'}, {inputs['device']}"
    )
    inputs |= {"texts": data.texts.take(nodes).to_pylist(), "width": shape.hidden_size}
    return inputs, nodes, title, flops
