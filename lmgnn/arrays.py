"""The stages that compute an array with a row per node. What the cache or the checkpoint has is loaded."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property

import pyarrow as pa

from lmgnn import forward
from lmgnn.columns import hops_of, passed_on_of, votes_of
from lmgnn.data.dataset import Dataset
from lmgnn.errors import UserError
from lmgnn.methods.pseudo_labels import Labels
from lmgnn.models.fingerprint import Fingerprint
from lmgnn.models.tokens import Tokens
from lmgnn.results.checkpoint import Checkpoint
from lmgnn.results.display import Display
from lmgnn.results.node_file import EMBEDDING, PASSED_ON, STATE, TIME, VOTES
from lmgnn.results.phase import Model
from lmgnn.runtime.group import Draining, Group
from lmgnn.storage.cache import Cache
from lmgnn.storage.digest import digest
from lmgnn.storage.shelf import Item, Shelf
from lmgnn.store import Array, DealtRows, Rows, Stored, row_shards
from lmgnn.training import inference
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState, Inputs

Shards = Iterable[Stored[Array]]


@dataclass(frozen=True)
class Kept:
    """Where work is saved: the run's own in the checkpoint, and what others can use in the cache."""

    checkpoint: Checkpoint
    cache: Cache | None = None

    def state(self) -> object:
        """It changes whenever more is saved."""
        return self.checkpoint.names(), self.cache and self.cache.saves


