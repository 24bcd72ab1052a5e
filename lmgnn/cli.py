"""The `lmgnn` command. Heavy imports wait until the config is known to be good."""

import signal
import sys
from typing import Annotated

import typer

from lmgnn.errors import UserError
from lmgnn.recipes import load_config, packaged_recipes

app = typer.Typer(
    help="Train a pretrained encoder together with a GNN.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def train(
    config: Annotated[
        str, typer.Argument(help="A YAML file, or the name of a packaged recipe such as demo.")
    ],
    overrides: Annotated[list[str] | None, typer.Argument(help="Settings, such as gnn.name=gcn.")] = None,
) -> None:
    """Train on a graph and predict every node."""
    for stop in (signal.SIGTERM, signal.SIGHUP):  # so that they too pass through the clean-up
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    try:
        settings = load_config(config, overrides or [])
        from lmgnn import pipeline

        pipeline.train(settings)
    except UserError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(130) from None


@app.command()
def recipes() -> None:
    """List the packaged recipes."""
    for name, path in packaged_recipes().items():
        typer.echo(f"{name:24}{path.read_text().splitlines()[0].removeprefix('# ')}")
