"""Loading of a run's `model` folder. Its files hold only numbers and settings, and name no code to run."""

import json
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from lmgnn.artifacts.node_file import EMBEDDING, NodeFile, numbered
from lmgnn.artifacts.writer import EDGES, MODEL_DATA_KEYS
from lmgnn.config import Config, EncoderConfig
from lmgnn.config.recipes import changed
from lmgnn.config.versions import FORMAT
from lmgnn.data.dataset import Examples
from lmgnn.data.scaling import from_format_1
from lmgnn.data.targets import Classification, Regression, TargetType
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.io.checksums import CHECKSUMS, verify_checksums
from lmgnn.io.records import Record, open_value
from lmgnn.io.sharded import Array, LocalRef
from lmgnn.methods.ensemble.members import EnsembleWeights
from lmgnn.methods.ensemble.nearest import SIMILAR, Known
from lmgnn.nn.backbones.base import Backbone, Shape
from lmgnn.nn.backbones.registry import build_network
from lmgnn.training.encoder_objective import Predictor
from lmgnn.training.labels import Labels
from lmgnn.training.weights import Weights

ONLY_IN_TRAINING = {
    "encoder.revision": None,
    "encoder.prompt": "auto",
    "encoder.lora_rank": None,
    "encoder.top_layers": None,
    "encoder.checkpointing": None,
    "encoder.compile": None,
}


@dataclass(frozen=True)
class SavedModel:
    """The settings, weights and classes that a `model` folder holds."""

    config: Config  # the model's settings and input columns; `encoder.name` points into the folder
    predictor: Predictor
    shape: Shape
    weights: dict[str, Weights]  # of the `gnn`, the `head` and the `blend`, where there is one
    target: TargetType
    classes: pa.Array
    scalings: Weights  # as in `Dataset`

    @property
    def encoders(self) -> list[EncoderConfig]:
        return [] if self.config.encoder.name is None else [self.config.encoder]

    @staticmethod
    def read(folder: Path, backbone: type[Backbone] | None) -> "SavedModel":
        """Verify and load `folder`. Return a `NodeModel`, unless the task is on whole graphs."""
        try:
            return _read(folder, backbone)
        except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
            raise UserError(f"The model in {folder} is incomplete or damaged: {error!r}") from error


@dataclass(frozen=True)
class NodeModel(SavedModel):
    """A saved model with its training graph, for tasks on nodes, edges or links."""

    graph: Graph
    nodes: NodeFile
    ensembles: dict[str, EnsembleWeights] | None  # the blend's `first` and `second`
    known: Examples | None  # the training nodes and their labels, in a task on nodes
    embeddings: str = EMBEDDING  # its column of `nodes`
    others: tuple["NodeModel", ...] = ()  # further GNNs, whose logits are averaged with this model's

    @property
    def encoders(self) -> list[EncoderConfig]:
        further = (each.config.encoder for each in self.others if each.config.encoder.name)
        return list(dict.fromkeys([*super().encoders, *further]))

    @property
    def sides(self) -> Array | None:
        return self.scalings.get("sides")

    @cached_property
    def searched(self) -> Known:
        """Return the training nodes among which the blend looks for similar texts."""
        nodes, columns = (
            self.weights["blend"][f"{SIMILAR}.nodes"],
            [m.embeddings for m in (self, *self.others)],
        )
        parts = [self.nodes.take(column, nodes) for column in dict.fromkeys(columns)]
        return Known.of(
            nodes, self.gold.filled(nodes), self.gold.prior, np.concatenate(parts, axis=1, dtype=np.float32)
        )

    @cached_property
    def gold(self) -> Labels:
        assert self.known is not None
        return Labels(self.target, LocalRef(self.known))


