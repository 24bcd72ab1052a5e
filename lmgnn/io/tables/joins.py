"""A join of more ids than fit in memory, through DuckDB."""

from collections.abc import Iterable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from lmgnn.io.memory import memory_bytes
from lmgnn.io.scratch import scratch_root
from lmgnn.io.sharded import Array

MEMORY_SHARE = 0.25  # beyond it, DuckDB spills to disk


def fill_positions(cells: Iterable[tuple[Array, pa.Array]], ids: pa.Array, positions: Array) -> None:
    """For each batch of rows and their cells, set `positions[row]` to the cell's place in `ids`, if any."""
    import duckdb

    schema = pa.schema({"row": pa.int32(), "id": ids.type})
    batches = (pa.record_batch([rows.astype(np.int32), each], schema) for rows, each in cells)
    known = pa.table([np.arange(len(ids), dtype=np.int32), ids], schema)
    with TemporaryDirectory(prefix="lmgnn-", dir=scratch_root()) as spill:
        settings: Any = {
            "memory_limit": f"{int(MEMORY_SHARE * memory_bytes())}B",
            "temp_directory": spill,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(config=settings) as database:
            # It cannot know the length of a stream, and would hash that instead of `ids`.
            database.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
            database.register(
                "cells", pa.RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__()
            )
            database.register("ids", known)
            found: Any = database.sql("SELECT cells.row, ids.row FROM cells JOIN ids USING (id)")
            for batch in found.to_arrow_reader(2**20):
                positions[np.asarray(batch[0])] = np.asarray(batch[1])
