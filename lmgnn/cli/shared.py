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

    def signal_behind(error: BaseException | None) -> int | None:
        """Return the signal that raised `error`, if one did. While Ray starts, its handler takes SIGTERM."""
        if isinstance(error, KeyboardInterrupt):
            return received[0] if received else signal.SIGINT
        return signal.SIGTERM if isinstance(error, SystemExit) and error.code == signal.SIGTERM else None

    def signal_again(lost: "sys.UnraisableHookArgs") -> None:
        """Repeat a signal whose exception Python dropped, as it does in a destructor or a hook of fork."""
        if number := signal_behind(lost.exc_value):
            threading.Timer(0.1, os.kill, (os.getpid(), number)).start()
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
    except (KeyboardInterrupt, SystemExit) as ended:
        cause = signal_behind(ended)
        if cause is None:
            raise
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(128 + cause) from None
    finally:
        sys.unraisablehook = usual_hook
