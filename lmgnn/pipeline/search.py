"""The search of `quality=best`: GNNs on several encoders, backbones and seeds, and their average."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import torch

from lmgnn.artifacts.phase import Model, Phase
from lmgnn.config import Config, EncoderConfig, GNNConfig
from lmgnn.config.compatibility import incompatibilities
from lmgnn.io.sharded import ShardedArray
from lmgnn.methods.ensemble import jobs
from lmgnn.pipeline.scoring import MAX_SCORED
from lmgnn.pipeline.stages import Stages
from lmgnn.training.state import TrainerState
from lmgnn.training.worker import GNNState

# For `search.encoders=auto`. Any other encoder was chosen for its language or its field, so it has none.
E5 = "intfloat/e5-small-v2"  # it expects a prompt that it does not declare
FURTHER_ENCODERS = {
    "sentence-transformers/all-MiniLM-L6-v2": (E5,),
    "facebook/esm2_t6_8M_UR50D": ("facebook/esm2_t12_35M_UR50D",),
}
MORE_WINDOWS, MIN_SHARE_CUT = 4, 0.25
SEED_STRIDE = 1_000_003  # so that runs with nearby seeds share none


def further_encoders(config: Config) -> list[EncoderConfig]:
    if config.quality != "best" or config.encoder.name is None:
        return []
    names = config.search.encoders
    shared = config.encoder.model_dump(include={"max_length", "windows", "precision"})
    names = FURTHER_ENCODERS.get(config.encoder.name, ()) if names == "auto" else names
    shared["int8"] = None if config.encoder.int8 else config.encoder.int8
    return [EncoderConfig(name=name, prompt="query: " if name == E5 else "auto", **shared) for name in names]


def search(run: Stages, best: Phase, frozen: Phase) -> Phase:
    """Train further GNNs, and return the average of `best` and of those that lower its validation loss."""
    candidates = [] if frozen is best else [frozen]
    for model, variant in _variants(run, best.model):
        candidates.append(run.gnn_phase(best.record.round, model, run.gold, variant))
        if not run.has_time(run.seconds_after_tuning, "the rest of the search"):
            break
    chosen = [best]
    for each in sorted(candidates, key=lambda phase: -run.merit(phase.record.valid)):
        if _loss(run, [*chosen, each]) < _loss(run, chosen):
            chosen.append(each)
    model = replace(best.model, others=tuple(each.model for each in chosen[1:]))
    variant = f"{len(chosen)} of {len(candidates) + 1} models"
    return run.finish(
        "average", best.record.round, model, _mean(run, chosen), TrainerState(), variant=variant
    )


def _variants(run: Stages, best: Model) -> Iterator[tuple[Model, str]]:
    """Yield untrained models with their names: each encoder with each backbone, and again for more seeds."""
    config, encoders = run.config, [replace(best, gnn=GNNState(best.gnn.shape), head=None)]
    others = (GNNConfig(name=name, label_hops=config.gnn.label_hops) for name in config.search.backbones)
    backbones = [config.gnn] + [
        gnn
        for gnn in others
        if gnn.name != config.gnn.name and not any(incompatibilities(config.model_copy(update={"gnn": gnn})))
    ]
    further = [*_on_longer_texts(run), *further_encoders(config)]
    for seed in range(config.search.seeds):
        for number in range(len(further) + 1):
            if number == len(encoders):
                encoders.append(run.untrained(run.arrays.of_another_encoder(further[number - 1], number)))
            model = encoders[number]
            for gnn in backbones if seed or number else backbones[1:]:
                settings = model.config.model_copy(
                    update={"gnn": gnn, "seed": config.seed + seed * SEED_STRIDE}
                )
                on = f" on {_title(settings.encoder)}" if number else ""
                yield replace(model, config=settings), f"{gnn.name}{on}" + f", repeat {seed}" * bool(seed)


def _on_longer_texts(run: Stages) -> list[EncoderConfig]:
    """Return the run's own encoder with more windows, if it cuts many texts short."""
    tokens, encoder = run.arrays.inputs.tokens, run.arrays.config.encoder
    if tokens is None or run.config.search.encoders != "auto":
        return []
    cuts_many = tokens.get().truncated >= MIN_SHARE_CUT * run.arrays.num_nodes
    return [encoder.model_copy(update={"windows": MORE_WINDOWS * encoder.windows})] if cuts_many else []


def _title(encoder: EncoderConfig) -> str:
    return PurePath(str(encoder.name)).name + (
        f" in {encoder.windows} windows" if encoder.windows > 1 else ""
    )


def _mean(run: Stages, phases: list[Phase]) -> ShardedArray:
    return run.arrays.rows(run.group.map(jobs.average, run.arrays.shards, [each.logits for each in phases]))


def _loss(run: Stages, phases: list[Phase]) -> float:
    """Return the validation loss of the phases' average."""
    valid = run.valid.get().sample(MAX_SCORED // run.target.width)
    logits = torch.from_numpy(np.mean([each.logits.take(valid.rows) for each in phases], axis=0))
    return float(run.target.losses(logits, run.target.targets(valid.labels)).mean())
