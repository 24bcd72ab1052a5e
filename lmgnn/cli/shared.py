"""What the commands share."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from lmgnn.errors import UserError

Recipe = Annotated[str, typer.Argument(help="A YAML file, or a packaged recipe such as demo.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Settings, such as gnn.name=gcn.")]


class Command(TyperCommand):
    """Refuses an option that is given twice and takes one value, of which click would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not option.multiple and not getattr(option, "is_flag", False):
                ctx.fail(f"{option.opts[0]} is given twice, and takes one value.")
        return super().parse_args(ctx, args)


@contextmanager
def plain_errors() -> Iterator[None]:
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt  # the one exception that Ray passes on as it is

    def signal_again(lost: "sys.UnraisableHookArgs") -> None:
        """Repeat a signal whose exception Python dropped, as it does in a destructor or a hook of fork."""
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.1, os.kill, (os.getpid(), received[0] if received else signal.SIGINT)).start()
        elif isinstance(lost.exc_value, SystemExit) and lost.exc_value.code == signal.SIGTERM:
            threading.Timer(
                0.1, os.kill, (os.getpid(), signal.SIGTERM)
            ).start()  # Ray's handler, as it starts
        else:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, signal_again
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that they too pass through the clean-up
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, stop)
    try:
        yield
    except UserError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(128 + (received[0] if received else signal.SIGINT)) from None
    except SystemExit as ended:
        if ended.code != signal.SIGTERM:  # which Ray's handler exits with
            raise
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(128 + signal.SIGTERM) from None
    finally:
        sys.unraisablehook = usual_hook
