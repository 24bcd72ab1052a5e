"""Every setting of a run, with its default. docs/configuration.md explains them."""

from lmgnn.config.data import DataConfig, SyntheticConfig
from lmgnn.config.methods import DebiasConfig, Range, SCRConfig
from lmgnn.config.metrics import ERRORS, SCORES, Metric, direction
from lmgnn.config.models import EncoderConfig, GNNConfig
from lmgnn.config.run import Config

__all__ = [
    "ERRORS",
    "SCORES",
    "Config",
    "DataConfig",
    "DebiasConfig",
    "EncoderConfig",
    "GNNConfig",
    "Metric",
    "Range",
    "SCRConfig",
    "SyntheticConfig",
    "direction",
]
