"""What `import lmgnn` offers. docs/python.md describes it."""

from collections.abc import Sequence
from inspect import isabstract
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from lmgnn import pipeline
from lmgnn.config import GNNConfig
from lmgnn.data.given import Frame, given_tables
from lmgnn.errors import UserError
from lmgnn.graph.block import Block
from lmgnn.models.backbone import Backbone, HopBackbone, LayeredBackbone, Shape
from lmgnn.prediction.run import Run
from lmgnn.recipes import changed, read_settings
from lmgnn.results.display import Display
from lmgnn.results.outputs import with_output
from lmgnn.results.settings import flatten
from lmgnn.storage.places import place_of

__all__ = [
    "Block",
    "GNNConfig",
    "HopBackbone",
    "LayeredBackbone",
    "Run",
    "Shape",
    "UserError",
    "load",
    "train",
]


def train(
    config: str | PathLike[str] | None = None,
    *,
    nodes: Frame | None = None,
    edges: Frame | None = None,
    graph: Any = None,
    texts: Sequence[str] | None = None,
    backbone: type[Backbone] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train as `lmgnn train` does, and return the run.

    `config` is a YAML file or a recipe's name, and `settings` go over it: `gnn={"name": "gcn"}`. The data is
    the config's, or `nodes` and `edges`, or a PyG `graph` with its `texts`.
    """
    values = {key: fspath(each) if isinstance(each, PathLike) else each for key, each in flatten(settings)}
    files = {"data.nodes": nodes, "data.edges": edges}
    in_files = all(isinstance(each, str | PathLike) for each in files.values()) and graph is texts is None
    in_memory = not in_files and any(each is not None for each in (nodes, edges, graph, texts))
    if in_files:
        values |= {key: str(place_of(each)) for key, each in files.items()} | {"data.name": None}
    elif in_memory:
        values |= dict.fromkeys(files) | {"data.name": "python"}
    if graph is not None and texts is None:
        values = {"encoder.name": None, "data.node_features": "x"} | values
    if backbone is not None:
        values |= {"gnn.name": "own", "gnn.backbone": _checked(backbone)}

    run = changed(read_settings(Path(config)) if config else {}, values)
    run = with_output(run, Path(config).stem if config else "run", None)
    tables = given_tables(run.data, nodes, edges, graph, texts) if in_memory else None
    pipeline.train(run, Display.silent() if quiet else Display(), tables=tables)
    return Run(run.output, backbone)


def load(run: str | PathLike[str], backbone: type[Backbone] | None = None) -> Run:
    """A run folder, local or in a bucket. One that was trained with a `backbone` needs that class again."""
    return Run(place_of(run), backbone and _checked(backbone))


def _checked(backbone: type[Backbone]) -> type[Backbone]:
    if not isinstance(backbone, type) or not issubclass(backbone, LayeredBackbone | HopBackbone):
        raise UserError(f"backbone must be a subclass of LayeredBackbone or HopBackbone, not {backbone!r}.")
    if isabstract(backbone):
        raise UserError(f"{backbone.__name__} needs a method {min(backbone.__abstractmethods__)}.")
    return backbone
