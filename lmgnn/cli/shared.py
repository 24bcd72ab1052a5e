"""What the commands share."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from lmgnn.errors import UserError

Recipe = Annotated[str, typer.Argument(help="A YAML file, or a packaged recipe such as demo.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Settings, such as gnn.name=gcn.")]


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
