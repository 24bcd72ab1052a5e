"""Texts and sequences that come in files of their own, and their join to the nodes by id."""

import gzip
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json

from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, open_stream
from lmgnn.io.tables.table import TEXT, joined

ATTRIBUTES = pa.schema({"id": TEXT, "text": TEXT})


def join_by_id(ids: pa.Array, parts: Sequence[pa.Table], source: str, notes: list[str]) -> pa.Array:
    """Return the text of each of `ids`, from tables with columns `id` and `text`. A missing id gets ""."""
    attributes, ids = pa.concat_tables(parts), ids.cast(TEXT)
    rows = pc.index_in(ids, attributes["id"])
    if rows.null_count == len(ids):
        found = attributes["id"][:3].to_pylist()
        raise UserError(f"No node id, such as {ids[0].as_py()!r}, is in {source}. Its ids look like {found}.")
    if rows.null_count:
        example = ids.filter(rows.is_null())[0].as_py()
        notes.append(f"{rows.null_count:,} nodes, such as {example!r}, are missing from {source}.")
    return attributes["text"].take(rows).fill_null("").combine_chunks()


def read_fasta(path: AnyPath) -> pa.Table:
    """Read a FASTA file as a table of `id` and `text`.

    A record's id is the first word of its header. UniProt's `sp|P12345|NAME` is also listed as `P12345`.
    """
    try:
        with open_stream(path) as stream:
            content = stream.read().decode("utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not content.startswith(">"):
        raise UserError(f"{path} is not FASTA: it does not start with '>'.")
    records = pc.split_pattern(pa.array([content[1:]], TEXT), "\n>").flatten()
    fields = pc.extract_regex(records, r"(?s)^[ \t]*(?P<id>\S*)[^\n]*(?P<text>.*)")
    ids, sequences = fields.field("id"), pc.replace_substring_regex(fields.field("text"), r"\s+", "")
    if len(clashes := ids.filter(pc.not_equal(sequences, sequences.take(pc.index_in(ids, ids))))):
        raise UserError(f"{path} has different sequences for the id {clashes[0].as_py()!r}.")
    accessions = pc.replace_substring_regex(ids, r"^(?:sp|tr)\|([^|]+)\|.*", r"\1")
    whole = pa.table([ids, sequences], ATTRIBUTES)
    return pa.concat_tables(
        [whole, pa.table([accessions, sequences], ATTRIBUTES).filter(pc.not_equal(ids, accessions))]
    )


def read_titles_and_abstracts(path: Path) -> pa.Table:
    """Read unquoted, tab-separated lines of paper id, title and abstract from a plain, gzip or tar file."""
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            content = b"\n".join(file.read() for file in map(archive.extractfile, archive) if file)
    else:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    lines = pc.split_pattern(pa.array([content], pa.large_binary()), "\n").flatten()
    lines = lines.filter(pc.match_substring_regex(lines, r"^\d+\t")).cast(TEXT)
    fields = pc.extract_regex(lines, r"^(?P<id>\d+)\t(?P<title>[^\t]*)(?P<abstract>.*)")
    return _titled(fields.field("id"), fields.field("title"), fields.field("abstract"))


def read_products(gzipped: IO[bytes]) -> pa.Table:
    """Read Amazon-3M's JSON lines as a table of `id` and `text`. An ASIN keeps its leading zeros."""
    schema = pa.schema({"uid": pa.string(), "title": pa.string(), "content": pa.string()})
    options = json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    table = json.read_json(gzip.open(gzipped), json.ReadOptions(block_size=64 << 20), options)
    uid, title, content = (column.cast(TEXT).fill_null("").combine_chunks() for column in table.columns)
    return _titled(uid, pc.replace_substring_regex(title, r'(?s)^\s*"(.*)"\s*$', r"\1"), content)


def _titled(ids: pa.Array, titles: pa.Array, bodies: pa.Array) -> pa.Table:
    return pa.table([ids, joined(titles, bodies)], ATTRIBUTES)
