"""The public Python API: `train`, `load` and the classes for custom backbones. See docs/python.md."""

from collections.abc import Sequence
from inspect import isabstract
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from lmgnn.artifacts.outputs import with_output
from lmgnn.config import GNNConfig
from lmgnn.config.recipes import Settings, check_all_read, flatten, overridden, read_settings, validate
from lmgnn.config.run import task_of_edges
from lmgnn.data.inputs import Frame, is_file, read_inputs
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
    """Train a model as `lmgnn train` does, or resume the unfinished run in the output folder.

    The data comes from the config, from the tables `nodes`, `edges` and `graphs`, or from a PyG `graph`. A
    table is a path or a list of paths, a pandas or Polars frame, an Arrow table, a dict of columns or a list
    of dicts. Data that is passed here replaces all of the config's tables.

    Args:
        config: A YAML file or the name of a recipe. Without it, the default settings apply.
        nodes: The node table: by default the columns `id`, `text` and `label`. `data={...}` names others.
        edges: The edge table: by default the columns `src` and `dst`. An in-memory table without `nodes`
            implies link prediction, unless `data.targets` is set.
        graphs: A table with a row for each graph, for `task=graph`. Without `nodes`, it holds molecules as
            SMILES.
        graph: A PyG `Data`, in place of the tables. A list or dataset of `Data` is a task on whole graphs.
        texts: One text for each node of `graph`. Without texts, there is no encoder and the GNN reads
            `graph.x`.
        backbone: A subclass of `LayeredBackbone` or `HopBackbone`, to use in place of a built-in GNN.
        quiet: Whether to hide the progress log.
        **settings: Any setting of docs/configuration.md, which overrides the config. Pass a section as a
            dict: `gnn={"name": "gcn"}`. `output` is the run folder, by default under `runs/`, and `workers=0`
            trains in this process, without Ray.

    Returns:
        The finished run, loaded from its folder.

    Raises:
        UserError: If a setting or the data is invalid, or the output folder is taken.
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
    tables = read_inputs(run.data, nodes, edges, graphs, graph, texts) if in_memory else None
    driver.train(run, ConsoleLog.silent() if quiet else ConsoleLog(), tables=tables)
    return Run(run.output, backbone)


def load(run: str | PathLike[str], backbone: type[Backbone] | None = None) -> Run:
    """Load a finished run for prediction. No code from its folder is executed.

    Args:
        run: The run folder or just its `model` folder, as a local path or a bucket URL.
        backbone: The custom backbone class that the run was trained with, if any. A run folder stores no
            code, so the class must be passed again.

    Returns:
        The run, with its model and any encoder loaded.

    Raises:
        UserError: If the folder holds no finished run, a file is damaged, or `backbone` does not match.
    """
    return Run(parse_path(run), backbone and _checked(backbone))


def _implied(
    nodes: Frame | None, graphs: Frame | None, graph: Any, texts: Sequence[str] | None, given: Settings
) -> Settings:
    """Return the settings that the form of the data implies, such as `task=graph` for a list of `Data`."""
    if graphs is not None:
        return {"task": "graph"} | ({"data.smiles": "smiles"} if nodes is None else {})
    if graph is None and nodes is None:  # edges alone
        task: Settings = {"task": task_of_edges(given.get("data.targets"), given.get("data.label"))}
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
