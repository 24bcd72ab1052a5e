"""The `lmgnn` command. Heavy imports wait until the config is known to be good."""

import json
import math
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

from lmgnn.config import Config
from lmgnn.errors import UserError
from lmgnn.experiments.grid import variants
from lmgnn.experiments.space import check_space
from lmgnn.recipes import load_config, packaged_recipes, read_settings, validate
from lmgnn.results.summary import summarize
from lmgnn.storage.places import Place, explained, in_units, local_cache, to_place, write_whole

Number = TypeVar("Number", int, float)

app = typer.Typer(
    help="Train a pretrained encoder together with a GNN.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


Recipe = Annotated[str, typer.Argument(help="A YAML file, or a packaged recipe such as demo.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Settings, such as gnn.name=gcn.")]
Benchmark = Literal[
    "sample",
    "propagate",
    "attention",
    "epoch",
    "embed",
    "finetune",
    "pipeline",
    "glem",
    "encoder-memory",
    "revgat-memory",
]


@app.command()
def train(
    config: Recipe,
    overrides: Overrides = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Run this many seeds, from seed on.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate memory and storage.")] = False,
) -> None:
    """Train on a graph and predict every node. The same command resumes an unfinished run."""
    with plain_errors():
        first = load_config(config, overrides or [])
        if dry_run:
            from lmgnn.estimates import estimate

            typer.echo(estimate(first).describe())
            return
        from lmgnn import pipeline
        from lmgnn.experiments.seeds import train_seeds
        from lmgnn.results.outputs import with_output

        first = with_output(first, Path(config).stem, seeds)
        if seeds is None:
            pipeline.train(first)
        else:
            typer.echo("\n" + summarize(train_seeds(first, seeds)))


@app.command()
def compare(
    config: Recipe,
    settings: Annotated[
        list[str] | None, typer.Argument(help="Settings. One with several values varies: method=frozen,ld.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Run each variant with this many seeds.")] = 3,
) -> None:
    """Train every combination of some settings, on paired seeds. The same command resumes."""
    with plain_errors():
        grid = variants(config, settings or [], seeds)
        from lmgnn.experiments import compare, comparison
        from lmgnn.results.display import Display

        folder = _output(grid[0].config, f"{Path(config).stem}-compare")
        results = compare.compare(grid, seeds, folder, Display())
        finished = {variant.label: runs for variant, runs in zip(grid, results, strict=True) if runs}
        if rows := comparison.rows_of(finished):
            with explained("write to", folder):
                write_whole(folder / "compare.md", comparison.table(rows).encode())
                write_whole(folder / "compare.png", comparison.plot(rows))
            typer.echo(f"\n{comparison.table(rows)}\nSaved in {folder}")
        if failed := [variant.label for variant in grid if variant.label not in finished]:
            raise UserError(f"Left out, since a run failed as shown above: {'; '.join(failed)}.")


@app.command()
def tune(config: Recipe, overrides: Overrides = None) -> None:
    """Search tune.space for the best validation score, and write that recipe. The same command resumes."""
    with plain_errors():
        check_space(settings := read_settings(config, overrides or []))
        from lmgnn.experiments import tune
        from lmgnn.results.display import Display

        folder = _output(validate(settings), f"{Path(config).stem}-tune")
        best = tune.tune(settings, folder, Display())
        typer.echo(f"\nBest: {tune.describe(best)}\nTrain it with: lmgnn train {folder / 'best.yaml'}")


@app.command()
def summary(runs: Annotated[list[str], typer.Argument(help="Runs that differ in their seed.")]) -> None:
    """Give the mean and standard deviation of several runs' scores."""
    with plain_errors():
        typer.echo(summarize(list(map(_place, runs))))


@app.command()
def cache(
    action: Literal["list", "clear"],
    folder: Annotated[str | None, typer.Argument(help="Where it is, if not in ~/.cache/lmgnn.")] = None,
) -> None:
    """List or clear the parsed data, tokens, embeddings and hops that runs share. Downloads stay."""
    with plain_errors():
        from lmgnn.storage.cache import Cache

        shared = Cache(_place(folder) if folder else local_cache())
        if action == "clear":
            typer.echo(f"Freed {in_units(shared.clear())} in {shared.folder}")
            return
        entries = list(shared.entries())
        for kind, entry, size in entries:
            typer.echo(f"{kind:12}{in_units(size):>10}  {entry.name}")
        typer.echo(f"{in_units(sum(size for _, _, size in entries))} in {shared.folder}")


@app.command()
def generate(
    folder: Annotated[str, typer.Argument(help="Gets nodes.parquet and edges.parquet.")],
    settings: Annotated[
        list[str] | None, typer.Argument(help="Keys of data.synthetic, such as nodes=5000.")
    ] = None,
) -> None:
    """Write a synthetic graph with power-law degrees and learnable labels."""
    with plain_errors():
        config = load_config(
            "demo", ["data.name=synthetic", *(f"data.synthetic.{each}" for each in settings or [])]
        )
        from lmgnn.data.synthetic import write_synthetic

        typer.echo("Wrote {} and {}".format(*write_synthetic(config.data.synthetic, _place(folder))))


@app.command()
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
        from lmgnn.bench.scaling import experiments, measure
        from lmgnn.bench.scaling_report import plot, table
        from lmgnn.results.outputs import lasting

        folder = lasting(_place(output))
        series = {
            name: [measure(config, overrides or [], point, folder) for point in points]
            for name, points in experiments(_numbers(int, workers), _numbers(float, scales)).items()
        }
        with explained("write to", folder):
            write_whole(folder / "scaling.md", table(series).encode())
            write_whole(folder / "scaling.png", plot(series))
        typer.echo(f"\n{table(series)}\nSaved in {folder}")


@app.command()
def recipes() -> None:
    """List the packaged recipes."""
    for name, path in packaged_recipes().items():
        typer.echo(f"{name:22}{path.read_text().splitlines()[0].removeprefix('# ')}")


@app.command()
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
        from lmgnn.bench import memory, speed
        from lmgnn.results.display import Display

        if name in memory.BENCHMARKS:
            if overrides or recipe or python or scale != 1:
                raise UserError(f"{name} takes no settings, and no option but --json.")
            results = memory.benchmark(name, Display())
        else:
            request = speed.Request(name, recipe or [], overrides or [], python or [], scale)
            results = speed.benchmark(request, Display())
    if as_json:
        typer.echo(json.dumps(results))


def _output(config: Config, name: str) -> Place:
    """The folder of several runs."""
    from lmgnn.results.folder import is_finished
    from lmgnn.results.outputs import lasting

    folder = lasting(config.output if "output" in config.model_fields_set else Path("runs", name))
    if is_finished(folder):
        raise UserError(f"{folder} holds a single run. Choose another output.")
    return folder.absolute() if isinstance(folder, Path) else folder


def _place(name: str) -> Place:
    try:
        return to_place(name)
    except ValueError as error:
        raise UserError(f"{error}.") from None


def _numbers(kind: type[Number], text: str) -> list[Number]:
    with suppress(ValueError):
        numbers = {kind(part) for part in text.split(",")}
        if all(0 < number < math.inf for number in numbers):
            return list(numbers)
    raise UserError(f"{text!r} is not a list of positive {'whole ' * (kind is int)}numbers, such as 1,2,4.")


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
