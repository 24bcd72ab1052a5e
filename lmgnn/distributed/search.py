"""A random search by Ray Tune."""

import logging
from collections.abc import Callable
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any

from lmgnn.config import Config, Range
from lmgnn.distributed.loopback import environment
from lmgnn.distributed.trials import TrialResources, ray_for, trial_resources
from lmgnn.errors import UserError

Choice = dict[str, Any]  # by dotted key; a key that is absent stays as the config has it
# A trial stays in the caller's folder, which relative paths start from, and Tune keeps no logs of its own.
PLAIN = {"RAY_CHDIR_TO_TRIAL_DIR": "0", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_AIR_NEW_OUTPUT": "0"}


def search(
    config: Config, evaluate: Callable[[Choice, TrialResources, int], Choice], hear: Callable[[Choice], None]
) -> list[Choice]:
    """Run a random search, and return the result of `evaluate` for each trial.

    `evaluate` gets the trial's settings, its resources and a number, since two trials may draw the same
    settings. `hear` is called with each result as it arrives. The first trial is the unchanged config, and
    the config's seed decides the others.
    """
    if not all(map(find_spec, ("pandas", "tensorboardX"))):
        raise UserError("lmgnn tune needs Ray Tune: pip install 'ray[tune]'")
    with environment(PLAIN), ray_for([config]), TemporaryDirectory(prefix="lmgnn-") as folder:
        from ray import tune
        from ray.tune.search import BasicVariantGenerator

        class Listener(tune.Callback):
            def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any) -> None:
                hear(result["said"])

        def domain(values: Range | tuple[Any, ...]) -> Any:
            if isinstance(values, tuple):
                return tune.choice(range(len(values)))
            return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)

        def trial(drawn: Choice) -> Choice:
            choice = {
                key: values[drawn[key]] if isinstance(values, tuple) else float(f"{drawn[key]:.3g}")
                for key, values in space.items()
                if drawn["number"]
            }
            return {"said": evaluate(choice, share, drawn["number"])}

        logging.getLogger("ray.tune").setLevel(logging.ERROR)
        space, share = config.search_space, trial_resources(config, config.tune.trials)
        draws = BasicVariantGenerator([{"number": 0}], share.at_once, random_state=config.seed)
        results = tune.Tuner(
            tune.with_resources(trial, tune.PlacementGroupFactory([share.resources | {"memory": 1}])),
            param_space={key: domain(values) for key, values in space.items()}
            | {"number": tune.randint(0, 2**31)},
            tune_config=tune.TuneConfig(num_samples=config.tune.trials, search_alg=draws, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=folder,
                verbose=0,
                callbacks=[Listener()],
                failure_config=tune.FailureConfig(max_failures=2),
            ),
        ).fit()
    if results.errors:
        raise results.errors[0]
    if results.num_terminated < config.tune.trials:  # Tune catches Ctrl-C and returns early
        raise KeyboardInterrupt
    return [result.metrics["said"] for result in results]  # type: ignore[attr-defined]
