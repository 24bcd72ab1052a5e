"""What `import lmgnn` offers. docs/python.md describes it."""

from collections.abc import Sequence
from inspect import isabstract
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from lmgnn.artifacts.outputs import with_output
from lmgnn.config import GNNConfig
from lmgnn.config.recipes import Settings, check_all_read, flatten, overridden, read_settings, validate
from lmgnn.data.inputs import Frame, given_tables, is_file
from lmgnn.data.pyg import is_many
from lmgnn.errors import UserError
from lmgnn.graph.block import Block
from lmgnn.io.paths import parse_path
from lmgnn.nn.backbones.base import Backbone, HopBackbone, LayeredBackbone, Shape
from lmgnn.pipeline import driver
from lmgnn.report.console import ConsoleLog
from lmgnn.serving.run import Run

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
    graphs: Frame | None = None,
    graph: Any = None,
    texts: Sequence[str] | None = None,
    backbone: type[Backbone] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train as `lmgnn train` does, and return the run.

    `config` is a YAML file or a recipe's name, and `settings` go over it: `gnn={"name": "gcn"}`. The data is
    the config's, or tables of `nodes`, `edges` and `graphs`, or a PyG `graph` with its `texts`.
    """
    values = {key: fspath(each) if isinstance(each, PathLike) else each for key, each in flatten(settings)}
    given = {"data.nodes": nodes, "data.edges": edges, "data.graphs": graphs, "graph": graph, "texts": texts}
    given = {key: each for key, each in given.items() if each is not None}
    in_memory = not all(is_file(each) and "." in key for key, each in given.items())
    if given:
        values |= dict.fromkeys(["data.nodes", "data.edges", "data.graphs"]) | {
            "data.name": "python" if in_memory else None
        }
    if in_memory:
        values = _implied(nodes, graphs, graph, texts, values) | values
    else:
        values |= given
    if backbone is not None:
        values |= {"gnn.name": "own", "gnn.backbone": _checked(backbone)}

    run = validate(check_all_read(overridden(read_settings(Path(config)) if config else {}, values)))
    run = with_output(run, Path(config).stem if config else "run", None)
    tables = given_tables(run.data, nodes, edges, graphs, graph, texts) if in_memory else None
    driver.train(run, ConsoleLog.silent() if quiet else ConsoleLog(), tables=tables)
    return Run(run.output, backbone)


def load(run: str | PathLike[str], backbone: type[Backbone] | None = None) -> Run:
    """A run folder, local or in a bucket. One that was trained with a `backbone` needs that class again."""
    return Run(parse_path(run), backbone and _checked(backbone))


def _implied(
    nodes: Frame | None, graphs: Frame | None, graph: Any, texts: Sequence[str] | None, given: Settings
) -> Settings:
    """The settings that follow from the form of the data."""
    if graphs is not None:
        return {"task": "graph"} | ({"data.smiles": "smiles"} if nodes is None else {})
    if graph is None and nodes is None:  # edges alone
        task: Settings = {} if given.get("data.targets") else {"task": "link"}
        return task if given.get("data.sequences") else task | {"encoder.name": None}
    if graph is None:
        return {}
    first = graph[0] if is_many(graph) else graph
    implied: Settings = {"task": "graph"} if is_many(graph) else {}
    if (
        (y := getattr(first, "y", None)) is not None
        and hasattr(y, "shape")
        and y.numel() > (1 if implied else len(y))
    ):
        implied["data.label"] = "label*"
    if texts is None:
        implied |= {
            "encoder.name": None,
            "data.node_features": "x" if getattr(first, "x", None) is not None else None,
        }
    return implied


def _checked(backbone: type[Backbone]) -> type[Backbone]:
    if not isinstance(backbone, type) or not issubclass(backbone, LayeredBackbone | HopBackbone):
        raise UserError(f"backbone must be a subclass of LayeredBackbone or HopBackbone, not {backbone!r}.")
    if isabstract(backbone):
        raise UserError(f"{backbone.__name__} needs a method {min(backbone.__abstractmethods__)}.")
    return backbone
