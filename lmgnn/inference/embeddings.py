"""The embedding of new texts on a group of workers, which a later group can take up where it stopped."""

import numpy as np
import pyarrow as pa

from lmgnn.config import EncoderConfig
from lmgnn.distributed.group import Group
from lmgnn.inference import encoding
from lmgnn.io.scratch import ROWS_AT_ONCE, allocate
from lmgnn.io.sharded import Array, ShardedColumn


class NewEmbeddings:
    """The embeddings of one request's texts by each encoder, as far as they have been computed."""

    def __init__(self) -> None:
        self._vectors: dict[EncoderConfig, Array] = {}
        self._counts: dict[EncoderConfig, int] = {}

    def progress(self) -> int:
        return sum(self._counts.values())

    def of(self, group: Group, texts: pa.Array, rows: Array | None = None) -> Array:
        """Return the embeddings [rows, width] of these `rows` of `texts`, by default of all."""
        encoder, rows = group.config.encoder, np.arange(len(texts)) if rows is None else rows
        while (done := self._counts.get(encoder, 0)) < len(rows):
            shards = ShardedColumn.of(texts.take(rows[done : done + ROWS_AT_ONCE])).shards
            for shard in group.map(encoding.embed_texts, shards):
                vectors = shard.get()
                if not done:
                    self._vectors[encoder] = allocate((len(rows), vectors.shape[1]), vectors.dtype)
                self._vectors[encoder][done : done + len(vectors)] = vectors
                self._counts[encoder] = done = done + len(vectors)
        return self._vectors[encoder]
