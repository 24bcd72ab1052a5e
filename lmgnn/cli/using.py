"""The commands for a user's own files: before training, and after it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lmgnn.cli.shared import plain_errors
from lmgnn.errors import UserError
from lmgnn.recipes import read_settings, with_overrides
from lmgnn.storage.places import Place, explained, place_of, write_whole

if TYPE_CHECKING:
    import pyarrow as pa

    from lmgnn.prediction.run import Run

RunFolder = Annotated[str, typer.Argument(help="The folder of a finished run.")]
Out = Annotated[str, typer.Option(help="The file to write: .csv, .tsv, .parquet or .jsonl.")]
Edges = Annotated[str | None, typer.Option(help="Their edges, to each other or to the training graph.")]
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
    nodes: Annotated[str | None, typer.Option(help="The table of nodes.")] = None,
    edges: Annotated[str | None, typer.Option(help="The table of edges.")] = None,
    out: Annotated[str | None, typer.Option(help="The starter config. With --nodes, lmgnn.yaml.")] = None,
) -> None:
    """Check and describe a graph, and write a config to start from."""
    with plain_errors():
        if nodes and edges:
            settings = with_overrides({}, [f"data.nodes={nodes}", f"data.edges={edges}", *(arguments or [])])
        elif arguments and not (nodes or edges):
            settings = read_settings(arguments[0], arguments[1:])
        else:
            raise UserError("Give both --nodes and --edges, or a config.")
        from lmgnn.inspection import Inspection

        found = Inspection(settings)
        typer.echo(found.describe())
        if out or nodes:
            with explained("write", starter := Path(out or "lmgnn.yaml")):
                if starter.exists():
                    typer.echo(
                        f"\n{starter} exists, and is left as it is. --out names another starter config."
                    )
                    return
                write_whole(starter, found.starter(starter.parent).encode())
            typer.echo(f"\nTrain it with: lmgnn train {starter}")


def predict(
    run: RunFolder,
    nodes: Annotated[str, typer.Option(help="The nodes to score.")],
    out: Out,
    edges: Edges = None,
    sequences: Sequences = None,
    known_ids: KnownIds = "same",
    workers: Workers = None,
    cpus_per_worker: Cpus = None,
) -> None:
    """Score new nodes, or a whole new graph, with a finished run."""
    _write(
        run,
        out,
        [nodes, edges],
        lambda loaded: loaded.predict(
            nodes,
            edges,
            sequences=sequences,
            known_ids=known_ids,
            workers=workers,
            cpus_per_worker=cpus_per_worker,
        ),
    )


def embed(
    run: RunFolder,
    out: Out,
    after_gnn: Annotated[bool, typer.Option("--after-gnn", help="The GNN's last hidden layer.")] = False,
    nodes: Annotated[str | None, typer.Option(help="By default, the training graph's.")] = None,
    edges: Edges = None,
    sequences: Sequences = None,
    known_ids: KnownIds = "same",
    workers: Workers = None,
    cpus_per_worker: Cpus = None,
) -> None:
    """Export embeddings by id: the encoder's, or those after the GNN."""
    _write(
        run,
        out,
        [nodes, edges],
        lambda loaded: loaded.embed(
            nodes,
            edges,
            after_gnn=after_gnn,
            sequences=sequences,
            known_ids=known_ids,
            workers=workers,
            cpus_per_worker=cpus_per_worker,
        ),
    )


def serve(
    run: RunFolder,
    host: Annotated[str, typer.Option(help="Anyone who can reach this address can ask.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    replicas: Annotated[int, typer.Option(min=1, help="Copies of the model, which share the CPUs.")] = 1,
) -> None:
    """Answer POST /predict over HTTP, with Ray Serve, until Ctrl-C."""
    with plain_errors():
        from lmgnn.prediction.service import serve

        serve(place_of(run), host, port, replicas, typer.echo)


def _write(run: str, out: str, inputs: list[str | None], compute: Callable[["Run"], "pa.Table"]) -> None:
    with plain_errors():
        from lmgnn.prediction.run import Run
        from lmgnn.results.display import Display
        from lmgnn.results.folder import RUN_FILES
        from lmgnn.results.outputs import lasting
        from lmgnn.results.tables import check_format, write_table

        folder, target = (lasting(place_of(each)) for each in (run, out))
        check_format(target)
        for kept in [*map(place_of, filter(None, inputs)), *(folder / name for name in RUN_FILES)]:
            if f"{_full(target)}/".startswith(f"{_full(kept)}/"):
                raise UserError(f"--out would change {kept}. Choose another file.")
        loaded = Run(folder, display=(display := Display()))
        table = compute(loaded)
        display.say(*write_table(table, target, loaded.model.config.data.label_separator or ";"))
        display.say(f"Wrote {len(table):,} rows to {target}")


def _full(place: Place) -> Place:
    return place.resolve() if isinstance(place, Path) else place
