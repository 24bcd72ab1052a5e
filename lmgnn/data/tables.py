"""Tables of nodes, of edges and of graphs, joined by id."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config, DataConfig
from lmgnn.data.features import NUMBER, read_columns
from lmgnn.data.fields import find_ids, find_many_ids, read_ends, read_ids, read_texts, without_point_zero
from lmgnn.data.labels.cells import MISSING
from lmgnn.data.raw import Raw
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.layout import USUAL_ENDS
from lmgnn.io.tables.table import HINTS, TEXT, Table, words

MAX_EDGES_AT_ONCE = 2**22
NO_ID = "{column} is {{}}, which is no id in {listed_in}."
COMMENT = r"^[#%](\s|$)"
PEOPLE = re.compile(r"user|customer|client|buyer|author|member|account|student|patient")
THINGS = re.compile(r"item|product|movie|book|song|track|artist|paper|article|business|venue|course|game")
# What the ends of an edge between two nodes of one kind are called.
ROLES = re.compile(r"\b(src|source|from|start|head|parent|sender|follow\w*|friend|cit\w+|left)(id)?\b|^[au] ")


JoinKeys = tuple[
    pa.Array, pa.Array, dict[str, pa.Array]
]  # the ids, and the keys of the nodes and of the ends


class Tables(NamedTuple):
    """The input tables. With a table of SMILES as `graphs`, `nodes` and `edges` may be empty."""

    nodes: Table
    edges: Table
    graphs: Table | None = None


def from_tables(
    tables: Tables, run: Config, labelled: bool = True, join_keys: Callable[..., JoinKeys] | None = None
) -> Raw:
    """Join the nodes and the edges by id. `join_keys` replaces `by_id`, which gives the join's keys."""
    (nodes, edges, _), config = tables, run.data
    notes = [note for table in tables if table is not None for note in table.notes]
    has_nodes = bool(nodes.cells.num_columns)
    is_long = len(edges) > MAX_EDGES_AT_ONCE and has_nodes and join_keys is None
    ends = read_ends(next(edges.parts()) if is_long else edges, config)
    if not has_nodes and len(edges) and labelled:
        nodes = _nodes_of_edges(edges, ends, config)
        notes.append(f"There is no table of nodes, so they are the {len(nodes):,} ends of the edges.")
    ids, keys, ends = (join_keys or by_id)(nodes, edges, ends, config)
    if config.header is None and labelled:
        _check_header(edges, list(ends), keys)
    if config.node_header is None and config.id != "id" and nodes.has_header_row:
        _check_node_header(nodes, config.id, list(ends.values()), keys)
    src, dst = (
        _many_row_numbers(edges, name, key, keys, nodes.name)
        if is_long
        else row_numbers(edges, name, end, keys, nodes.name)
        for (name, end), key in zip(ends.items(), ("data.src", "data.dst"), strict=True)
    )
    if labelled and run.format > 1:
        _check_one_kind(edges, list(ends), src, dst, ids, has_nodes)
    return Raw(
        ids,
        src,
        dst,
        nodes,
        edges,
        texts=read_texts(nodes, ids, config, notes) if run.encoder.name else None,
        node_features=read_columns(nodes, config.node_features, "data.node_features"),
        edge_features=read_columns(edges, config.edge_features, "data.edge_features"),
        notes=notes,
    )


def by_id(nodes: Table, edges: Table, ends: dict[str, pa.Array], config: DataConfig) -> JoinKeys:
    ids = read_ids(nodes, config.id)
    return ids, ids, ends


def _nodes_of_edges(edges: Table, ends: dict[str, pa.Array], config: DataConfig) -> Table:
    """List the distinct ends in ascending order, so that the order of the edges does not matter."""
    src, dst = ends.values()
    if src.type != dst.type or src.type == TEXT:
        src, dst = (without_point_zero(pc.unique(each).cast(TEXT)) for each in (src, dst))
    for name, end in ends.items():
        if end.type == TEXT:
            problem = f"{name} is {{}}. Leave out such rows; or if that is an id, give data.nodes."
            edges.refuse(_is_no_id(end, is_first_in_doubt=bool(config.header)), end, problem)
    ids = pc.unique(pa.concat_arrays([src, dst])).sort()
    return Table(f"the ends of {edges.name}", pa.table({config.id: ids}))


def _is_no_id(cells: pa.Array, is_first_in_doubt: bool) -> Array:
    """Mark cells that are not ids: missing values, comments, and a header name above a column of numbers."""
    distinct = pc.unique(cells)
    is_wrong = pc.or_(
        pc.is_in(distinct, pa.array(["NA", *MISSING], TEXT)), pc.match_substring_regex(distinct, COMMENT)
    )
    wrong = np.array(pc.is_in(cells, distinct.filter(is_wrong)))
    if is_first_in_doubt and len(distinct) > 2:
        is_number = np.asarray(pc.match_substring_regex(distinct, NUMBER))
        wrong[0] |= is_number[1:].all() and not is_number[0]
    return wrong


def _check_one_kind(
    edges: Table, names: list[str], src: Array, dst: Array, ids: pa.Array, has_nodes: bool
) -> None:
    """Refuse ids that two kinds of node have in common, such as user 1 and film 1."""
    first, second = (" ".join(words(name)) for name in names)
    are_two_kinds = any(
        PEOPLE.search(a) and THINGS.search(b) and not PEOPLE.search(b)
        for a, b in ((first, second), (second, first))
    )
    if not has_nodes and first != second and first.endswith("id") and second.endswith("id"):
        are_two_kinds = are_two_kinds or not ROLES.search(f"{first} {second}")
    if are_two_kinds and len(shared := np.intersect1d(src, dst)):
        raise UserError(
            f"{edges.name} has the id {ids[shared[0]].as_py()!r} both as {names[0]} and as {names[1]}, which "
            "would make them one node. Give each kind a prefix. For one kind, name the columns src and dst."
        )


def _check_header(edges: Table, names: list[str], ids: pa.Array) -> None:
    """Refuse a header that is really the first edge, which would be lost."""
    if not edges.has_header_row or tuple(names) in USUAL_ENDS:
        return
    if (find_ids(pa.array(names, TEXT), ids) >= 0).any() or all(name.strip().isdigit() for name in names):
        raise UserError(
            f"The first row of {edges.name} has {names[0]!r} and {names[1]!r}, so it looks like an edge."
            f"{HINTS['data.src']} If it is a header, set 'data.header=[]'."
        )


def _check_node_header(nodes: Table, name: str, ends: list[pa.Array], ids: pa.Array) -> None:
    """Refuse a header that is really the first node, to which an edge leads."""
    cell = pa.array([name], TEXT)
    if find_ids(cell, ids)[0] < 0 and any(
        end.type == TEXT and pc.index(end, name).as_py() >= 0 for end in ends
    ):
        raise UserError(
            f"The first row of {nodes.name} has the id {name!r}, so it is a node.{HINTS['data.id']}"
        )


def row_numbers(table: Table, column: str, cells: pa.Array, ids: pa.Array, listed_in: str) -> Array:
    numbers = find_ids(cells, ids)
    table.refuse(numbers < 0, cells, NO_ID.format(column=column, listed_in=listed_in))
    return numbers


def _many_row_numbers(table: Table, column: str, key: str, ids: pa.Array, listed_in: str) -> Array:
    numbers = find_many_ids(table, column, key, ids)
    for part in table.parts() if numbers.min() < 0 else ():
        is_unknown = numbers[part.start : part.start + len(part)] < 0
        part.refuse(is_unknown, part.column(column), NO_ID.format(column=column, listed_in=listed_in))
    return numbers
