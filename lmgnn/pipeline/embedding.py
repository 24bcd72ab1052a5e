"""The stages that run an encoder over every text: tokens, embeddings and the frozen layers' output."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from lmgnn.data.store import Manifest
from lmgnn.distributed.group import Group
from lmgnn.errors import UserError
from lmgnn.inference import encoding
from lmgnn.io.digest import digest
from lmgnn.io.memory import memory_bytes
from lmgnn.io.sharded import Array, Ragged, Ref, ShardedArray, ShardedColumn, ShardedRagged, row_shards
from lmgnn.nn.encoders.files import model_files
from lmgnn.nn.encoders.fingerprint import Fingerprint
from lmgnn.nn.encoders.tokens import Tokens
from lmgnn.pipeline.storage import Saver
from lmgnn.training.weights import Weights
from lmgnn.training.worker import Inputs

STATES_SHARE = 0.1  # of the machine's memory, the most that the frozen layers' output may take


class Embedder:
    """The encoder of a group's config. Creating it loads that on every worker, and tokenises.

    `suffix` sets its records apart in the checkpoint, if the run has several encoders.
    """

    def __init__(self, saver: Saver, data: Manifest, inputs: Inputs, suffix: str = "") -> None:
        self.saver, self.group, self.inputs, self._suffix = saver, saver.group, inputs, suffix
        self.num_nodes, self.shards = data.num_nodes, row_shards(data.num_nodes)
        self.encoder: Fingerprint | None = None
        self._states: dict[int, Ref[Ragged]] = {}
        self.truncated, self._keeps_states, tokens_key = 0, False, None
        if inputs.texts is not None:
            self.encoder, config = self._load_encoder(inputs.texts), self.group.config
            tokens_key = digest(
                data.digests["texts"],
                self.encoder.tokenizer,
                config.encoder.max_length,
                config.encoder.windows,
            )
            self.inputs = replace(inputs, tokens=(tokens := self._tokenize(inputs.texts, tokens_key)))
            size = self.encoder.state_bytes * (self._check(tokens, self.encoder) + 2 * self.num_nodes)
            are_read = config.method_spec.tunes_encoder and not (suffix or config.rehearsal)
            self._keeps_states = are_read and 0 < size < STATES_SHARE * memory_bytes()
        identity = self.encoder and (tokens_key, self.encoder.weights, self.encoder.arithmetic)
        self.key = digest(identity, data.digests["features"])  # of the pretrained embeddings

    def embed(
        self,
        group: Group,
        phase: int,
        weights: Ref[Weights] | None,
        states: Callable[[], ShardedRagged | None] = lambda: None,
    ) -> ShardedArray:
        """Return the embeddings [nodes, width] under the `weights` of `phase`, or else the pretrained ones.

        Without texts, return the node features.
        """
        if self.inputs.tokens is None:
            assert self.inputs.node_features is not None
            return self.inputs.node_features

        def compute(numbers: list[int]) -> Iterator[Ref[Array]]:
            shards = [self.shards[number] for number in numbers]
            if weights is not None or not self._keeps_states:
                yield from group.map(encoding.embed, shards, self.inputs, weights, states())
                return
            results = group.map_to_several(encoding.embed_keeping_states, 2, shards, self.inputs)
            for number, (rows, kept) in zip(numbers, results, strict=True):
                self._states[number] = kept
                yield rows

        storage = self.saver.storage
        store = (
            storage.checkpoint
            if weights or group.config.rehearsal
            else storage.shared("embeddings", self.key)
        )
        name = f"phase{phase}-embeddings" + self._suffix * (store is storage.checkpoint)
        return ShardedArray(
            self.saver.shards("embed", store, name, len(self.shards), compute), self.num_nodes
        )

    @cached_property
    def seconds(self) -> float:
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
            with self.saver.stage("frozen layers"):
                states = self.group.map(
                    encoding.frozen_states, [self.shards[n] for n in missing], self.inputs, None
                )
                self._states.update(zip(missing, states, strict=True))
        return ShardedRagged([self._states[number] for number in range(len(self.shards))], self.num_nodes)

    def _load_encoder(self, texts: ShardedColumn) -> Fingerprint:
        """Load the encoder on every worker, and settle `encoder.int8`.

        Workers on other machines get its files from the driver.
        """
        group, ranks, config = self.group, range(self.group.size), self.group.config.encoder
        with self.saver.stage("load encoder"):
            if group.spans_machines:
                group.map_by_rank(encoding.receive_encoder, ranks, group.put(model_files(config)))
            sample = encoding.int8_sample(texts, self.num_nodes)
            int8 = all(each.get() for each in group.map_by_rank(encoding.suits_int8, ranks, sample))
            self.group = group.using(encoder=config.model_copy(update={"int8": int8}))
            found = [each.get() for each in self.group.map_by_rank(encoding.describe_encoder, ranks)]
        self.saver.storage.checkpoint.expect({f"digests.encoder{self._suffix}": found[0].content})
        self.saver.display.say(*dict.fromkeys(f"Encoder: {each.description}." for each in found))
        return found[0]

    def _tokenize(self, texts: ShardedColumn, key: str) -> ShardedRagged:
        def compute(numbers: list[int]) -> Iterator[Ref[Tokens]]:
            return self.group.map(encoding.tokenize_shard, [texts.shards[number] for number in numbers])

        store = self.saver.storage.shared("tokens", key)
        name = "phase0-tokens" + f"{self._suffix}-of" * bool(
            self._suffix and store is self.saver.storage.checkpoint
        )
        return ShardedRagged(
            self.saver.shards("tokenize", store, name, len(self.shards), compute, Tokens), self.num_nodes
        )

    def _check(self, tokens: ShardedRagged, encoder: Fingerprint) -> int:
        """Refuse texts that the encoder cannot read, and say how many are cut. Return the count of tokens."""
        firsts, config = np.array([shard.start for shard in self.shards]), self.group.config.encoder
        counts = tokens.gather(firsts, partial(_count_tokens, encoder.unknown_token))[0]
        total, unknown, self.truncated = np.sum(counts, axis=0).tolist()
        if 2 * unknown > total:
            raise UserError(
                f"{config.name} reads most tokens of these texts as unknown. Set encoder.name "
                "to a model for their language, or for proteins to one such as facebook/esm2_t6_8M_UR50D."
            )
        if self.truncated:
            most = config.max_length * config.windows
            self.saver.display.say(
                f"{self.truncated:,} of {self.num_nodes:,} texts are cut to {most} tokens. "
                "encoder.max_length and encoder.windows raise that."
            )
        return int(total)


def _count_tokens(unknown: int | None, shard: Ragged, rows: Array) -> tuple[int, int, int]:
    assert isinstance(shard, Tokens)
    return len(shard.values), int((shard.values == unknown).sum()), shard.truncated