def _read(folder: Path, backbone: type[Backbone] | None) -> SavedModel:
    verified = verify_checksums(folder) if (folder / CHECKSUMS).exists() else set()
    about = json.loads((folder / "model.json").read_bytes())
    if about["format"] > FORMAT:
        raise UserError(f"{folder} has format {about['format']}, and this lmgnn reads {FORMAT}. Upgrade it.")
    if about["format"] > 1 and not {"model.json", "classes.parquet", "graph.safetensors"} <= verified:
        raise UserError(f"{folder / CHECKSUMS} is missing or damaged. Copy the run again.")
    if (about["gnn"]["name"] == "own") != bool(backbone):
        trained = f"the built-in {about['gnn']['name']}" if backbone else "a backbone of your own"
        fix = "Pass no backbone." if backbone else "Load it in Python: lmgnn.load(RUN, backbone=CLASS)."
        raise UserError(f"{folder} was trained with {trained}. {fix}")
    config = _config(folder, about, 0, backbone)
    needed = {"head" if about["predictor"] == "linear" else "gnn", *(["blend"] if about["blend"] else [])}
    weights = {name: _mapped(folder / f"{name}.safetensors") for name in needed}
    shape, arrays = Shape(**about["shape"]), _mapped(folder / "graph.safetensors")
    if about["format"] == 1:
        arrays |= {name: from_format_1(each) for name, each in arrays.items() if name.endswith("scaling")}
    if "gnn" in weights:
        _check_fit(build_network(shape, config), weights["gnn"])
    classes = parquet.read_table(folder / "classes.parquet")["label"].combine_chunks()
    target = (Regression if "scale" in about["outputs"] else Classification)(**about["outputs"])
    parts = config, about["predictor"], shape, weights, target, classes, arrays
    if about.get("parts"):
        arrays |= open_value(folder / EDGES, Record).arrays
    if "offsets" not in arrays:
        return SavedModel(*parts)
    known = (
        Examples(arrays.pop("train_nodes"), arrays.pop("train_labels")) if "train_nodes" in arrays else None
    )
    graph = Graph(**{each.name: arrays.pop(each.name) for each in fields(Graph) if each.name in arrays})
    model = NodeModel(*parts, graph, NodeFile(folder, about.get("parts")), about["blend"], known)
    others = [
        replace(
            model,
            config=_config(
                folder, about | each, each["embeddings"], backbone if each["gnn"]["name"] == "own" else None
            ),
            predictor="gnn",
            shape=Shape(**each["shape"]),
            weights={"gnn": _mapped(folder / f"{numbered('gnn', number)}.safetensors")},
            embeddings=numbered(EMBEDDING, each["embeddings"]),
        )
        for number, each in enumerate(about.get("others", []), 1)
    ]
    return replace(model, others=tuple(others))


def _config(folder: Path, about: dict[str, Any], number: int, backbone: type[Backbone] | None) -> Config:
    """Return the config of a model that reads the encoder with this `number`."""
    encoder = about["encoder"]["name"] and str(folder.absolute() / numbered("encoder", number))
    if encoder and not (
        Path(encoder, "config.json").exists() and any(Path(encoder).glob("model*.safetensors"))
    ):
        raise FileNotFoundError(f"no encoder in safetensors in {encoder}")
    settings = {key: about[key] for key in ("format", "task", "encoder", "gnn", "debias", "seed")}
    settings |= {key: about[key] for key in ("rehearsal", "blend_nearest") if key in about}
    settings["data"] = {key: each for key, each in about["data"].items() if key in MODEL_DATA_KEYS}
    settings["data"] |= {"name": "python", "label": ""}
    return changed(settings, ONLY_IN_TRAINING | {"encoder.name": encoder, "gnn.backbone": backbone})


def _mapped(path: Path) -> Weights:
    """Memory-map a safetensors file. Only the torch reader leaves the arrays on disk until they are used."""
    return {name: tensor.numpy() for name, tensor in load_file(path).items()}


def _check_fit(gnn: nn.Module, weights: Weights) -> None:
    expected, saved = (
        {(name, tuple(w.shape)) for name, w in each.items()} for each in (gnn.state_dict(), weights)
    )
    if differing := expected ^ saved:
        raise UserError(f"The saved weights do not fit {type(gnn).__name__}: see {min(differing)[0]}.")
