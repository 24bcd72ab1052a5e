"""The config section `data`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    model_validator,
)

from lmgnn.config.catalogue import DATASETS, TABLES, DatasetSpec, find_dataset
from lmgnn.config.section import (
    Fraction,
    NoneByName,
    OneOrMore,
    OneOrMorePaths,
    PathOrBucket,
    Positive,
    Section,
)
from lmgnn.errors import suggest
from lmgnn.io.formats import GRAPH_FORMATS, check_readable, file_kind
from lmgnn.io.paths import AnyPath, each_path, to_path


def _listed(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _cell(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _cells(value: Any) -> Any:
    """Parse one cell value or several. `none`, and `null` within a list, are ordinary values here."""
    if value is None:
        return None
    listed = _listed(value)
    cells = listed if isinstance(listed, list | tuple | set) else [listed]
    return ["null" if cell is None else _cell(cell) for cell in cells]


Cells = Annotated[tuple[str, ...] | None, BeforeValidator(_cells)]


class SyntheticConfig(Section):
    nodes: Annotated[int, Field(ge=20, lt=2**31)] = 10_000
    edges: NonNegativeInt = 100_000
    exponent: Annotated[float, Field(gt=2)] = 2.5
    classes: Annotated[int, Field(ge=2)] = 10
    labels: PositiveInt | None = None
    homophily: Fraction = 0.7
    words: PositiveInt = 12
    signal: Fraction = 0.25
    node_features: NonNegativeInt = 0
    edge_features: NonNegativeInt = 0
    train: Annotated[float, Field(gt=0, le=1)] = 0.6
    valid: Fraction = 0.2
    test: Fraction | None = None
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _can_exist(self) -> Self:
        if self.train + self.valid + (self.test or 0) > 1:
            raise ValueError("data.synthetic.train, valid and test add up to more than 1")
        if self.nodes < 2 * self.classes:
            raise ValueError("a synthetic graph needs at least two nodes for each class")
        return self


PREDICTED_SETS = ("all", "labelled")  # the values of `predict_for` that are no paths


def _nodes_or_path(given: object) -> object:
    return given if given in PREDICTED_SETS else to_path(given)


class DataConfig(Section):
    name: str | None = None
    synthetic: SyntheticConfig = SyntheticConfig()
    root: PathOrBucket | None = None
    mirror: Annotated[str, Field(pattern="^https?://")] | None = None
    nodes: OneOrMorePaths | None = None
    edges: OneOrMorePaths | None = None
    graphs: OneOrMorePaths | None = None
    header: Cells = None  # () says that the first row is a header, whatever it looks like
    node_header: Cells = None
    id: str = "id"
    text: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] = ("text",)
    label: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] = ("label",)
    unlabelled: Cells = None
    positive: Annotated[str | None, BeforeValidator(_cell)] = None
    exact_labels: bool = False
    regression: bool | None = None
    targets: Annotated[tuple[str, ...], OneOrMore] = ()
    split: str | None = "split"
    src: str = "src"
    dst: str = "dst"
    graph: str = "graph"
    smiles: str | None = None
    split_by: Literal["column", "random", "time", "group", "scaffold", "size"] | None = None
    split_shares: Annotated[tuple[Positive, Fraction] | None, BeforeValidator(_listed)] = None
    inductive: bool = False
    isolate_held_out: bool = False
    selection_bias: Annotated[Literal["light", "medium", "heavy"] | None, NoneByName] = None
    labels_per_class: PositiveInt | None = None
    environment: Annotated[str | None, NoneByName] = None
    bias: Fraction = 0.9
    scale: Annotated[float, Field(gt=0, le=1000)] = 1.0
    split_seed: NonNegativeInt | None = None
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    sequences: PathOrBucket | None = None
    node_features: Annotated[tuple[str, ...], OneOrMore] = ()
    edge_features: Annotated[tuple[str, ...], OneOrMore] = ()
    edge_weight: Annotated[str | None, NoneByName] = "auto"
    edge_time: Annotated[str | None, NoneByName] = "auto"
    repeated_edges: Literal["mean", "first"] = "mean"
    robust_scaling: bool = True
    directed: bool = False
    predict_for: Annotated[
        Literal["all", "labelled"] | AnyPath, PlainValidator(_nodes_or_path), PlainSerializer(str)
    ] = "all"

    @property
    def spec(self) -> DatasetSpec:
        return find_dataset(self.name) or TABLES

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_datasets(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        defaults = (find_dataset(given.get("name")) or TABLES).defaults
        given = {**defaults, **given}
        is_molecules = "smiles" in defaults or (given.get("graphs") and not given.get("nodes"))
        return given | {"smiles": given.get("smiles") or "smiles"} if is_molecules else given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if find_dataset(self.name) is None:
            hint = suggest(str(self.name), [*DATASETS, "tu/NAME"])
            raise ValueError(f"data.name cannot be {self.name!r}. {hint}".rstrip("."))
        for file in (*each_path(self.nodes), *each_path(self.edges), *each_path(self.graphs)):
            if file_kind(file) in GRAPH_FORMATS:  # checked first: such a file replaces both tables
                check_readable(file)
        if self.name is None and not (self.graphs if self.smiles else self.edges):
            raise ValueError("data.edges is required, usually with data.nodes; or data.graphs with SMILES")
        if self.name is not None and (self.nodes or self.edges):
            raise ValueError(f"data.name is {self.name}; set it to null to read data.nodes and data.edges")
        if self.name is not None and len(each_path(self.graphs)) != (1 if self.name == "drugood" else 0):
            raise ValueError(
                "data.name=drugood needs its JSON file as data.graphs, and no other name takes one"
            )
        if self.smiles and (
            self.nodes
            or self.edges
            or self.directed
            or ((self.node_features or self.edge_features) and self.name != "python")
        ):
            raise ValueError("molecules have their own nodes, edges and features")
        for key in ("bias", "scale", "synthetic"):
            if key not in self.spec.settings and getattr(self, key) != DataConfig.model_fields[key].default:
                readers = [name for name, spec in DATASETS.items() if key in spec.settings]
                raise ValueError(f"data.{key} needs data.name={' or '.join(readers)}")
        if self.header is not None and len(self.header) == 1:
            raise ValueError("data.header needs a name for each column of the edges, such as [src,dst]")
        if self.src == self.dst:
            raise ValueError("data.src and data.dst name the same column")
        return self

    @model_validator(mode="after")
    def _can_be_split(self) -> Self:
        if self.split_by in ("time", "group") and self.split in (None, "split"):
            raise ValueError(
                f"data.split_by={self.split_by} needs the column of each {self.split_by} as data.split"
            )
        if self.split_by == "column" and self.split is None:
            raise ValueError("data.split_by=column needs data.split")
        if self.split_by == "scaffold" and not self.smiles:
            raise ValueError("data.split_by=scaffold needs molecules")
        if self.split_shares and sum(self.split_shares) >= 1:
            raise ValueError("data.split_shares, of validation and test, must leave some for training")
        return self

    @model_validator(mode="after")
    def _fits_a_published_dataset(self) -> Self:
        if not self.spec.files:
            if (self.root and "root" not in self.spec.settings) or self.mirror:
                raise ValueError("data.root and data.mirror are for published datasets, such as OGB's")
            return self
        fixed = ["id", "text", "label", "split", "src", "dst", "label_separator", "sequences", "edge_weight"]
        if self.spec.split:
            fixed += ["split_by", "split_shares", "inductive", "targets", "regression"]
            fixed += ["isolate_held_out", "selection_bias", "labels_per_class", "environment"]
        for key in fixed:
            if getattr(self, key) != DataConfig.model_fields[key].default:
                raise ValueError(
                    f"{self.name} has its own texts, labels and split, so data.{key} cannot be set"
                )
        offered = [f"data.{kind}_features={','.join(each)}" for kind, each in self.spec.features.items()]
        for kind, columns in {"node": self.node_features, "edge": self.edge_features}.items():
            if columns and columns != self.spec.features.get(kind):
                raise ValueError(
                    f"{self.name} " + (f"offers only {offered[0]}" if offered else "has its own features")
                )
        return self
