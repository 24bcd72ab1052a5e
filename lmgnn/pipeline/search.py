"""The search of `quality=best`: GNNs on several encoders, backbones and seeds, and their average."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import PurePath

import numpy as np
import torch

from lmgnn.artifacts.phase import Phase
from lmgnn.config import Config, EncoderConfig, GNNConfig
from lmgnn.config.compatibility import incompatibilities
from lmgnn.errors import UserError
from lmgnn.inference.scoring import MAX_SCORED
from lmgnn.io.sharded import ShardedArray
from lmgnn.methods.ensemble import jobs
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.pretrained import check_name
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
    shared = config.encoder.model_dump(include={"dimensions", "max_length", "windows", "precision"})
    names = FURTHER_ENCODERS.get(config.encoder.name, ()) if names == "auto" else names
    shared["int8"] = None if config.encoder.int8 else config.encoder.int8
    return [EncoderConfig(name=name, prompt="query: " if name == E5 else "auto", **shared) for name in names]


def fetch_further_encoders(config: Config) -> None:
    """Download and check them at the start, so that none can fail the run after its tuning."""
    for encoder in further_encoders(config):
        check_name(str(encoder.name))
        try:
            Encoder(encoder)
        except UserError as error:
            cause = str(error).partition(" Run once with")[0]
            raise UserError(
                f"{cause} With search.encoders=none, quality=best needs no further encoder."
            ) from error


def search(run: Stages, best: Phase, frozen: Phase) -> Phase:
    """Train further GNNs, and return the average of `best` and of those that lower its validation loss."""
    candidates = [*([] if frozen is best else [frozen]), *_further_phases(run, best)]
    chosen = [best]
    for each in sorted(candidates, key=lambda phase: -run.merit(phase.record.valid)):
        if _loss(run, [*chosen, each]) < _loss(run, chosen):
            chosen.append(each)
    model = replace(best.model, others=tuple(each.model for each in chosen[1:]))
    variant = f"{len(chosen)} of {len(candidates) + 1} models"
    return run.finish(
        "average", best.record.round, model, _mean(run, chosen), TrainerState(), variant=variant
    )


def _further_phases(run: Stages, best: Phase) -> Iterator[Phase]:
    """Train each backbone on each encoder, and again for each further seed, while the time limit allows."""
    config, further = run.config, [*_on_longer_texts(run), *further_encoders(run.config)]
    models = [replace(best.model, gnn=GNNState(best.model.gnn.shape), head=None)]  # untrained, by encoder
    variants = product(range(config.search.seeds), range(len(further) + 1), _backbones(config))
    next(variants)  # which is `best` itself
    for repeat, number, gnn in variants:
        is_new = number == len(models)
        arrays = run.arrays.of_another_encoder(further[number - 1], number) if is_new else None
        if not run.may_start("the rest of the search", arrays):
            return
        if arrays:
            models.append(run.untrained(arrays))
        settings = models[number].config.model_copy(
            update={"gnn": gnn, "seed": config.seed + repeat * SEED_STRIDE}
        )
        name = f"{gnn.name} on {_title(settings.encoder)}" if number else gnn.name
        name = f"{name}, repeat {repeat}" if repeat else name
        yield run.gnn_phase(best.record.round, replace(models[number], config=settings), run.gold, name)


def _backbones(config: Config) -> list[GNNConfig]:
    """Return the run's own backbone, and those of `search.backbones` that fit its other settings."""
    names = [name for name in config.search.backbones if name != config.gnn.name]
    others = [GNNConfig(name=name, label_hops=config.gnn.label_hops) for name in names]
    return [
        config.gnn,
        *(gnn for gnn in others if not any(incompatibilities(config.model_copy(update={"gnn": gnn})))),
    ]


def _on_longer_texts(run: Stages) -> list[EncoderConfig]:
    """Return the run's own encoder with more windows, if it cuts many texts short."""
    tokens, encoder = run.arrays.inputs.tokens, run.arrays.config.encoder
    if tokens is None or run.config.search.encoders != "auto":
        return []
    cuts_many = run.arrays.embedder.truncated >= MIN_SHARE_CUT * run.arrays.num_nodes
    return [encoder.model_copy(update={"windows": MORE_WINDOWS * encoder.windows})] if cuts_many else []


def _title(encoder: EncoderConfig) -> str:
    return PurePath(str(encoder.name)).name + (
        f" in {encoder.windows} windows" if encoder.windows > 1 else ""
    )


def _mean(run: Stages, phases: list[Phase]) -> ShardedArray:
    return run.arrays.map(jobs.average, [each.logits for each in phases])


def _loss(run: Stages, phases: list[Phase]) -> float:
    """Return the validation loss of the phases' average."""
    valid = run.data.valid.sample(MAX_SCORED // run.target.width)
    logits = torch.from_numpy(np.mean([each.logits.take(valid.rows) for each in phases], axis=0))
    return float(run.target.losses(logits, run.target.targets(valid.labels)).mean())
