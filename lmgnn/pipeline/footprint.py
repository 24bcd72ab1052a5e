"""The bytes of a run's arrays, and the refusal of a run whose disks cannot hold them."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lmgnn.config import Config
from lmgnn.data.store import Manifest
from lmgnn.data.targets import target_type_of
from lmgnn.distributed.group import Group
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, in_units, size_of

CERTAIN_SHARE = 0.8  # of an estimate; a run is refused only if even that does not fit
ADVICE = "--dry-run lists the arrays; encoder.dimensions and data.predict_for make them smaller."


@dataclass(frozen=True)
class Sizes:
    nodes: int
    edges: int  # each direction counts
    classes: int  # the outputs for each example
    train: int
    text_bytes: float  # per node, on average
    node_features: int = 0
    edge_features: int = 0
    examples: int | None = None  # that a run predicts, if not all nodes

    @classmethod
    def of(cls, data: Manifest) -> Self:
        train = len(data.train) if data.has_labels else data.num_edges // 2
        counts = data.num_nodes, data.num_edges, target_type_of(data).width, train
        widths = data.widths["nodes"], data.widths["edges"]
        return cls(*counts, data.text_bytes / data.num_nodes, *widths, data.num_examples)

    @property
    def predicted(self) -> int:
        return self.examples or self.nodes


class Footprint:
    """The bytes of one array of each kind, in a run whose GNN reads `width` numbers for each node."""

    def __init__(self, config: Config, sizes: Sizes, width: int) -> None:
        gnn, of_nodes = config.gnn, config.task == "node"
        self.config, self.rounds = config, (config.rounds or 1) if config.method_spec.tunes_encoder else 0
        self.graph = 8 * sizes.nodes + sizes.edges * (5 + 2 * sizes.edge_features)
        self.vectors, self.logits = 2 * sizes.nodes * width, 4 * sizes.predicted * sizes.classes
        rows = sizes.predicted if of_nodes else sizes.nodes
        self.hops = 2 * rows * width * (gnn.hops + 1) * config.precomputes_hops
        self.hidden = 0 if gnn.reads_hops else 8 * sizes.nodes * gnn.hidden
        self.votes = self.logits / 2 * len(gnn.label_hops)
        self.baselines = 1.5 * self.logits * of_nodes
        self.exported = 4 * (sizes.nodes if config.of_pairs else sizes.predicted) * width + self.logits
        # What new nodes are predicted from. A run for chosen nodes does not keep it.
        self.passed_on = 2 * self.votes * (sizes.predicted == sizes.nodes)
        self.smoothed = 2.5 * self.logits * (config.blend and sizes.predicted == sizes.nodes)

    def on_disk(self) -> dict[str, float]:
        """Return what the workers write to their disks after tokenising, at its peak."""
        passing = {
            "hop features": self.hops,
            "hidden layers in inference": self.hidden,
            "the blend's terms": 4.5 * self.logits * self.config.blend,
            "the exported tables": self.exported + 2 * self.logits * self.config.blend,
        }
        largest = max(passing, key=passing.__getitem__)
        return {
            "embeddings": self.vectors * (self.rounds + bool(self.config.encoder.name)),
            "logits": self.logits * (2 * self.rounds + 1 + self.config.blend),
            "label votes": self.votes + self.passed_on,
            "baselines": self.baselines,
            largest: passing[largest],
        }

    def run_folder(self) -> dict[str, float]:
        has_graph = self.config.task != "graph"
        return {
            "embeddings and predictions": self.vectors * has_graph + self.exported,
            "what new nodes are smoothed from": self.smoothed + self.passed_on * 1.5,
            "edges": self.graph * has_graph,
        }


def check_disks(group: Group, footprint: Footprint, checkpoint: AnyPath) -> None:
    """Raise `UserError` if a worker's disk, or that of a local output, is too small for the run."""
    saved = size_of(checkpoint) if isinstance(checkpoint, Path) else 0
    needed = sum(footprint.on_disk().values())
    for machine, server in dict(zip(group.machines, group.servers, strict=True)).items():
        own = needed * group.machines.count(machine) / group.size
        free = server.start("free_bytes")() + saved  # a worker links what is on its disk
        _check(own, free, "a machine's scratch disk", "Free some, add machines, or set scratch.")
    if isinstance(checkpoint, Path) and checkpoint.exists():
        free = shutil.disk_usage(checkpoint).free + saved
        own = sum(footprint.run_folder().values()) - footprint.graph
        _check(own, free, f"the disk of {checkpoint.parent}", "Free some, or choose another output.")


def _check(needed: float, free: float, disk: str, remedy: str) -> None:
    if CERTAIN_SHARE * needed > free:
        raise UserError(
            f"This run needs about {in_units(needed)} on {disk}, which has {in_units(free)} free. "
            f"{remedy} {ADVICE}"
        )
