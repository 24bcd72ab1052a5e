"""The choice of a command's output folders, such that the same command finds its runs again."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.artifacts.folder import CHECKPOINT, is_finished
from lmgnn.artifacts.summary import read_run
from lmgnn.config import Config
from lmgnn.config.identity import differences, identity_settings
from lmgnn.config.recipes import Settings, changed
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, to_path

UPLOAD = "working_dir_files"  # Ray runs a job in a copy under this name, and deletes it afterwards


def resolve_output(output: AnyPath) -> AnyPath:
    """Return `output`, relative to the home folder in a Ray job, whose working directory is temporary."""
    return Path.home() / output if isinstance(output, Path) and UPLOAD in Path.cwd().parts else output


def with_output(config: Config, name: str, seeds: int | None) -> Config:
    """Return `config` with its output and cache paths resolved.

    The default output is the first of `runs/NAME`, `runs/NAME-2`, ... that is free or holds this same run
    unfinished. `seeds` is the number of seeds, or None for a single run.
    """
    config = config.model_copy(update={"cache": resolve_output(config.cache)}) if config.cache else config
    if config.rehearsal:
        return _rehearsal(
            config, config.output if "output" in config.model_fields_set else Path("runs", name)
        )
    if "output" in config.model_fields_set:
        return _into(config, config.output)
    candidates = (_into(config, Path("runs", name if n == 1 else f"{name}-{n}")) for n in count(1))
    return next(each for each in candidates if not each.output.exists() or _is_unfinished(each, seeds))


def seed_runs(config: Config, seeds: int) -> list[Config]:
    """Return a config for each of `seeds` seeds from `config.seed` on, with its output in `seed-N`."""
    updates = (
        {"seed": s, "output": config.output / f"seed-{s}"} for s in range(config.seed, config.seed + seeds)
    )
    return [config.model_copy(update=update) for update in updates]


def was_started(config: Config) -> bool:
    """Return whether `config.output` holds a run with these settings, finished or not."""
    earlier = stored_settings(config.output)
    return bool(earlier) and not differences(
        earlier, identity_settings(as_begun(config, earlier).model_dump(mode="json"))
    )


def as_begun(config: Config, earlier: Settings) -> Config:
    """Return `config` in the format of an `earlier` run, so that the run resumes with its own defaults."""
    if earlier.get("format", config.format) >= config.format:
        return config
    given = config.model_dump(exclude_unset=True)
    return changed(given, {"format": earlier["format"], "gnn.backbone": config.gnn.backbone})


def stored_settings(output: AnyPath) -> Settings:
    """Return the identity settings of the run in `output`, finished or not, or {} if there is no run."""
    with suppress(UserError):
        return read_run(output)[0] if is_finished(output) else Checkpoint(output / CHECKPOINT).identity()
    return {}


def _is_unfinished(config: Config, seeds: int | None) -> bool:
    runs = [config] if seeds is None else seed_runs(config, seeds)
    return was_started(runs[0]) and not is_finished(runs[-1].output)


def _rehearsal(config: Config, output: AnyPath) -> Config:
    """Give a rehearsal the folder OUTPUT-rehearsal, where it may replace an earlier one but no real run."""
    if not output.name.endswith("-rehearsal"):
        output = to_path(f"{output}-rehearsal")
    config = _into(config, output)
    replaces = bool(stored_settings(config.output).get("rehearsal"))
    return config.model_copy(update={"overwrite": replaces, "trackers": ()})


def _into(config: Config, output: AnyPath) -> Config:
    return config.model_copy(update={"output": resolve_output(output)})
