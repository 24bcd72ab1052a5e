"""What the doctor does on each worker."""

import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from lmgnn.config import Config
from lmgnn.config.recipes import validate
from lmgnn.data.dataset import Examples
from lmgnn.data.targets import Classification
from lmgnn.distributed.ranks import Ranks
from lmgnn.distributed.rates import all_reduce_rate, matrix_rate
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import device_name
from lmgnn.io.sharded import LocalRef
from lmgnn.methods.linear_head import ThroughLinearHead
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.encoders.compiling import DIFFERS
from lmgnn.nn.encoders.encoder import has_bf16
from lmgnn.nn.encoders.tuning import matrix_flops
from lmgnn.tools.doctor.checks import BF16_TOLERANCE, TOLERANCE, encoder_error, graph_errors
from lmgnn.tools.doctor.models import MODELS, ModelShape
from lmgnn.training.encoder_objective import EncoderJob, EncoderObjective, Piece
from lmgnn.training.labels import Labels
from lmgnn.training.loop import STEPS_UNREAD
from lmgnn.training.phases import tune_encoder
from lmgnn.training.worker import GNNState, Inputs, Worker

Result = dict[str, Any]
CLASSES = 40
COMPILING_SECONDS = 150  # no further encoder is compiled after this time, so that the whole stays short


def start_device(worker: Worker, rank: int) -> None:
    try:
        torch.ones(1, device=worker.device).item()
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"Worker {rank} cannot use its GPU: {str(error).strip()} This torch is built for CUDA "
            f"{torch.version.cuda}; CUDA 13 needs NVIDIA's driver 580 or later."
        ) from error


def examine(worker: Worker, rank: int) -> Result:
    """Run every check and measurement that needs no other worker. A check that raises counts as failed."""
    device, began, checks = worker.device, time.monotonic(), list[Result]()
    is_cpu, bf16 = device.type == "cpu", has_bf16(device.type)
    rate, encoders = matrix_rate(device, bf16, 1024 if is_cpu else None), {}
    with _noting_faults("the GNNs", checks):
        for name, error in graph_errors(device):
            checks.append(_check(name, error, TOLERANCE))
    for number, (name, shape) in enumerate(MODELS.items()):
        worker.report(number / len(MODELS), name)
        shape, name = (shape.small(), f"{name}, small") if is_cpu else (shape, name)
        with _noting_faults(name, checks), TemporaryDirectory(prefix="lmgnn-") as folder:
            shape.save(Path(folder))
            own = _worker(worker.config, shape, folder)
            encoder = own.encoder(None)
            error = encoder_error(encoder, replace(shape, mean_length=24).tokens(3))
            checks.append(_check(name, error, BF16_TOLERANCE if bf16 else TOLERANCE))
            compiles = not is_cpu and time.monotonic() - began < COMPILING_SECONDS
            rates = {"plain": _training_rate(own, shape, rate)}
            rates |= {"compiled": _training_rate(own, shape, rate, compiles=True)} if compiles else {}
            encoders[name] = {"attention": encoder.attention, "training": rates}
            notes = [encoder.attention, *rates.get("compiled", {}).get("notes", [])]
            faults = [note for note in notes if " fails: " in note or DIFFERS in note]
            checks += [{"name": name, "passed": False, "fault": fault} for fault in faults]
            del own, encoder
    return {
        "machine": socket.gethostname(),
        "device": device_name(device),
        "versions": {name: version(name) for name in ("torch", "transformers")},
        "precision": "bf16" if bf16 else "fp32",
        "matrix_flops": rate,
        "free_memory": psutil.virtual_memory().available,
        "checks": checks,
        "encoders": encoders,
    }


