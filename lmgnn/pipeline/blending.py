"""The baselines, and the blend: an ensemble of a phase, the baselines and the neighbours' predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lmgnn.artifacts.node_file import GUESSES, mass_of
from lmgnn.artifacts.phase import Blend, Model
from lmgnn.config import direction
from lmgnn.inference.propagation import by_columns
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.methods.ensemble import jobs as ensemble_jobs
from lmgnn.methods.ensemble.blend import BlendSteps, Round
from lmgnn.methods.ensemble.label_propagation import FAR, LABELS, Reach, views_of
from lmgnn.methods.ensemble.members import EMBEDDINGS, MODEL, WORDS, Members
from lmgnn.methods.ensemble.nearest import COPIES, SIMILAR, searched_nodes
from lmgnn.pipeline.arrays import Arrays
from lmgnn.training.labels import Labels
from lmgnn.training.weights import Weights, under


@dataclass(frozen=True)
class Baseline:
    """A family of baseline predictors, with the `name` and validation score of its best member."""

    members: Members
    name: str
    valid: float

    def take(self, nodes: Array) -> Array:
        """Return the best member's logits [nodes, classes]."""
        return next(term for name, term in self.members.take(nodes) if name == self.name).numpy()


class Blender(BlendSteps[ShardedArray]):
    """The training side of the blend. Creating it fits the baselines on the pretrained `vectors`."""

    def __init__(self, arrays: Arrays, gold: Labels, vectors: ShardedArray) -> None:
        self.arrays, self.group, self.data, self.gold = arrays, arrays.group, arrays.data, gold
        self.examples = ensemble_jobs.BaselineData.of(gold.target, self.data.train, self.data.valid)
        self.pretrained, self.weights = vectors, dict[str, Array]()
        none = Members(gold.target, arrays.graph, gold.prior, {})
        with arrays.stage("text alone"):
            text = {EMBEDDINGS: self._linear(EMBEDDINGS, [vectors], self.weights)} | self._words()
            self.text = self._best(replace(none, logits=text), list(text))
        with arrays.stage("label propagation"):
            shares = self._propagate(gold, LABELS)
            self.propagation = self._best(replace(none, shares=shares), list(shares))

    def blend(self, model: Model, own: ShardedArray) -> tuple[Model, ShardedArray]:
        """Fit a blend of `model`, whose logits are `own`. Return the blended model and its logits."""
        logits, shares = {MODEL: own, **self.text.members.logits}, self.propagation.members.shares
        self._fitted = Blend({}, {}, dict(self.weights), {})
        self._leaders = [*logits, *shares]
        embeddings = [each.vectors for each in model.by_embeddings]
        if embeddings != [self.pretrained]:  # so that a saved model needs no encoder but its own
            logits[EMBEDDINGS] = self.linear(EMBEDDINGS, embeddings)
        nearest = self._nearest(embeddings) if self.group.config.blend_nearest else {}
        result = self.run(replace(self.propagation.members, logits=logits, shares={**shares, **nearest}))
        self._fitted.smoothed.update({**shares, **self._masses(self.gold, LABELS)})
        return replace(model, blend=self._fitted), result

    def combine(self, members: Members, round: Round) -> ShardedArray:
        (fitted,) = self.group.map(ensemble_jobs.fit_weights, [self.examples.valid], members, self._leaders)
        getattr(self._fitted, round).update(fitted.get())
        return self.arrays.rows(
            self.group.map(ensemble_jobs.combine, self.arrays.shards, members, fitted.get())
        )

    def propagate(self, guesses: ShardedArray, reach: Reach) -> dict[str, ShardedArray]:
        labels = replace(self.gold, teacher=guesses, pseudo_weight=1.0, visible=None)
        shares = self._propagate(labels, reach)
        if reach == FAR:  # a new node's shares within one hop need nothing stored
            self._fitted.smoothed.update({GUESSES: guesses, **shares, **self._masses(labels, reach)})
        return shares

    def linear(self, name: str, inputs: list[ShardedArray]) -> ShardedArray:
        return self._linear(name, inputs, self._fitted.weights)

    def untuned(self, pretrained: Model) -> tuple[Model, ShardedArray]:
        """Return the linear baseline on the pretrained embeddings as a `Model`, and its logits."""
        fitted = under(EMBEDDINGS, self.weights)
        head = self.group.put({"weight": fitted["weight"].T.copy(), "bias": fitted["bias"]})
        return replace(pretrained, head=head, predictor="linear"), self.text.members.logits[EMBEDDINGS]

    def _propagate(self, labels: Labels, reach: Reach) -> dict[str, ShardedArray]:
        shares: dict[str, ShardedArray] = {}
        for view, names in views_of(self.data.graph, reach):
            results = by_columns(
                self.group,
                ensemble_jobs.propagate_label_columns,
                labels.target.width,
                self.arrays.num_nodes,
                *(self.arrays.graph, view, labels, reach),
                results=len(names),
            )
            shares |= zip(names, results, strict=True)
        return shares

    def _masses(self, labels: Labels, reach: Reach) -> dict[str, ShardedArray]:
        views, names = zip(*views_of(self.data.graph, reach), strict=True)
        results = self.group.map(ensemble_jobs.masses, views, self.arrays.graph, labels, reach)
        return {
            mass_of(name): ShardedArray.of(mass)
            for each, result in zip(names, results, strict=True)
            for name, mass in zip(each, result.get(), strict=True)
        }

    def _linear(self, name: str, inputs: Sequence[ShardedArray], weights: Weights) -> ShardedArray:
        """Fit a linear model on `inputs`, add its parameters to `weights`, and return its logits."""
        (model,) = self.group.map(ensemble_jobs.fit_on_rows, [self.examples], inputs)
        weights |= _named(name, model.get())
        return self.arrays.rows(self.group.map(ensemble_jobs.from_rows, self.arrays.shards, inputs, model))

    def _nearest(self, embeddings: list[ShardedArray]) -> dict[str, ShardedArray]:
        nodes = searched_nodes(self.data.train.rows, self.arrays.num_nodes)
        self._fitted.weights[f"{SIMILAR}.nodes"] = nodes
        (known,) = self.group.map(ensemble_jobs.known_nodes, [nodes], self.gold, embeddings)
        shards = self.group.scatter(ensemble_jobs.from_nearest, 2, self.arrays.shards, embeddings, known)
        return dict(zip((SIMILAR, COPIES), map(self.arrays.rows, zip(*shards, strict=True)), strict=True))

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

    def _best(self, members: Members, names: list[str]) -> Baseline:
        valid, metric = self.data.valid, self.group.config.metric
        scores = {
            name: members.target.merit(metric, term.numpy(), valid.labels)
            for name, term in members.take(valid.rows)
        }
        name = max(names, key=scores.__getitem__)
        return Baseline(members, name, direction(metric) * scores[name])


def _named(prefix: str, *parts: object) -> Weights:
    return {f"{prefix}.{name}": array for part in parts for name, array in vars(part).items()}
