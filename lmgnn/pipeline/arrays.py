"""The stages that compute an array with a row per node, or load it from the cache or the checkpoint."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import pyarrow as pa

from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.config import Config, EncoderConfig
from lmgnn.data.dataset import Dataset
from lmgnn.distributed.group import ConsumedList, Group
from lmgnn.errors import UserError
from lmgnn.inference import encoding, forward, jobs
from lmgnn.inference.propagation import hops_of, votes_of
from lmgnn.io.cache import Cache
from lmgnn.io.digest import digest
from lmgnn.io.memory import memory_bytes
from lmgnn.io.sharded import Array, Ragged, Ref, ShardedArray, ShardedRagged, StridedArray, row_shards
from lmgnn.io.tensor_store import Record, TensorStore
from lmgnn.nn.encoders.files import model_files
from lmgnn.nn.encoders.fingerprint import Fingerprint
from lmgnn.nn.encoders.tokens import Tokens
from lmgnn.report.console import ConsoleLog
from lmgnn.tasks.task import Task, task_class
from lmgnn.training.labels import Labels
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState, Inputs

Shards = Iterable[Ref[Array]]
STATES_SHARE = 0.1  # of the machine's memory, the most that the frozen layers' output may take


@dataclass(frozen=True)
class RunStorage:
    """Where a run saves work: the checkpoint for its own, and the cache for what other runs can reuse."""

    checkpoint: Checkpoint
    cache: Cache | None = None

    def state(self) -> object:
        """Return a value that changes whenever more work is saved, to detect progress between failures."""
        return self.checkpoint.names(), self.cache and self.cache.saves


class Arrays:
    """A run's per-node arrays. Creating it loads the encoder, tokenises, and sends workers the graph."""

    def __init__(
        self, group: Group, data: Dataset, gold: Labels, storage: RunStorage, display: ConsoleLog
    ) -> None:
        self.group, self.display, self.gold = group, display, gold
        self.checkpoint, self.cache = storage.checkpoint, storage.cache
        self.data, self.num_nodes = data, data.graph.num_nodes
        self.shards = row_shards(self.num_nodes)
        self.graph = group.put(data.graph)
        stored = {key: group.put(graph) for key, graph in {id(g): g for g in data.messages.values()}.items()}
        self.inputs = Inputs(
            self.graph,
            node_features=None
            if data.node_features is None
            else ShardedArray.of(data.node_features, group.put),
            messages={split: stored[id(graph)] for split, graph in data.messages.items()},
            structure=group.put(data.structure()),
        )
        self.encoder: Fingerprint | None = None
        self._load_texts("")
        if self.config.gnn.label_hops:
            self.inputs = replace(self.inputs, votes=self._label_votes(gold))

    @property
    def config(self) -> Config:
        return self.group.config

    @property
    def task(self) -> Task:
        return task_class(self.config)(self.group, self.data, self.inputs, self.gold)

    def using(self, **settings: Any) -> Self:
        """Return these arrays with top-level settings replaced, which must leave the tokens as they are."""
        twin = copy(self)
        twin.group = self.group.using(**settings)
        return twin

    def of_another_encoder(self, config: EncoderConfig, number: int) -> Self:
        twin = self.using(encoder=config)
        twin._load_texts(f"-{number}")
        vars(twin).pop("embedding_seconds", None)
        return twin

    def embed(
        self,
        phase: int,
        encoder: Ref[Weights] | None,
        states: Callable[[], ShardedRagged | None] = lambda: None,
    ) -> ShardedArray:
        """Return the embeddings [nodes, width] under the `encoder` weights of `phase`, or pretrained if None.

        Without texts, return the node features.
        """
        if self.inputs.tokens is None:
            assert self.inputs.node_features is not None
            return self.inputs.node_features

        def compute(numbers: list[int]) -> Shards:
            shards = [self.shards[n] for n in numbers]
            if encoder is not None or not self._keeps_states:
                yield from self.group.map(encoding.embed, shards, self.inputs, encoder, states())
                return
            job = partial(encoding.embed_keeping_states, inputs=self.inputs)
            for number, (rows, kept) in zip(
                numbers, self.group.stream(job, 2, shards, [None] * len(shards)), strict=True
            ):
                self._states[number] = kept
                yield rows

        is_own = encoder or self.config.rehearsal
        store = self.checkpoint if is_own else self._shared("embeddings", self._embeddings_key)
        name = f"phase{phase}-embeddings" + self._suffix * (store is self.checkpoint)
        return self._load_or_compute("embed", store, name, compute)

    @cached_property
    def embedding_seconds(self) -> float:
        """Estimate the time to embed every text, from a sample."""
        if self.inputs.tokens is None:
            return 0.0
        (each,) = self.group.map_by_rank(encoding.seconds_per_text, [0], self.inputs.tokens)
        return each.get() * self.num_nodes / self.group.size

    def frozen_states(self) -> ShardedRagged | None:
        """Return the output of the encoder's frozen layers for every token, or None if it is not kept."""
        if not self._keeps_states:
            return None
        if missing := [number for number in range(len(self.shards)) if number not in self._states]:
            with self.stage("frozen layers"):
                shards = [self.shards[number] for number in missing]
                self._states.update(
                    zip(
                        missing,
                        self.group.map(encoding.frozen_states, shards, self.inputs, None),
                        strict=True,
                    )
                )
        return ShardedRagged([self._states[number] for number in range(len(self.shards))], self.num_nodes)

    def hop_features(self, vectors: ShardedArray, pretrained: bool) -> ShardedArray:
        """Return X, PX, ..., P^hops X as [nodes, hops + 1, width]. Only `pretrained` ones are cached."""
        hops, graph = self.config.gnn.hops, self.data.graph
        if pretrained and self.cache and self.cache.writable and not self.config.rehearsal:
            store = self.cache.store("hops", self._embeddings_key, graph.offsets, graph.neighbours, hops)
            compute = _from_whole(lambda: hops_of(self.group, self.graph, vectors, hops, StridedArray))
            return self._load_or_compute("hop features", store, "hops", compute, StridedArray)
        with self.stage("hop features"):
            return hops_of(self.group, self.graph, vectors, hops, StridedArray)

    def hop_labels(self, labels: Labels) -> ShardedArray:
        """Return Y, PY, ..., P^hops Y as [nodes, hops + 1, classes]."""
        with self.stage("hop labels"):
            rows = self.rows(self.group.map(jobs.label_rows, self.shards, labels))
            return hops_of(self.group, self.graph, rows, self.config.ld.hops)

    def logits(self, phase: int, state: GNNState, features: Callable[[], ShardedArray]) -> ShardedArray:
        """Return the GNN's logits [examples, outputs]. `features` is called only if they are not saved."""
        compute = _from_whole(lambda: self.task.predict(state, features()))
        return self._load_or_compute(
            "infer", self.checkpoint, f"phase{phase}-logits", compute, count=self.data.num_examples
        )

    def rows(self, shards: Shards) -> ShardedArray:
        return ShardedArray(list(shards), self.num_nodes)

    def text_shards(self) -> ConsumedList[pa.Array]:
        assert self.data.texts is not None
        return forward.text_shards(self.data.texts)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a stage, and send the workers' progress to its display."""
        outer = self.group.on_progress
        with self.display.stage(name) as self.group.on_progress:
            yield
        self.group.on_progress = outer

    def _load_texts(self, suffix: str) -> None:
        """Load the config's encoder and tokenise. `suffix` sets its records apart in the checkpoint."""
        self._suffix, self._states, texts = suffix, dict[int, Ref[Ragged]](), self.data.texts
        self._keeps_states = False
        if texts is not None:
            self.encoder, config = self._load_encoder(texts), self.config.encoder
            self._tokens_key = digest(texts, self.encoder.tokenizer, config.max_length, config.windows)
            self.inputs = replace(self.inputs, tokens=self.group.put(tokens := self._tokenize(texts)))
            size, method = (
                self.encoder.state_bytes * (len(tokens.ids) + 2 * len(texts)),
                self.config.method_spec,
            )
            are_read = method.tunes_encoder and not (suffix or self.config.rehearsal)
            self._keeps_states = are_read and 0 < size < STATES_SHARE * memory_bytes()
        identity = self.encoder and (self._tokens_key, self.encoder.weights, self.encoder.arithmetic)
        self._embeddings_key = digest(identity, self.data.node_features)

    def _load_encoder(self, texts: pa.Array) -> Fingerprint:
        """Load the encoder on every worker, and settle `encoder.int8`.

        Workers on other machines get its files from the driver.
        """
        group, ranks, config = self.group, range(self.group.size), self.config.encoder
        with self.stage("load encoder"):
            if group.spans_machines:
                group.map_by_rank(encoding.receive_encoder, ranks, group.put(model_files(config)))
            sample = encoding.int8_sample(texts)
            int8 = all(each.get() for each in group.map_by_rank(encoding.suits_int8, ranks, sample))
            self.group = group.using(encoder=config.model_copy(update={"int8": int8}))
            found = [each.get() for each in self.group.map_by_rank(encoding.describe_encoder, ranks)]
        self.checkpoint.expect({f"digests.encoder{self._suffix}": found[0].content})
        self.display.say(*dict.fromkeys(f"Encoder: {each.description}." for each in found))
        return found[0]

    def _tokenize(self, texts: pa.Array) -> Tokens:
        store = self._shared("tokens", self._tokens_key)
        name = "phase0-tokens" + self._suffix * (store is self.checkpoint)
        if record := store.find(name):
            tokens = Tokens(record.arrays["ids"], record.arrays["offsets"], record.facts["truncated"])
        else:
            with self.stage("tokenize"):
                parts = self.text_shards()
                tokens = Tokens.join([part.get() for part in self.group.map(encoding.tokenize, parts)])
            store.save(
                name, Record({"ids": tokens.ids, "offsets": tokens.offsets}, {"truncated": tokens.truncated})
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
        return tokens

    def _label_votes(self, gold: Labels) -> ShardedArray:
        compute = _from_whole(lambda: votes_of(self.group, self.graph, gold, self.num_nodes))
        return self._load_or_compute("label votes", self.checkpoint, "phase0-votes", compute)

    def _load_or_compute(
        self,
        stage: str,
        store: TensorStore,
        name: str,
        compute: Callable[[list[int]], Shards],
        kind: type[ShardedArray] = ShardedArray,
        count: int | None = None,
    ) -> ShardedArray:
        """Load the shards that `store` has. Compute the others by number, and save each as it arrives."""
        names = [f"{name}-{number:05}" for number in range(len(kind.cut(count or self.num_nodes)))]
        shards: dict[int, Ref[Array]] = {}
        if present := set(names) & set(store.names()):
            with self.display.stage(f"{stage} (loaded)") as watch:
                for number, each in enumerate(names):
                    if each in present and (record := store.load(each)):
                        shards[number] = self.group.place(number, record.arrays["rows"])
                    watch((number + 1) / len(names), "")
        if missing := [number for number in range(len(names)) if number not in shards]:
            with self.stage(stage):
                for number, shard in zip(missing, compute(missing), strict=True):
                    store.save(names[number], Record({"rows": shard.get()}))
                    shards[number] = shard
        return kind([shards[number] for number in range(len(names))], count or self.num_nodes)

    def _shared(self, kind: str, key: str) -> TensorStore:
        return self.cache.store(kind, key) if self.cache and self.cache.writable else self.checkpoint


def _from_whole(compute: Callable[[], ShardedArray]) -> Callable[[list[int]], Shards]:
    """Adapt `compute` to `_load_or_compute`, for an array whose shards cannot be computed separately."""
    return lambda numbers: map(compute().shards.__getitem__, numbers)
