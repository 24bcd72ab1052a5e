"""The `lmgnn` command. Heavy imports wait until the config is known to be good."""

import atexit
import gc

import typer

from lmgnn.cli.measuring import bench, doctor, generate, scaling
from lmgnn.cli.shared import Command
from lmgnn.cli.training import cache, compare, recipes, summary, train, tune
from lmgnn.cli.using import embed, explain, inspect, predict, serve

atexit.register(gc.freeze)  # or Python would search all of torch's objects for cycles before it exits
app = typer.Typer(
    help="Train a pretrained encoder together with a GNN.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (inspect, train, predict, embed, explain, serve, compare, tune, summary, recipes, cache):
    app.command(cls=Command)(command)
for measurement in (doctor, generate, scaling, bench):
    app.command(cls=Command, rich_help_panel="Speed and scale")(measurement)
