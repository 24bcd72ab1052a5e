"""The commands for a user's own files: before training, and after it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

from lmgnn.cli.shared import plain_errors
from lmgnn.config.recipes import read_settings, with_overrides
from lmgnn.errors import UserError
from lmgnn.io.paths import parse_path, wrap_io_errors, write_whole

RunFolder = Annotated[str, typer.Argument(help="The folder of a finished run.")]
Out = Annotated[str, typer.Option(help="The file to write: .csv, .tsv, .parquet or .jsonl.")]
Nodes = Annotated[
    list[str] | None, typer.Option(help="A table of nodes. Repeat the option for several parts.")
]
Graphs = Annotated[list[str] | None, typer.Option(help="A table of whole graphs, or of SMILES.")]
Edges = Annotated[list[str] | None, typer.Option(help="Their edges, to each other or to the training graph.")]
Sequences = Annotated[str | None, typer.Option(help="A FASTA file, in place of the text column.")]
KnownIds = Annotated[
    Literal["same", "update", "separate"],
    typer.Option(help="An id of the training graph is that node, that node edited, or another node."),
]
Workers = Annotated[int | None, typer.Option(min=0, help="Ray workers. By default, only for many new texts.")]
Cpus = Annotated[int | None, typer.Option(min=1, help="CPUs of each Ray worker.")]


def inspect(
    arguments: Annotated[
        list[str] | None, typer.Argument(help="A config, unless --nodes is given, then settings.")
    ] = None,
    nodes: Nodes = None,
    edges: Annotated[list[str] | None, typer.Option(help="A table of edges.")] = None,
    graphs: Graphs = None,
    out: Annotated[str | None, typer.Option(help="The starter config. With --nodes, lmgnn.yaml.")] = None,
) -> None:
    """Check and describe a graph, and write a config to start from."""
    with plain_errors():
        files = {"nodes": nodes, "edges": edges, "graphs": graphs}
        if given := {key: paths if paths[1:] else paths[0] for key, paths in files.items() if paths}:
            settings = with_overrides({"data": given}, arguments or [])
        elif arguments:
            settings = read_settings(arguments[0], arguments[1:])
        else:
            raise UserError("Give --nodes and --edges, or a config.")
        from lmgnn.tools.inspection import Inspection

        found = Inspection(settings)
        typer.echo(found.describe())
        if out or given:
            with wrap_io_errors("write", starter := Path(out or "lmgnn.yaml")):
                if starter.exists():
                    typer.echo(
                        f"\n{starter} exists, and is left as it is. --out names another starter config."
                    )
                    return
                write_whole(starter, found.starter(starter.parent).encode())
            typer.echo(f"\nTrain it with: lmgnn train {starter}")


def predict(
    run: RunFolder,
    out: Out,
    nodes: Nodes = None,
    edges: Edges = None,
    graphs: Graphs = None,
    pairs: Annotated[
        list[str] | None, typer.Option(help="For links: pairs to score, which pass no messages.")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(min=1, help="For links: suggest so many for each node.")
    ] = None,
    sequences: Sequences = None,
    known_ids: KnownIds = "same",
    workers: Workers = None,
    cpus_per_worker: Cpus = None,
) -> None:
    """Score new nodes, edges, links or graphs with a finished run."""
    files = {"nodes": nodes, "edges": edges, "graphs": graphs, "pairs": pairs, "sequences": sequences}
    _write(
        "predict",
        run,
        out,
        files,
        top_k=top_k,
        known_ids=known_ids,
        workers=workers,
        cpus_per_worker=cpus_per_worker,
    )


def embed(
    run: RunFolder,
    out: Out,
    after_gnn: Annotated[bool, typer.Option("--after-gnn", help="The GNN's last hidden layer.")] = False,
    nodes: Nodes = None,
    edges: Edges = None,
    graphs: Graphs = None,
    sequences: Sequences = None,
    known_ids: KnownIds = "same",
    workers: Workers = None,
    cpus_per_worker: Cpus = None,
) -> None:
    """Export embeddings by id, by default of the training data: the encoder's, or those after the GNN."""
    files = {"nodes": nodes, "edges": edges, "graphs": graphs, "sequences": sequences}
    _write(
        "embed",
        run,
        out,
        files,
        after_gnn=after_gnn,
        known_ids=known_ids,
        workers=workers,
        cpus_per_worker=cpus_per_worker,
    )


def explain(
    run: RunFolder,
    ids: Annotated[
        list[str] | None, typer.Argument(help="A graph, a node, or the two nodes of a pair.")
    ] = None,
    out: Annotated[str, typer.Option(help="The PNG file to write.")] = "explanation.png",
    top: Annotated[
        int | None, typer.Option(min=1, help="Edges to mark. By default CIGA's own, or 6.")
    ] = None,
    score: Annotated[
        int | None, typer.Option(min=1, help="Instead, score so many against the true motifs.")
    ] = None,
    nodes: Nodes = None,
    edges: Edges = None,
    graphs: Graphs = None,
) -> None:
    """Draw the subgraph behind a prediction."""
    with plain_errors():
        if bool(ids) == bool(score):
            raise UserError("Give either an id or --score.")
        if not out.lower().endswith(".png"):
            raise UserError(f"The name of {out} must end in .png.")
        from lmgnn.report.console import ConsoleLog
        from lmgnn.serving.run import Run
        from lmgnn.tools.explanation import explaining

        loaded, display = Run(parse_path(run)), ConsoleLog()
        if score:
            display.say(*explaining.score_explanations(loaded, score, display))
        else:
            display.say(*explaining.explain(loaded, ids or [], [nodes, edges, graphs], top, parse_path(out)))


def serve(
    run: RunFolder,
    host: Annotated[str, typer.Option(help="Anyone who can reach this address can ask.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    replicas: Annotated[int, typer.Option(min=1, help="Copies of the model, which share the CPUs.")] = 1,
) -> None:
    """Answer POST /predict over HTTP, with Ray Serve, until Ctrl-C."""
    with plain_errors():
        from lmgnn.serving.service import serve

        serve(parse_path(run), host, port, replicas, typer.echo)


def _write(
    method: str, run: str, out: str, files: Mapping[str, str | list[str] | None], **options: object
) -> None:
    with plain_errors():
        from lmgnn.artifacts.outputs import resolve_output
        from lmgnn.artifacts.tables import check_format, write_table
        from lmgnn.report.console import ConsoleLog
        from lmgnn.serving.outputs import check_target
        from lmgnn.serving.run import Run

        folder, target = (resolve_output(parse_path(each)) for each in (run, out))
        check_format(target)
        loaded = Run(folder, display=(display := ConsoleLog()))
        inputs = [[each] if isinstance(each, str) else each or [] for each in files.values()]
        check_target(
            target, folder, [parse_path(path) for paths in inputs for path in paths], loaded.model.config.data
        )
        table = getattr(loaded, method)(**files, **options)
        display.say(*write_table(table, target, loaded.model.config.data.label_separator or ";"))
        display.say(f"Wrote {len(table):,} rows to {target}")
