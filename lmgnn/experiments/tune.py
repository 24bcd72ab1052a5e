"""`lmgnn tune`: a search over settings, by validation score only. The same command resumes."""

import json
from dataclasses import dataclass
from statistics import mean
from typing import Any

import yaml

from lmgnn.artifacts.outputs import resolve_output, seed_runs
from lmgnn.config import Config, direction
from lmgnn.config.identity import result_settings
from lmgnn.config.recipes import Settings, changed, ignored_settings, overridden, validate, without
from lmgnn.distributed.search import Choice, search
from lmgnn.distributed.trials import TrialResources, attempt
from lmgnn.errors import UserError
from lmgnn.experiments.seeds import content_of
from lmgnn.io.digest import digest
from lmgnn.io.paths import AnyPath, remove, wrap_io_errors, write_whole
from lmgnn.pipeline import driver
from lmgnn.report.console import ConsoleLog

Trial = dict[str, Any]  # its `settings`, and their mean `valid` score or their `error`


def tune(settings: Settings, folder: AnyPath, display: ConsoleLog) -> Trial:
    """Run the search, write best.yaml and trials.json into `folder`, and return the best trial."""
    config = validate(settings)
    shared: Settings = {
        "cache": config.cache and resolve_output(config.cache),
        "report": False,
        "trackers": (),
    }
    # With a split for each seed, the test nodes of one would train or validate under another.
    shared["data"] = settings["data"] | {"split_seed": config.split_seed}
    if config.overwrite:
        with wrap_io_errors("delete", folder / "trials"):
            remove(folder / "trials")
    evaluate = Evaluation(settings | shared, folder / "trials", content := content_of(config, display))
    trials = search(config, evaluate, lambda trial: ConsoleLog().say(describe(trial)))  # Tune pickles it
    if not (scored := [trial for trial in trials if "valid" in trial]):
        raise UserError(f"Every trial failed. The first: {trials[0]['error']}")
    best = max(scored, key=lambda trial: direction(content[0]) * trial["valid"])
    chosen = overridden(settings, best["settings"])
    recipe = validate(without(chosen, ignored_settings(chosen))).model_dump(
        mode="json", exclude_unset=True, exclude={"tune", "output", "overwrite"}
    )
    title = f"# The best of {len(trials)} trials, with a validation score of {best['valid']:.4f}.\n"
    with wrap_io_errors("write to", folder):
        write_whole(folder / "best.yaml", (title + yaml.safe_dump(recipe, sort_keys=False)).encode())
        write_whole(folder / "trials.json", json.dumps(trials, indent=2).encode())
    return best


def describe(trial: Trial) -> str:
    settings = " ".join(f"{key}={value}" for key, value in trial["settings"].items()) or "as given"
    if "valid" in trial:
        return f"valid {trial['valid']:.4f}, {settings}"
    return f"failed, {settings}: {trial['error']}"


@dataclass(frozen=True)
class Evaluation:
    """The search's objective: it trains one choice of settings on each seed, and averages the scores."""

    settings: Settings
    folder: AnyPath
    content: object  # the metric, and digests of the data and the encoder

    def __call__(self, choice: Choice, share: TrialResources, number: int) -> Trial:
        def score(base: Config) -> float:
            runs = seed_runs(share.enter(changed(self.settings, choice)), base.tune.seeds)
            return mean(self._score(run, choice, number) for run in runs)

        result = attempt(score, validate(self.settings))
        return {"settings": choice} | (
            {"error": str(result)} if isinstance(result, UserError) else {"valid": result}
        )

    def _score(self, run: Config, choice: Choice, number: int) -> float:
        """Return the run's validation score, and train only if it is not saved. Only the score is kept."""
        name = digest(result_settings(run.model_dump(mode="json")), self.content, choice)[:16]
        saved, output = self.folder / f"{name}.json", self.folder / f"{name}-{number}"
        with wrap_io_errors("use", self.folder):
            if not saved.exists():
                run = run.model_copy(update={"output": output, "overwrite": True})
                valid = driver.train(run, ConsoleLog.silent(), score_test=False)["valid"]
                write_whole(saved, json.dumps(valid).encode())
                remove(output)
            return float(json.loads(saved.read_bytes()))
