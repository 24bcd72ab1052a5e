"""The baselines, and the blend: an ensemble of a phase, the baselines and the neighbours' predictions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from lmgnn.artifacts.node_file import GUESSES, mass_of
from lmgnn.artifacts.phase import Blend, Model
from lmgnn.config import direction
from lmgnn.graph.propagation import columns_at_once, is_large
from lmgnn.inference.propagation import by_columns, cut_into_columns, nodes_with_labels, spans
from lmgnn.io.records import Record
from lmgnn.io.sharded import Array, RowSource, ShardedArray
from lmgnn.methods.ensemble import jobs as ensemble_jobs
from lmgnn.methods.ensemble.blend import BlendSteps, Round
from lmgnn.methods.ensemble.label_propagation import FAR, LABELS, NEAR, Reach, views_of
from lmgnn.methods.ensemble.linear import Linear
from lmgnn.methods.ensemble.members import EMBEDDINGS, MODEL, WORDS, EnsembleWeights, Members
from lmgnn.methods.ensemble.nearest import COPIES, SIMILAR, searched_nodes
from lmgnn.pipeline.arrays import Arrays
from lmgnn.pipeline.storage import Results
from lmgnn.training.labels import Labels
from lmgnn.training.weights import Weights, under

RESULT = "result"


@dataclass(frozen=True)
class Baseline:
    """The best member of a family of baseline predictors, with its `name` and validation score."""

    members: Members
    name: str
    valid: float = 0.0

    def take(self, nodes: Array) -> Array:
        """Return its logits [nodes, classes]."""
        return next(term for name, term in self.members.take(nodes) if name == self.name).numpy()


class Blender:
    """A run's baselines, and the blends with them. Creating it fits those on the pretrained `vectors`."""

    def __init__(self, arrays: Arrays, vectors: ShardedArray) -> None:
        self.arrays, self.group, self.pretrained, gold = arrays, arrays.group, vectors, arrays.gold
        self.examples = ensemble_jobs.BaselineData.of(gold.target, arrays.data.train, arrays.data.valid)
        with arrays.stage("text alone"):
            fitted, words = arrays.saver.results("phase0-text", arrays.predicted, self._fit_on_text)
            self.weights = fitted.arrays
            linear = self.group.put(Linear(**under(EMBEDDINGS, self.weights)))
            self.logits: dict[str, RowSource] = {
                EMBEDDINGS: ensemble_jobs.LinearRows([vectors], linear),
                **words,
            }
            self.members = Members(gold.target, arrays.graph, gold.prior, {})
            self.text = self._best(
                replace(self.members, logits={name: each}) for name, each in self.logits.items()
            )
        with arrays.stage("label propagation"):
            _, self.smoothed = arrays.saver.results(
                "phase0-labels", arrays.predicted, lambda: (Record({}), propagate(arrays, gold, LABELS))
            )
            self.shares = _without_masses(self.smoothed)
            self.propagation = self._best(
                replace(self.members, shares={name: each}) for name, each in self.shares.items()
            )

    def blend(self, name: str, model: Model, own: RowSource, to_save: bool) -> tuple[Model, ShardedArray]:
        """Fit a blend of `model`, whose logits are `own`. Return the blended model and its logits.

        Only a model `to_save` keeps the arrays from which new nodes are predicted.
        """
        predicted = self.arrays.predicted
        keeps = to_save and predicted.nodes is None
        name = name if to_save else f"{name}-scores"
        fitted, arrays = self.arrays.saver.results(name, predicted, lambda: _Fit(self).of(model, own, keeps))
        logits = arrays.pop(RESULT)
        smoothed = arrays | self.smoothed if keeps else {}
        blend = Blend(fitted.facts["first"], fitted.facts["second"], self.weights | fitted.arrays, smoothed)
        return replace(model, blend=blend), logits

    def untuned(self, pretrained: Model) -> tuple[Model, RowSource]:
        """Return the linear baseline on the pretrained embeddings as a `Model`, and its logits."""
        fitted = under(EMBEDDINGS, self.weights)
        head = self.group.put({"weight": fitted["weight"].T.copy(), "bias": fitted["bias"]})
        return replace(pretrained, head=head, predictor="linear"), self.logits[EMBEDDINGS]

    def _fit_on_text(self) -> Results:
        texts = self.arrays.inputs.texts
        linear = self.group.run_once(ensemble_jobs.fit_on_rows, self.examples, [self.pretrained])
        if texts is None:
            return Record(_named(EMBEDDINGS, linear.get())), {}
        fitted = self.group.run_once(ensemble_jobs.fit_on_words, self.examples, texts)
        weights = _named(EMBEDDINGS, linear.get()) | _named(WORDS, *fitted.get())
        return Record(weights), {WORDS: self.arrays.map(ensemble_jobs.from_words, texts, fitted)}

    def _best(self, alone: Iterable[Members]) -> Baseline:
        candidates = (Baseline(each, next(iter({**each.logits, **each.shares}))) for each in alone)
        scored = (replace(each, valid=self.arrays.score(each, "valid") or 0.0) for each in candidates)
        return max(scored, key=lambda each: direction(self.group.config.metric) * each.valid)


