"""The cheap baselines, and the blend of a phase with them and with its neighbours' predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lmgnn.artifacts.node_file import GUESSES, mass_of
from lmgnn.artifacts.phase import Blend, Model
from lmgnn.config import direction
from lmgnn.inference.propagation import by_columns
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.methods.ensemble import jobs as ensemble_jobs
from lmgnn.methods.ensemble.label_propagation import FAR, LABELS, NEAR, Reach, spreads
from lmgnn.methods.ensemble.members import EMBEDDINGS, MODEL, PATTERN, WORDS, EnsembleWeights, Members
from lmgnn.nn.backbones.base import Shape
from lmgnn.pipeline.arrays import Arrays
from lmgnn.training.labels import Labels
from lmgnn.training.weights import Weights, under
from lmgnn.training.worker import GNNState

MAX_PATTERN_CLASSES = 1000  # that model has a weight for each pair of classes


@dataclass(frozen=True)
class Baseline:
    """Some cheap predictors of one kind. The one with the best validation score counts."""

    terms: Members
    name: str
    valid: float

    def take(self, nodes: Array) -> Array:
        """Its logits."""
        return next(term for name, term in self.terms.take(nodes) if name == self.name).numpy()


class Blender:
    """It scores the baselines at once, from the pretrained `vectors`."""

    def __init__(self, arrays: Arrays, gold: Labels, vectors: ShardedArray) -> None:
        self.arrays, self.group, self.data, self.gold = arrays, arrays.group, arrays.data, gold
        self.examples = ensemble_jobs.BaselineData.of(gold.task, self.data.train, self.data.valid)
        self.pretrained, self.weights = vectors, dict[str, Array]()
        none = Members(gold.task, arrays.graph, gold.prior, {})
        with arrays.stage("text alone"):
            text = {EMBEDDINGS: self._linear(EMBEDDINGS, [vectors], self.weights)} | self._words()
            self.text = self._best(replace(none, logits=text), list(text))
        with arrays.stage("label propagation"):
            shares = self._spread(gold, LABELS)
            self.propagation = self._best(replace(none, shares=shares), list(shares))

    def blend(self, model: Model, own: ShardedArray) -> tuple[Model, ShardedArray]:
        """Pool the predictions of each node, spread them with the known labels, and pool again."""
        weights, logits = dict(self.weights), {MODEL: own, **self.text.terms.logits}
        if model.vectors is not self.pretrained:  # so that a saved model needs one encoder only
            logits[EMBEDDINGS] = self._linear(EMBEDDINGS, [model.vectors], weights)
        terms = replace(self.propagation.terms, logits=logits)
        leaders = [*logits, *terms.shares]
        first, guesses = self._pool(terms, leaders)

        labels = replace(self.gold, teacher=guesses, pseudo_weight=1.0, visible=None)
        near, far = self._spread(labels, NEAR), self._spread(labels, FAR)
        if self.gold.task.width <= MAX_PATTERN_CLASSES:
            logits = logits | {PATTERN: self._linear(PATTERN, list(near.values()), weights)}
        second, result = self._pool(
            replace(terms, logits=logits, shares={**terms.shares, **near, **far}), leaders
        )
        smoothed = {GUESSES: guesses, **terms.shares, **far}
        smoothed |= self._masses(self.gold, LABELS) | self._masses(labels, FAR)
        return replace(model, blend=Blend(first, second, weights, smoothed)), result

    def untuned(self, shape: Shape) -> tuple[Model, ShardedArray]:
        """The linear model on the pretrained embeddings, as a phase would leave it."""
        fitted = under(EMBEDDINGS, self.weights)
        head = self.group.put({"weight": fitted["weight"].T.copy(), "bias": fitted["bias"]})
        model = Model(self.pretrained, GNNState(shape), None, head, "linear")
        return model, self.text.terms.logits[EMBEDDINGS]

    def _spread(self, labels: Labels, reach: Reach) -> dict[str, ShardedArray]:
        shares: dict[str, ShardedArray] = {}
        for view, names in spreads(self.data.graph, reach):
            results = by_columns(
                self.group,
                ensemble_jobs.spread_columns,
                labels.task.width,
                self.arrays.num_nodes,
                *(self.arrays.graph, view, labels, reach),
                results=len(names),
            )
            shares |= zip(names, results, strict=True)
        return shares

    def _masses(self, labels: Labels, reach: Reach) -> dict[str, ShardedArray]:
        views, names = zip(*spreads(self.data.graph, reach), strict=True)
        results = self.group.map(ensemble_jobs.masses, views, self.arrays.graph, labels, reach)
        return {
            mass_of(name): ShardedArray.of(mass)
            for each, result in zip(names, results, strict=True)
            for name, mass in zip(each, result.get(), strict=True)
        }

    def _linear(self, name: str, inputs: Sequence[ShardedArray], weights: Weights) -> ShardedArray:
        """The logits of a linear model on `inputs`. Its weights go into `weights`."""
        (model,) = self.group.map(ensemble_jobs.fit_on_rows, [self.examples], inputs)
        weights |= _named(name, model.get())
        return self.arrays.rows(self.group.map(ensemble_jobs.from_rows, self.arrays.shards, inputs, model))

    def _words(self) -> dict[str, ShardedArray]:
        if (texts := self.data.texts) is None:
            return {}
        parts = [texts.take(part.rows) for part in (self.examples.train, self.examples.valid)]
        (fitted,) = self.group.map(ensemble_jobs.fit_on_words, [parts], self.examples)
        self.weights |= _named(WORDS, *fitted.get())
        return {
            WORDS: self.arrays.rows(
                self.group.map(ensemble_jobs.from_words, self.arrays.text_shards(), fitted)
            )
        }

    def _pool(self, terms: Members, leaders: list[str]) -> tuple[EnsembleWeights, ShardedArray]:
        (mixture,) = (
            each.get()
            for each in self.group.map(ensemble_jobs.fit_weights, [self.examples.valid], terms, leaders)
        )
        return mixture, self.arrays.rows(
            self.group.map(ensemble_jobs.pool, self.arrays.shards, terms, mixture)
        )

    def _best(self, terms: Members, names: list[str]) -> Baseline:
        valid, metric = self.data.valid, self.group.config.metric
        scores = {
            name: terms.task.merit(metric, term.numpy(), valid.labels)
            for name, term in terms.take(valid.rows)
        }
        name = max(names, key=scores.__getitem__)
        return Baseline(terms, name, direction(metric) * scores[name])


def _named(prefix: str, *parts: object) -> Weights:
    return {f"{prefix}.{name}": array for part in parts for name, array in vars(part).items()}
