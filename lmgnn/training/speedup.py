"""An estimate of whether a run's workers tune the encoder faster than one of them would."""

from dataclasses import dataclass

import numpy as np

from lmgnn.config import Config
from lmgnn.distributed.rates import all_reduce_rate, matrix_rate
from lmgnn.nn.encoders.tokens import TokenSource
from lmgnn.nn.encoders.tuning import matrix_flops
from lmgnn.training.worker import Worker

MATRIX_SHARE = 0.4  # of the device's peak rate, which a large enough step reaches
LAUNCH_SECONDS = 0.8e-3  # for the host to queue one layer's forward and backward pass on a GPU
MIN_GNN_BATCH = 128  # examples on each GPU; with fewer, a step waits for the host and gains nothing
MIN_SPEEDUP = 1.25


@dataclass(frozen=True)
class StepTimes:
    """The estimated seconds of one encoder step."""

    alone: float
    together: float

    @classmethod
    def of(cls, arithmetic: float, launches: float, transfer: float, workers: int) -> "StepTimes":
        """Combine the seconds of a step's parts. The transfer overlaps only the backward pass."""
        each = max(arithmetic / workers, launches)
        return cls(max(arithmetic, launches), max(each, each / 3 + transfer))

    def notes(self, config: Config, on_one_rank: bool) -> list[str]:
        if self.alone >= MIN_SPEEDUP * self.together:
            return []
        outcome = "One worker will tune the encoder." if on_one_rank else "Raise it, or use fewer workers."
        return [
            f"encoder.batch_size={config.encoder.batch_size} is too small for {config.workers} workers: "
            f"a step would take about {1000 * self.together:,.0f} ms, against {1000 * self.alone:,.0f} ms on "
            f"one. {outcome}"
        ]


def estimate_step(worker: Worker, tokens: TokenSource) -> StepTimes:
    """Measure the device and the link, and estimate a step from them. Every rank must call this."""
    config, encoder, is_cpu = worker.config, worker.encoder(None), worker.device.type == "cpu"
    count, model = len(tokens), encoder.transformer
    lengths = encoder.lengths(tokens, np.arange(0, count, max(count // 1000, 1)))
    texts = config.encoder.batch_size
    texts *= (config.joint.fanout + 1) ** config.gnn.layers if config.method_spec.samples_neighbours else 1
    rate = MATRIX_SHARE * matrix_rate(worker.device, encoder.uses_bf16, 512 if is_cpu else None)
    size = sum(p.numel() for p in encoder.parameters() if p.requires_grad) * (2 if encoder.uses_bf16 else 4)
    return StepTimes.of(
        3 * matrix_flops(model, lengths) / len(lengths) * texts / rate,
        0 if is_cpu else LAUNCH_SECONDS * model.config.num_hidden_layers,
        size / all_reduce_rate(worker.ranks, worker.device),
        worker.ranks.size,
    )