def examine_together(worker: Worker) -> Result:
    """Check and time the all-reduce, then time BERT's training on all ranks. Every rank must call this."""
    ranks, device, shape = worker.ranks, worker.device, MODELS["BERT-base"]
    dtype = ranks.common_dtype(has_bf16(device.type), device)
    if ranks.sum_(torch.ones(8, dtype=dtype, device=device)).tolist() != [ranks.size] * 8:
        raise UserError("The workers' all-reduce gives a wrong sum.")
    shape = shape.small() if device.type == "cpu" else shape
    shape = replace(shape, texts=shape.texts * ranks.size)
    with TemporaryDirectory(prefix="lmgnn-") as folder:
        shape.save(Path(folder))
        own = _worker(worker.config, shape, folder)
        own.ranks = ranks
        kinds = {"warm-up": WithoutOverlap, "overlapped": ThroughLinearHead, "not_overlapped": WithoutOverlap}
        rates = {
            name: _training_rate(own, shape, 1.0, kind)["tokens_per_second"] for name, kind in kinds.items()
        }
    del rates["warm-up"]
    return {"bytes_per_second": all_reduce_rate(ranks, device), "tokens_per_second": rates}


class WithoutOverlap(ThroughLinearHead):
    """An objective that sends its gradients only after the backward pass."""

    def loss(self, piece: Piece) -> Tensor:
        self.on_last_piece = False
        return super().loss(piece)


def _worker(config: Config, shape: ModelShape, folder: str) -> Worker:
    encoder = {
        "name": folder,
        "max_length": 512,
        "batch_size": shape.texts,
        "tune_embeddings": True,
        "lr": 1e-5,
        "compile": False,
    }
    settings = {
        "data": {"name": "stdlib"},
        "method": "finetune",
        "checkpoint_seconds": 1e9,
        "encoder": encoder,
    }
    return Worker(validate(settings | {"gpus_per_worker": config.gpus_per_worker}), Ranks())


def _training_rate(
    worker: Worker,
    shape: ModelShape,
    peak: float,
    kind: type[EncoderObjective] = ThroughLinearHead,
    compiles: bool = False,
) -> Result:
    """Tune the encoder as a run does, and time the steps after the first read of the losses."""
    worker.config = worker.config.model_copy(
        update={"encoder": worker.config.encoder.model_copy(update={"compile": compiles})}
    )
    is_cpu, encoder = worker.device.type == "cpu", worker.encoder(LocalRef({}))
    steps, marks = STEPS_UNREAD if is_cpu else 3 * STEPS_UNREAD, list[tuple[float, float]]()
    tokens, nodes = shape.tokens(steps * shape.texts), np.arange(steps * shape.texts)
    labels = Labels(Classification(CLASSES, False), LocalRef(Examples(nodes, nodes % CLASSES)))
    inputs = Inputs(LocalRef(Graph(np.zeros(1, np.int64), np.zeros(0, np.int32))), tokens)
    job = EncoderJob(1, LocalRef({}), None, GNNState(Shape(encoder.width, CLASSES)), inputs, labels)
    worker.report, worker.notes = lambda done, note: marks.append((done, time.perf_counter())), []
    if not is_cpu:
        torch.cuda.reset_peak_memory_stats()
    deque(tune_encoder(worker, kind, job, None), maxlen=0)
    seconds = (marks[-1][1] - marks[0][1]) / (1 - marks[0][0])
    lengths = encoder.lengths(tokens, nodes)
    return {
        "tokens_per_second": float(lengths.sum() / seconds),
        "share_of_matrix_rate": 3 * matrix_flops(encoder.transformer, lengths) / seconds / peak,
        "peak_memory": None if is_cpu else torch.cuda.max_memory_allocated(),
        "notes": worker.notes,
    }


def _check(name: str, error: float, tolerance: float) -> Result:
    return {"name": name, "passed": error <= tolerance, "error": error}


@contextmanager
def _noting_faults(name: str, checks: list[Result]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the other checks are still worth having
        checks.append({"name": name, "passed": False, "fault": f"{type(error).__name__}: {error}"[:500]})
