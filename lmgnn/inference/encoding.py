"""Jobs that run the encoder, and those that load and save it."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch

from lmgnn.errors import UserError
from lmgnn.inference.threads import thread_map
from lmgnn.io.sharded import Array, Ragged, Ref, ShardedColumn, ShardedRagged, indices
from lmgnn.io.tensor_store import files_in
from lmgnn.nn.encoders.cpu.layer import has_int8
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.fingerprint import Fingerprint, fingerprint
from lmgnn.nn.encoders.tokens import Tokens, TokenSource
from lmgnn.training.weights import Weights
from lmgnn.training.worker import Inputs, Worker

T = TypeVar("T")
REHEARSAL_TEXTS = 32  # of each shard; their embeddings stand in for the rest
TIMED_TEXTS = {"cpu": 64, "cuda": 2048}
MAX_INT8_NOISE = 0.01  # its squared error, as a share of the variance between texts


def int8_sample(texts: pa.Array | ShardedColumn, count: int) -> pa.Array:
    return texts.take(np.linspace(0, count - 1, 16, dtype=int))


def suits_int8(worker: Worker, rank: int, texts: pa.Array) -> bool:
    """Return whether to embed in int8: as the config says, or else if it is fast and exact on `texts`."""
    encoder, config = worker.encoder(None), worker.config.encoder
    if config.int8 and not encoder.fuses:
        raise UserError("encoder.int8 is for BERT, RoBERTa, DistilBERT and ESM on a CPU. Leave it out.")
    if config.int8 is not None or config.precision != "auto" or not (encoder.fuses and has_int8()):
        return bool(config.int8)
    tokens, nodes = encoder.tokenizer(texts), np.arange(len(texts))
    exact = _encode(worker, encoder, tokens, nodes).astype(np.float32)
    encoder.int8 = True
    errors = _encode(worker, encoder, tokens, nodes) - exact
    return bool(np.square(errors).mean() < MAX_INT8_NOISE * exact.var(axis=0).mean())


def seconds_per_text(worker: Worker, rank: int, tokens: TokenSource) -> float:
    """Time the pretrained encoder on an even sample of the texts."""
    encoder, count = worker.encoder(None), len(tokens)
    nodes = np.unique(np.linspace(0, count - 1, TIMED_TEXTS[worker.device.type], dtype=int))
    _encode(worker, encoder, tokens, nodes[:2])  # the first call sets up the layers
    start = time.perf_counter()
    _encode(worker, encoder, tokens, nodes)
    return (time.perf_counter() - start) / len(nodes)


def describe_encoder(worker: Worker, rank: int) -> Fingerprint:
    return fingerprint(worker.encoder(None))


def tokenize(worker: Worker, texts: pa.Array) -> Tokens:
    return worker.encoder(None).tokenizer(texts)


def tokenize_shard(worker: Worker, texts: Ref[pa.Array]) -> Tokens:
    return tokenize(worker, texts.get())


def encoder_files(worker: Worker, weights: Ref[Weights] | None) -> dict[str, Array]:
    """Save the encoder as a Hugging Face folder, and return each file's bytes by its name."""
    with TemporaryDirectory() as folder:
        worker.encoder(weights).cpu().save(Path(folder))
        return files_in(Path(folder))


def receive_encoder(worker: Worker, rank: int, files: Ref[dict[str, Array]]) -> None:
    """Have the worker load the encoder from these files, since its machine may lack the folder or the hub."""
    worker.encoder_files[worker.config.encoder.name] = files


def embed(
    worker: Worker,
    shard: range,
    inputs: Inputs,
    weights: Ref[Weights] | None,
    states: ShardedRagged | None = None,
) -> Array:
    """Return the shard's GNN inputs [rows, width] in float16: the embeddings, then any numeric features.

    With the frozen layers' `states`, only the layers above them run.
    """
    return _embed(worker, shard, inputs, weights, states.take if states else None)


def frozen_states(worker: Worker, shard: range, inputs: Inputs, weights: Ref[Weights] | None) -> Ragged:
    """Return the output [tokens, bytes] of the layers below the tuned ones, for each node of the shard."""
    assert inputs.tokens is not None
    encoder, tokens, nodes = worker.encoder(weights), inputs.tokens, indices(shard)

    def run(batch: Array) -> list[Array]:
        states = encoder.with_states(encoder.prepare(tokens, batch).batches[0]).states
        assert states is not None
        windows = encoder.tokenizer.frame(tokens, batch)
        ends = np.bincount(windows.rows, windows.lengths).cumsum().astype(int)
        return np.split(states.view(torch.uint8).cpu().numpy(), ends[:-1])

    parts, order = _in_batches(worker, encoder, tokens, nodes, run)
    rows = [each for part in parts for each in part]
    return Ragged(np.concatenate([rows[i] for i in order]), np.cumsum([0, *(len(rows[i]) for i in order)]))


def embed_keeping_states(worker: Worker, shard: range, inputs: Inputs) -> list[Any]:
    """Return the results of `embed` and of `frozen_states` for the pretrained encoder, from one pass."""
    states = frozen_states(worker, shard, inputs, None)
    return [_embed(worker, shard, inputs, None, lambda nodes: states.take(nodes - shard.start)), states]


def embed_texts(worker: Worker, texts: Ref[pa.Array]) -> Array:
    tokens = tokenize_shard(worker, texts)
    return _encode(worker, worker.encoder(None), tokens, np.arange(len(tokens)))


def _embed(
    worker: Worker,
    shard: range,
    inputs: Inputs,
    weights: Ref[Weights] | None,
    states: Callable[[Array], Array] | None,
) -> Array:
    assert inputs.tokens is not None
    nodes, features = indices(shard), inputs.node_features
    encoded = nodes[:REHEARSAL_TEXTS] if worker.config.rehearsal else nodes
    embeddings = _encode(worker, worker.encoder(weights), inputs.tokens, encoded, states)
    if len(encoded) < len(nodes):
        embeddings = np.resize(embeddings, (len(nodes), embeddings.shape[1]))
    return embeddings if features is None else np.concatenate([embeddings, features.take(nodes)], axis=1)


def _encode(
    worker: Worker,
    encoder: Encoder,
    tokens: TokenSource,
    nodes: Array,
    states: Callable[[Array], Array] | None = None,
) -> Array:
    def run(batch: Array) -> torch.Tensor:
        return encoder.run(encoder.prepare(tokens, batch, states=states(batch) if states else None)).half()

    parts, order = _in_batches(worker, encoder, tokens, nodes, run)
    embeddings = torch.cat(parts).cpu().numpy()[order]
    if not np.isfinite(embeddings).all():
        raise UserError("The encoder gives embeddings that are not finite in float16.")
    return embeddings


@torch.no_grad()
def _in_batches(
    worker: Worker, encoder: Encoder, tokens: TokenSource, nodes: Array, run: Callable[[Array], T]
) -> tuple[list[T], Array]:
    """Return `run`'s result for each batch of `nodes`, and each node's place among the joined results."""
    batches, results = encoder.batches(tokens, nodes, torch.get_num_threads()), list[T]()
    each = thread_map if worker.device.type == "cpu" else map
    for result in each(run, [nodes[batch] for batch in batches]):
        results.append(result)
        worker.report(len(results) / len(batches), "")
    return results, np.argsort(np.concatenate(batches))