class Arrays:
    def __init__(self, group: Group, data: Dataset, gold: Labels, kept: Kept, display: Display) -> None:
        self.group, self.config, self.display = group, group.config, display
        self.checkpoint, self.cache = kept.checkpoint, kept.cache
        self.data, self.num_nodes = data, data.graph.num_nodes
        self.shards = row_shards(self.num_nodes)
        self.graph = group.put(data.graph)
        self.encoder = None if data.texts is None else self._load_encoder()
        stored = {key: group.put(graph) for key, graph in {id(g): g for g in data.messages.values()}.items()}
        self.inputs = Inputs(
            self.graph,
            tokens=None if data.texts is None else self._tokenize(data.texts),
            node_features=None if data.node_features is None else Rows.of(data.node_features, group.put),
            votes=self._label_votes(gold) if self.config.gnn.label_hops else None,
            pairs=group.put(data.pairs) if data.pairs else None,
            graph_starts=None if data.graph_starts is None else group.put(data.graph_starts),
            messages={split: stored[id(graph)] for split, graph in data.messages.items()},
            visible=gold.visible,
            environments=None if data.environments is None else group.put(data.environments),
            sides=None if data.sides is None else group.put(data.sides),
        )

    def embed(self, phase: int, encoder: Stored[Weights] | None) -> Rows:
        """With the weights that this phase ended on, or as pretrained."""
        if self.inputs.tokens is None:
            assert self.inputs.node_features is not None
            return self.inputs.node_features

        def compute(numbers: list[int]) -> Shards:
            return self.group.map(inference.embed, [self.shards[n] for n in numbers], self.inputs, encoder)

        shelf = self.checkpoint if encoder else self._shared("embeddings", self._embeddings_key)
        return self._kept("embed", shelf, f"phase{phase}-embeddings", compute)

    def hop_features(self, vectors: Rows, pretrained: bool) -> Rows:
        """[nodes, hops + 1, width]: X, PX, ..., P^hops X."""
        hops, graph = self.config.gnn.hops, self.data.graph
        if pretrained and self.cache and self.cache.writable:
            shelf = self.cache.shelf("hops", self._embeddings_key, graph.offsets, graph.neighbours, hops)
            compute = _from_whole(lambda: hops_of(self.group, self.graph, vectors, hops, DealtRows))
            return self._kept("hop features", shelf, "hops", compute, DealtRows)
        with self.stage("hop features"):
            return hops_of(self.group, self.graph, vectors, hops, DealtRows)

    def hop_labels(self, labels: Labels) -> Rows:
        """[nodes, hops + 1, classes]: Y, PY, ..., P^hops Y."""
        with self.stage("hop labels"):
            rows = self.rows(self.group.map(inference.label_rows, self.shards, labels))
            return hops_of(self.group, self.graph, rows, self.config.ld.hops)

    def logits(self, phase: int, state: GNNState, features: Callable[[], Rows]) -> Rows:
        """The GNN's, for every example. `features` is called only if the checkpoint lacks them."""
        compute = _from_whole(lambda: self._logits(state, features()))
        return self._kept(
            "infer", self.checkpoint, f"phase{phase}-logits", compute, count=self.data.num_examples
        )

    def logits_alone(self, state: GNNState, vectors: Rows) -> Rows:
        """Those without message passing."""
        outputs = forward.alone(self.group, state, vectors)
        if self.inputs.pairs:
            return forward.of_pairs(self.group, state, self.inputs.pairs, lambda period: outputs)
        return outputs

    def to_save(self, model: Model, gold: Labels) -> dict[str, Rows]:
        """What prediction needs beside the embeddings, by column of nodes.arrow; or the graphs' vectors."""
        if self.data.level == "graph":
            return {
                EMBEDDING: forward.of_graphs(
                    self.group, replace(model.gnn, headless=True), self.inputs, model.vectors
                )
            }
        columns = {EMBEDDING: model.vectors} | (model.blend.smoothed if model.blend else {})
        if self.data.times is not None:
            columns[TIME] = Rows.of(self.data.times[:, None])
        if self.inputs.votes is not None:
            columns |= {
                VOTES: self.inputs.votes,
                PASSED_ON: passed_on_of(self.group, self.graph, gold, self.num_nodes),
            }
        if self.data.level == "link" and model.predictor == "gnn":
            columns[STATE] = forward.of_nodes(self.group, model.gnn, self.graph, model.vectors)
        elif self.data.level == "link":
            columns[STATE] = forward.alone(self.group, model.gnn, model.vectors)
        return columns

    def rows(self, shards: Shards) -> Rows:
        return Rows(list(shards), self.num_nodes)

    def text_shards(self) -> Draining[pa.Array]:
        assert self.data.texts is not None
        return forward.text_shards(self.data.texts)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer = self.group.watcher
        with self.display.stage(name) as self.group.watcher:
            yield
        self.group.watcher = outer

    def _logits(self, state: GNNState, x: Rows) -> Rows:
        group, inputs = self.group, self.inputs
        if inputs.graph_starts is not None:
            return forward.of_graphs(group, state, inputs, x)
        if inputs.pairs is None:
            return forward.of_nodes(group, state, self.graph, x, inputs.votes)
        states = cache(lambda graph: forward.of_nodes(group, state, graph, x))
        return forward.of_pairs(
            group, state, inputs.pairs, lambda period: states(inputs.graph_of_period(period))
        )

    def _load_encoder(self) -> Fingerprint:
        """On every worker, so that one that cannot reach it, or has another version, is found at once."""
        with self.stage("load encoder"):
            found = [
                each.get() for each in self.group.deal(inference.describe_encoder, range(self.group.size))
            ]
        if len({each.content for each in found}) > 1:
            raise UserError(f"The workers' machines have different versions of {self.config.encoder.name}.")
        self.checkpoint.expect({"digests.encoder": found[0].content})
        self.display.say(f"Encoder: {found[0].description}.")
        return found[0]

    def _tokenize(self, texts: pa.Array) -> Stored[Tokens]:
        shelf, name = self._shared("tokens", self._tokens_key), "phase0-tokens"
        if item := shelf.find(name):
            tokens = Tokens(item.arrays["ids"], item.arrays["offsets"], item.facts["truncated"])
        else:
            with self.stage("tokenize"):
                parts = self.text_shards()
                tokens = Tokens.join([part.get() for part in self.group.map(inference.tokenize, parts)])
            shelf.save(
                name, Item({"ids": tokens.ids, "offsets": tokens.offsets}, {"truncated": tokens.truncated})
            )
        if self.encoder and 2 * (tokens.ids == self.encoder.unknown_token).sum() > len(tokens.ids):
            raise UserError(
                f"{self.config.encoder.name} reads most tokens of these texts as unknown. Set encoder.name "
                "to a model for their language, or for proteins to one such as facebook/esm2_t6_8M_UR50D."
            )
        if tokens.truncated:
            limit = self.config.encoder.max_length * self.config.encoder.windows
            self.display.say(
                f"{tokens.truncated:,} of {len(texts):,} texts are cut to {limit} tokens. "
                "encoder.max_length and encoder.windows raise that."
            )
        return self.group.put(tokens)

    def _label_votes(self, gold: Labels) -> Rows:
        compute = _from_whole(lambda: votes_of(self.group, self.graph, gold, self.num_nodes))
        return self._kept("label votes", self.checkpoint, "phase0-votes", compute)

    def _kept(
        self,
        stage: str,
        shelf: Shelf,
        name: str,
        compute: Callable[[list[int]], Shards],
        kind: type[Rows] = Rows,
        count: int | None = None,
    ) -> Rows:
        """Load the shards that `shelf` has. Compute the others, by number, and save each as it comes."""
        names = [f"{name}-{number:05}" for number in range(len(kind.cut(count or self.num_nodes)))]
        shards: dict[int, Stored[Array]] = {}
        if present := set(names) & set(shelf.names()):
            with self.display.stage(f"{stage} (loaded)") as watch:
                for number, each in enumerate(names):
                    if each in present and (item := shelf.load(each)):
                        shards[number] = self.group.place(number, item.arrays["rows"])
                    watch((number + 1) / len(names), "")
        if missing := [number for number in range(len(names)) if number not in shards]:
            with self.stage(stage):
                for number, shard in zip(missing, compute(missing), strict=True):
                    shelf.save(names[number], Item({"rows": shard.get()}))
                    shards[number] = shard
        return kind([shards[number] for number in range(len(names))], count or self.num_nodes)

    def _shared(self, kind: str, key: str) -> Shelf:
        return self.cache.shelf(kind, key) if self.cache and self.cache.writable else self.checkpoint

    @cached_property
    def _tokens_key(self) -> str:
        config = self.config.encoder
        return digest(
            self.data.texts, self.encoder and self.encoder.tokenizer, config.max_length, config.windows
        )

    @cached_property
    def _embeddings_key(self) -> str:
        return digest(self._tokens_key, self.encoder and vars(self.encoder), self.data.node_features)


def _from_whole(compute: Callable[[], Rows]) -> Callable[[list[int]], Shards]:
    """For an array whose shards cannot be computed apart."""
    return lambda numbers: map(compute().shards.__getitem__, numbers)