class _Fit(BlendSteps[ShardedArray]):
    """The training side of one blend."""

    def __init__(self, baselines: Blender) -> None:
        self.baselines, self.arrays, self.group = baselines, baselines.arrays, baselines.group
        self.leaders = [MODEL, *baselines.logits, *baselines.shares]
        self.weights: Weights = {}
        self.ensembles: dict[str, EnsembleWeights] = {}
        self.smoothed: dict[str, ShardedArray] = {}  # what a new node's neighbours must have stored

    def of(self, model: Model, own: RowSource, keeps: bool) -> Results:
        baselines, embeddings = self.baselines, [each.vectors for each in model.by_embeddings]
        logits = {MODEL: own, **baselines.logits}
        if embeddings != [baselines.pretrained]:  # so that a saved model needs no encoder but its own
            logits[EMBEDDINGS] = self.linear(EMBEDDINGS, embeddings)
        nearest = self._nearest(embeddings) if self.group.config.blend_nearest else {}
        result = self.run(replace(baselines.members, logits=logits, shares={**baselines.shares, **nearest}))
        return Record(self.weights, self.ensembles), {RESULT: result} | (self.smoothed if keeps else {})

    def combine(self, members: Members, round: Round) -> ShardedArray:
        fitted = self.group.run_once(
            ensemble_jobs.fit_weights, self.baselines.examples.valid, members, self.leaders
        )
        self.ensembles[round] = fitted.get()
        in_half = round == "first" and is_large(self.arrays.num_nodes)  # as they will propagate
        return self.arrays.map(ensemble_jobs.combine, members, self.ensembles[round], in_half)

    def propagate(self, guesses: ShardedArray, reach: Reach) -> dict[str, ShardedArray]:
        results = propagate(
            self.arrays, replace(self.arrays.gold, teacher=guesses, pseudo_weight=1.0, visible=None), reach
        )
        if reach == FAR:
            self.smoothed = {GUESSES: guesses, **results}
        return _without_masses(results)

    def linear(self, name: str, inputs: list[ShardedArray]) -> RowSource:
        model = self.group.run_once(ensemble_jobs.fit_on_rows, self.baselines.examples, inputs)
        self.weights |= _named(name, model.get())
        return ensemble_jobs.LinearRows(inputs, model)

    def _nearest(self, embeddings: list[ShardedArray]) -> dict[str, ShardedArray]:
        predicted = self.arrays.predicted
        nodes = self.weights[f"{SIMILAR}.nodes"] = searched_nodes(
            self.arrays.data.train.rows, predicted.count
        )
        known = self.group.run_once(ensemble_jobs.known_nodes, nodes, self.arrays.gold, embeddings)
        shards = self.group.scatter(ensemble_jobs.from_nearest, 2, predicted.shards(), embeddings, known)
        return dict(zip((SIMILAR, COPIES), map(predicted.array, zip(*shards, strict=True)), strict=True))


def propagate(arrays: Arrays, labels: Labels, reach: Reach) -> dict[str, ShardedArray]:
    """Return each class's share around each predicted node by name, and beyond one hop also their masses."""
    group, count, with_masses = arrays.group, arrays.num_nodes, reach != NEAR
    columns = spans(labels.target.width, columns_at_once(count) - 1)  # each block adds the mass
    blocks = cut_into_columns(
        group, ensemble_jobs.FilledLabels(labels, count), nodes_with_labels(group, labels), columns
    )
    names = [name for _, names in views_of(arrays.data.views, reach) for name in names]
    names = [each for name in names for each in (name, mass_of(name))] if with_masses else names
    job = ensemble_jobs.propagate_label_columns
    results = by_columns(
        group, job, blocks, arrays.predicted, len(names), arrays.graph, labels, reach, with_masses
    )
    return dict(zip(names, results, strict=True))


def _without_masses(results: dict[str, ShardedArray]) -> dict[str, ShardedArray]:
    return {name: each for name, each in results.items() if not name.startswith(mass_of(""))}


def _named(prefix: str, *parts: object) -> Weights:
    return {f"{prefix}.{name}": array for part in parts for name, array in vars(part).items()}
