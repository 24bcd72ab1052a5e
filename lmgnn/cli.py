"""The `lmgnn` command. Heavy imports wait until the config is known to be good."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from lmgnn.errors import UserError
from lmgnn.recipes import load_config, packaged_recipes
from lmgnn.results.summary import summarize

app = typer.Typer(
    help="Train a pretrained encoder together with a GNN.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def train(
    config: Annotated[str, typer.Argument(help="A YAML file, or a packaged recipe such as demo.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="Settings, such as gnn.name=gcn.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Run this many seeds, from seed on.")] = None,
) -> None:
    """Train on a graph and predict every node."""
    with plain_errors():
        first = load_config(config, overrides or [])
        from lmgnn import pipeline

        if seeds is None:
            pipeline.train(first)
        else:
            typer.echo("\n" + summarize(pipeline.train_seeds(first, seeds)))


@app.command()
def summary(runs: Annotated[list[Path], typer.Argument(help="Runs that differ in their seed.")]) -> None:
    """Give the mean and standard deviation of several runs' scores."""
    with plain_errors():
        typer.echo(summarize(runs))


@app.command()
def recipes() -> None:
    """List the packaged recipes."""
    for name, path in packaged_recipes().items():
        typer.echo(f"{name:22}{path.read_text().splitlines()[0].removeprefix('# ')}")


@app.command()
def bench(
    name: Literal["encoder-memory", "revgat-memory"],
    as_json: Annotated[
        bool, typer.Option("--json", help="End with the results as one line of JSON.")
    ] = False,
) -> None:
    """Run a benchmark."""
    with plain_errors():
        from lmgnn.bench.memory import BENCHMARKS

        rows = []
        for row in BENCHMARKS[name]():
            typer.echo(", ".join(f"{key}: {value:,}" for key, value in row.items()))
            rows.append(row)
    if as_json:
        typer.echo(json.dumps({"name": name, "rows": rows}))


@contextmanager
def plain_errors() -> Iterator[None]:
    for stop in (signal.SIGTERM, signal.SIGHUP):  # so that they too pass through the clean-up
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    except UserError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(130) from None
