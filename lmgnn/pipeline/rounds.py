"""The method's rounds, and the choice among them. docs/methods.md describes both."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from lmgnn.artifacts.phase import Phase
from lmgnn.config import direction
from lmgnn.inference.scoring import MAX_SCORED
from lmgnn.pipeline.stages import Stages

MAX_ROUNDS = 3  # with `rounds=auto`
MIN_GAIN, MIN_STANDARD_ERRORS = 0.02, 2.0  # that earn another round; the first is a share of the error
RESAMPLES = 20
ROUND_MARGIN = 1.5  # under a time limit, so that a round has time to tune before it must embed


@dataclass(frozen=True)
class Result:
    """A phase, and what it gives after the blend. Without a blend, both are the same."""

    unblended: Phase
    blended: Phase


def alternate(run: Stages) -> Iterator[Phase]:
    """Run the method's alternating GNN and encoder phases, and yield the better phase of each round."""
    config, model = run.config, run.pretrained
    method, pseudo = config.method_spec, config.pseudo_labels
    if method.starts_with_gnn:
        yield (phase := run.gnn_phase(0, model, run.gold))
        model = phase.model

    for round in range(1, (config.rounds or MAX_ROUNDS) + 1) if method.tunes_encoder else ():
        if run.records and not run.may_start(f"round {round}", run.arrays, ROUND_MARGIN):
            return
        labels = run.pseudo_labels(phase, pseudo.weight) if "encoder" in method.pseudo_labelled else run.gold
        tuned = run.encoder_phase(round, model, labels)

        labels = run.pseudo_labels(tuned, pseudo.gnn_weight) if "gnn" in method.pseudo_labelled else run.gold
        phase = run.gnn_phase(round, tuned.model, labels)
        model = phase.model
        yield run.best_of([tuned, phase])


def run_rounds(run: Stages) -> tuple[Result, Result | None]:
    """Return the best result of the rounds, and the result without any encoder phase."""
    config, rounds = run.config, alternate(run)
    if not config.method_spec.starts_with_gnn:
        best = blend(run, run.best_of(rounds))
        if not run.may_start("the score without tuning"):
            return best, None
        # With the randomness of a first phase, this repeats `method=frozen`. It is no phase of this method.
        phase = run.gnn_phase(0, run.pretrained, run.gold, "without tuning", key=1)
        run.records.remove(phase.record)
        return best, blend(run, phase, to_save=False)

    if config.rounds is not None:
        # On disk, the first blend leaves out its largest arrays, and is repeated should no round beat it.
        is_final = not (run.group.on_disk and config.method_spec.tunes_encoder)
        frozen = blend(run, next(rounds), to_save=is_final)
        phase = run.best_of(chain([frozen.unblended], rounds))
        return frozen if phase is frozen.unblended and is_final else blend(run, phase), frozen

    frozen = best = last = blend(run, next(rounds))
    for phase in rounds:
        earlier, last = last, blend(run, phase)
        best = max(last, best, key=lambda each: run.merit(each.blended.record.valid))
        if not (
            has_paid(run, earlier.blended, last.blended) or (config.quality == "best" and earlier is frozen)
        ):
            break
    return best, frozen


def has_paid(run: Stages, before: Phase, after: Phase) -> bool:
    """Return whether a round has clearly improved the validation score, by a paired bootstrap, and say so."""
    valid, metric = run.data.valid.sample(MAX_SCORED // run.target.width), run.config.metric
    old, new = before.logits.take(valid.rows), after.logits.take(valid.rows)
    gain = run.merit(after.record.valid) - run.merit(before.record.valid)
    is_clear = gain > MIN_GAIN * (before.record.valid if direction(metric) < 0 else 1 - before.record.valid)
    if is_clear:
        gains = [
            run.target.merit(metric, new[rows], valid.labels[rows])
            - run.target.merit(metric, old[rows], valid.labels[rows])
            for rows in np.random.default_rng(0).integers(len(valid), size=(RESAMPLES, len(valid)))
        ]
        is_clear = gain > MIN_STANDARD_ERRORS * float(np.std(gains))
    verdict = "a clear gain" if is_clear else "no clear gain"
    change = f"from {before.record.valid:.4f} to {after.record.valid:.4f}"
    run.display.say(f"Round {after.record.round} takes the result {change}: {verdict}.")
    return is_clear


def blend(run: Stages, phase: Phase, to_save: bool = True) -> Result:
    """Blend `phase` with the baselines, if the run has a blend.

    If the encoder was tuned and the blend scores below the text baseline, blend the linear model on the
    pretrained embeddings instead.
    """
    if not run.config.blend:
        return Result(phase, phase)
    blender, name = run.blender, f"phase{phase.number}-blend"
    with run.arrays.stage("blend"):
        model, logits = blender.blend(name, phase.model, phase.logits, to_save)
        is_behind = run.merit(valid := run.score(logits, "valid")) < run.merit(blender.text.valid)
        if is_behind and model.encoder is not None:  # tuning has spoiled the embeddings
            model, logits = blender.blend(f"{name}-untuned", *blender.untuned(run.pretrained), to_save)
            valid = run.score(logits, "valid")
    record = replace(phase.record, name="blend", valid=valid or 0.0)
    return Result(phase, Phase(model, logits, record, phase.number))
