"""CIGA's datasets, built from the user's files: parse trees split by degree, and coloured MNIST."""

import pickle
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa

from lmgnn.config import Config, DataConfig
from lmgnn.data.features import Features
from lmgnn.data.raw import Raw
from lmgnn.datasets.ogb import reading
from lmgnn.errors import UserError
from lmgnn.io.paths import open_stream
from lmgnn.io.pickles import load_data_pickle
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table

LABEL_NOISE, COLOUR_NOISE, SUPERPIXELS = 0.25, (0.2, 0.1, 0.9), 75


def read_sentences(run: Config, paths: list[Path]) -> Raw:
    """Read Graph-SST5 or Graph-Twitter from DIG's files, and split the graphs by mean degree.

    SST5 trains on the graphs with the fewest edges per node, and Twitter on those with the most.
    """
    config = run.data
    name = {"graph-sst5": "Graph-SST5", "graph-twitter": "Graph-Twitter"}[str(config.name)]
    with reading(file := _find(config, f"{name}_node_features.pkl")), file.open("rb") as stream:
        try:
            x = np.asarray(load_data_pickle(stream), np.float16)
            ends, batch, labels = (
                np.loadtxt(file.with_name(f"{name}_{part}.txt"), np.int64, ndmin=2)
                for part in ("edge_index", "node_indicator", "graph_labels")
            )
        except (pickle.UnpicklingError, ValueError) as error:
            raise UserError(f"Cannot read the files of {name} in {file.parent}: {error}") from error
    batch = batch[:, 0] - 1
    if len(x) != len(batch) or batch.max() + 1 != len(labels) or not 0 <= ends.min() <= ends.max() < len(x):
        raise UserError(f"The files of {name} in {file.parent} disagree on the numbers of nodes or graphs.")
    edges = 2 * np.bincount(batch[np.unique(np.sort(ends), axis=0)[:, 0]], minlength=len(labels))
    degrees, kept = edges / np.bincount(batch), edges > 2
    low, middle, high = np.percentile(degrees, [20, 50, 80])
    train, test = (
        (degrees <= middle, degrees > high) if name == "Graph-SST5" else (degrees > middle, degrees <= low)
    )
    between = kept & ~train & ~test
    valid = between & (between.cumsum() <= round(0.1 * len(labels)))
    split = np.select([kept & train, valid, kept & test], ["train", "valid", "test"], "none")
    return _as_raw(name, x, ends.T, batch, {"label": labels[:, 0], "split": split})


def build_cmnist(run: Config, paths: list[Path]) -> Raw:
    """Build coloured MNIST as superpixel graphs.

    The colour follows the label in the first two thirds, the training split, and opposes it in the last.
    """
    config = run.data
    if not find_spec("skimage"):
        raise UserError("cmnist needs scikit-image: pip install 'lmgnn[images]'.")
    digits = _idx(_find(config, "train-labels?idx1-ubyte*"), 8)
    images = _idx(_find(config, "train-images?idx3-ubyte*"), 16)
    random = np.random.default_rng(config.split_seed or 0)
    if len(images) != 28 * 28 * len(digits) or not len(digits):
        raise UserError(f"The MNIST files in {config.root} do not have one image of 28 x 28 for each label.")
    count = int(np.ceil(len(digits) * min(config.scale, 1)))
    block = np.arange(count) * 3 // count
    labels = (digits[:count] >= 5) ^ (random.random(count) < LABEL_NOISE)
    is_green = labels ^ (random.random(count) < np.take(COLOUR_NOISE, block))
    split = np.where(block < 2, "train", "test").astype("U5")
    split[random.permutation(np.flatnonzero(block == 2))[: (block == 2).sum() // 4]] = "valid"

    x, ends = zip(*map(_superpixels, images.reshape(-1, 28, 28)[:count] / 255, is_green), strict=True)
    sizes = np.array(list(map(len, x)))
    edges = np.concatenate(
        [each + first for each, first in zip(ends, sizes.cumsum() - sizes, strict=True)], axis=1
    )
    columns = {"label": labels.astype(int), "block": block, "split": split}
    return _as_raw("cmnist", np.concatenate(x), edges, np.arange(count).repeat(sizes), columns)


def _superpixels(image: Array, is_green: bool) -> tuple[Array, Array]:
    """Return the superpixels' features [nodes, 7], and edges [2, edges] between those with near centres.

    The features are (R, R, R, G, B, row, column).
    """
    from skimage.segmentation import slic

    for asked in range(SUPERPIXELS + 20, 0, -5):  # SLIC takes the number as a hint
        _, parts, areas = np.unique(
            slic(image, asked, 0.25, channel_axis=None).ravel(), return_inverse=True, return_counts=True
        )
        if len(areas) <= SUPERPIXELS:
            break
    ink, row, column = (
        np.bincount(parts, each.ravel()) / areas for each in (image, *np.indices(image.shape) / 28)
    )
    near = np.exp(-np.hypot(row[:, None] - row, column[:, None] - column) / (0.1 * np.pi) ** 2) > 0.1
    x = np.stack([*[ink * (not is_green)] * 3, ink * is_green, 0 * ink, row, column], axis=1)
    return x.astype(np.float16), np.array(np.nonzero(np.triu(near, 1)), np.int32)


def _idx(file: Path, header: int) -> Array:
    with reading(file), open_stream(file) as stream:
        return np.frombuffer(stream.read()[header:], np.uint8)


def _find(config: DataConfig, pattern: str) -> Path:
    files = sorted(config.root.rglob(pattern)) if isinstance(config.root, Path) else []
    if not (found := next(filter(Path.is_file, files), None)):
        raise UserError(f"{config.name} needs a file {pattern} in the local folder that data.root names.")
    return found


def _as_raw(name: str, x: Array, ends: Array, batch: Array, columns: dict[str, Array]) -> Raw:
    table, sizes = Table(name, pa.table(columns)), np.bincount(batch, minlength=len(columns["label"]))
    return Raw.of_graphs(
        table, sizes, *ends, node_features=Features.ready(x), columns={"node_features": ("x",)}
    )
