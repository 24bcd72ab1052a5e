"""The commands that train."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lmgnn.artifacts.summary import summarize
from lmgnn.cli.shared import Overrides, Recipe, plain_errors
from lmgnn.config import Config
from lmgnn.config.recipes import load_config, packaged_recipes, read_settings, validate
from lmgnn.errors import UserError
from lmgnn.experiments.grid import variants
from lmgnn.experiments.space import check_space
from lmgnn.io.paths import AnyPath, in_units, local_cache, parse_path, wrap_io_errors, write_whole


def train(
    config: Recipe,
    overrides: Overrides = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Run this many seeds, from seed on.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate memory and storage.")] = False,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Run every stage briefly, to find faults.")
    ] = False,
) -> None:
    """Train on a graph and predict every node. The same command resumes an unfinished run."""
    with plain_errors():
        first = load_config(config, [*(overrides or []), *["rehearsal=true"] * rehearse])
        seeds = None if first.rehearsal else seeds
        if dry_run:
            from lmgnn.tools.estimates import estimate

            typer.echo(estimate(first).describe())
            return
        from lmgnn.artifacts.outputs import with_output
        from lmgnn.experiments.seeds import train_seeds
        from lmgnn.pipeline import driver

        first = with_output(first, Path(config).stem, seeds)
        if seeds is None:
            driver.train(first)
        else:
            typer.echo("\n" + summarize(train_seeds(first, seeds)))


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
        from lmgnn.report.console import ConsoleLog

        folder = _output([variant.config for variant in grid], f"{Path(config).stem}-compare")
        results = compare.compare(grid, seeds, folder, ConsoleLog())
        finished = {variant.label: runs for variant, runs in zip(grid, results, strict=True) if runs}
        if rows := comparison.rows_of(finished):
            with wrap_io_errors("write to", folder):
                write_whole(folder / "compare.md", comparison.table(rows).encode())
                write_whole(folder / "compare.png", comparison.plot(rows))
            typer.echo(f"\n{comparison.table(rows)}\nSaved in {folder}")
        if failed := [variant.label for variant in grid if variant.label not in finished]:
            raise UserError(f"Left out, since a run failed as shown above: {'; '.join(failed)}.")


def tune(config: Recipe, overrides: Overrides = None) -> None:
    """Search tune.space for the best validation score, and write that recipe. The same command resumes."""
    with plain_errors():
        check_space(settings := read_settings(config, overrides or []))
        from lmgnn.experiments import tune
        from lmgnn.report.console import ConsoleLog

        folder = _output([validate(settings)], f"{Path(config).stem}-tune")
        best = tune.tune(settings, folder, ConsoleLog())
        typer.echo(f"\nBest: {tune.describe(best)}\nTrain it with: lmgnn train {folder / 'best.yaml'}")


def summary(runs: Annotated[list[str], typer.Argument(help="Runs that differ in their seed.")]) -> None:
    """Give the mean and standard deviation of several runs' scores."""
    with plain_errors():
        typer.echo(summarize(list(map(parse_path, runs))))


def cache(
    action: Literal["list", "clear"],
    folder: Annotated[str | None, typer.Argument(help="Where it is, if not in ~/.cache/lmgnn.")] = None,
) -> None:
    """List or clear the graph stores, tokens, embeddings and hops that runs share. Downloads stay."""
    with plain_errors():
        from lmgnn.io.cache import Cache

        shared = Cache(parse_path(folder) if folder else local_cache())
        if action == "clear":
            typer.echo(f"Freed {in_units(shared.clear())} in {shared.folder}")
            return
        entries = list(shared.entries())
        for kind, entry, size in entries:
            typer.echo(f"{kind:12}{in_units(size):>10}  {entry.name}")
        typer.echo(f"{in_units(sum(size for _, _, size in entries))} in {shared.folder}")


def recipes() -> None:
    """List the packaged recipes."""
    for name, path in packaged_recipes().items():
        typer.echo(f"{name:22}{path.read_text().splitlines()[0].removeprefix('# ')}")


def _output(configs: list[Config], name: str) -> AnyPath:
    """The folder of several runs."""
    from lmgnn.artifacts.folder import is_finished
    from lmgnn.artifacts.outputs import resolve_output

    if any(each.rehearsal for each in configs):
        raise UserError("A rehearsal's scores mean nothing, so only lmgnn train takes rehearsal=true.")
    config = configs[0]
    folder = resolve_output(config.output if "output" in config.model_fields_set else Path("runs", name))
    if is_finished(folder):
        raise UserError(f"{folder} holds a single run. Choose another output.")
    return folder.absolute() if isinstance(folder, Path) else folder
