"""The commands that measure speed and scale."""

import json
import math
from contextlib import suppress
from typing import Annotated, Literal, TypeVar

import typer

from lmgnn.cli.shared import Overrides, plain_errors
from lmgnn.config.recipes import load_config
from lmgnn.errors import UserError
from lmgnn.io.paths import at_home, parse_path, wrap_io_errors, write_whole

Number = TypeVar("Number", int, float)
Benchmark = Literal[
    "sample",
    "propagate",
    "attention",
    "epoch",
    "embed",
    "finetune",
    "pipeline",
    "glem",
    "predict",
    "encoder-memory",
    "revgat-memory",
]


def generate(
    folder: Annotated[str, typer.Argument(help="Gets nodes.parquet and edges.parquet.")],
    settings: Annotated[
        list[str] | None, typer.Argument(help="Keys of data.synthetic, such as nodes=5000.")
    ] = None,
    like: Annotated[
        Literal["ogbn-arxiv", "ogbn-products", "ogbn-proteins"] | None,
        typer.Option(help="Instead, write files with this dataset's layout and size, for data.root."),
    ] = None,
    scale: Annotated[float, typer.Option(min=0, max=10, help="With --like: multiplies the size.")] = 1.0,
) -> None:
    """Write a synthetic graph with power-law degrees and learnable labels."""
    with plain_errors():
        if (like and (settings or "://" in folder)) or (scale != 1 and not like):
            raise UserError("--like takes a local folder, --scale and no settings; --scale needs --like.")
        if like:
            from lmgnn.tools.ogb_lookalikes import write_lookalike

            write_lookalike(like, at_home(folder), scale)
            typer.echo(f"Wrote made-up files like those of {like} in {folder}")
            return
        config = load_config(
            "demo", ["data.name=synthetic", *(f"data.synthetic.{each}" for each in settings or [])]
        )
        from lmgnn.datasets.synthetic import write_synthetic

        typer.echo("Wrote {} and {}".format(*write_synthetic(config.data.synthetic, parse_path(folder))))


def scaling(
    config: Annotated[
        str, typer.Argument(help="A recipe with a synthetic graph, such as synthetic-products.")
    ],
    overrides: Overrides = None,
    workers: Annotated[str, typer.Option(help="Numbers of workers.")] = "1,2",
    scales: Annotated[str, typer.Option(help="Sizes, as multiples of the recipe's graph.")] = "0.1",
    output: Annotated[str, typer.Option(help="Gets scaling.md and scaling.png.")] = "runs/scaling",
) -> None:
    """Time whole runs over numbers of workers and sizes of the graph. The same command resumes."""
    with plain_errors():
        from lmgnn.artifacts.outputs import resolve_output
        from lmgnn.benchmarks.scaling import experiments, measure
        from lmgnn.benchmarks.scaling_report import plot, table

        folder = resolve_output(parse_path(output))
        series = {
            name: [measure(config, overrides or [], point, folder) for point in points]
            for name, points in experiments(_numbers(int, workers), _numbers(float, scales)).items()
        }
        with wrap_io_errors("write to", folder):
            write_whole(folder / "scaling.md", table(series).encode())
            write_whole(folder / "scaling.png", plot(series))
        typer.echo(f"\n{table(series)}\nSaved in {folder}")


def bench(
    name: Benchmark,
    overrides: Annotated[list[str] | None, typer.Argument(help="Settings for the recipes.")] = None,
    recipe: Annotated[
        list[str] | None, typer.Option(help="Take texts from this recipe or YAML file.")
    ] = None,
    python: Annotated[list[str] | None, typer.Option(help="An interpreter that has peers.")] = None,
    scale: Annotated[float, typer.Option(min=0, max=100, help="Multiplies the size of the work.")] = 1.0,
    as_json: Annotated[
        bool, typer.Option("--json", help="End with the results as one line of JSON.")
    ] = False,
) -> None:
    """Time a stage beside other libraries, or measure memory."""
    with plain_errors():
        from lmgnn.benchmarks import memory, new_nodes, speed
        from lmgnn.report.console import ConsoleLog

        if name in memory.BENCHMARKS:
            if overrides or recipe or python or scale != 1:
                raise UserError(f"{name} takes no settings, and no option but --json.")
            results = memory.benchmark(name, ConsoleLog())
        elif name == "predict":
            if not recipe or recipe[1:] or python or scale != 1:
                raise UserError("predict takes one --recipe, settings and --json.")
            results = new_nodes.benchmark(load_config(recipe[0], overrides or []), ConsoleLog())
        else:
            request = speed.Request(name, recipe or [], overrides or [], python or [], scale)
            results = speed.benchmark(request, ConsoleLog())
    if as_json:
        typer.echo(json.dumps(results))


def doctor(
    settings: Annotated[
        list[str] | None,
        typer.Argument(help="The workers and the storage: workers=4 output=s3://bucket/runs."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only the results, as JSON.")] = False,
) -> None:
    """Check a machine or a cluster, and measure its speed. It needs no network and no model files."""
    with plain_errors():
        from lmgnn.report.console import ConsoleLog
        from lmgnn.tools.doctor.report import describe, diagnose

        found = diagnose(settings or [], ConsoleLog.silent() if as_json else ConsoleLog())
    typer.echo(json.dumps(found) if as_json else "\n".join(describe(found)))
    raise typer.Exit(0 if found["passed"] else 1)


def _numbers(kind: type[Number], text: str) -> list[Number]:
    with suppress(ValueError):
        numbers = {kind(part) for part in text.split(",")}
        if all(0 < number < math.inf for number in numbers):
            return list(numbers)
    raise UserError(f"{text!r} is not a list of positive {'whole ' * (kind is int)}numbers, such as 1,2,4.")
