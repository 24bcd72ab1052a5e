"""Tokenisation. Texts are tokenised once, and their ids are stored without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.nn.encoders.packing import Windows
from lmgnn.nn.encoders.pretrained import load_tokenizer
from lmgnn.nn.encoders.sentence_modules import SentenceModules

TEXTS_AT_ONCE = 2048
LONGEST_TOKEN = 500  # characters, on average; a tokenizer reads a whole text before it cuts it


@dataclass(frozen=True)
class Tokens:
    """The token ids of all texts, without special tokens. Node i has `ids[offsets[i]:offsets[i + 1]]`."""

    ids: Array
    offsets: Array  # [nodes + 1]
    truncated: int  # how many texts were cut

    @classmethod
    def join(cls, parts: Sequence["Tokens"]) -> "Tokens":
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        ids = np.concatenate([part.ids for part in parts])
        return cls(ids, np.cumsum(lengths), sum(part.truncated for part in parts))

    def lengths(self, nodes: Array) -> Array:
        return self.offsets[nodes + 1] - self.offsets[nodes]


class Tokenizer:
    """A tokenizer that keeps up to `encoder.windows` windows of each text.

    A window has at most `encoder.max_length` tokens, including the special tokens and the prompt.
    """

    def __init__(self, config: EncoderConfig, modules: SentenceModules) -> None:
        self.pretrained = load_tokenizer(config)
        self.prompt, self.lower_case = modules.prompt, modules.lower_case
        self.prefix, self.suffix = _frame(self.pretrained)
        self.filler = [self.pretrained.eos_token_id or 0]  # for a text without any token to pool
        if config.pooling != "auto" and not (self.prefix or self.suffix):
            self.suffix = self.filler  # so that a decoder has one token that has seen all the others
        # The space that ends a prompt may become a part of the text's first token.
        self.repeated = self._count(self.prompt.rstrip())
        self.prompt_tokens = len(self.prefix) + self._count(self.prompt) if self.prompt else 0
        self.room = config.max_length - len(self.prefix) - len(self.suffix) - self.repeated
        if self.room < 1:
            raise UserError(
                f"The prompt leaves no room for a text in encoder.max_length={config.max_length}."
            )
        self.limit = self.repeated + self.room * config.windows

    def __call__(self, texts: pa.Array) -> Tokens:
        split = self._residues if type(self.pretrained).__name__ == "EsmTokenizer" else self._words
        parts = []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            whole = split(self._prepared(texts[start : start + TEXTS_AT_ONCE]))
            kept, truncated = pc.list_slice(whole, 0, self.limit), np.diff(whole.offsets) > self.limit
            parts.append(Tokens(np.asarray(kept.values), np.asarray(kept.offsets), int(truncated.sum())))
        return Tokens.join(parts)

    def frame(self, tokens: Tokens, nodes: Array) -> Windows:
        """Cut the texts of `nodes` into windows, each with the special tokens and the prompt.

        A text that needs several windows is split evenly among them.
        """
        heads, shared = tokens.offsets[nodes], np.minimum(tokens.lengths(nodes), self.repeated)
        totals = tokens.lengths(nodes) - shared
        counts = np.maximum(-(-totals // self.room), 1)
        rows = np.repeat(np.arange(len(nodes)), counts)
        window = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        heads, bodies = heads[rows], (heads + shared)[rows]
        starts, stops = (bodies + totals[rows] * w // counts[rows] for w in (window, window + 1))
        lengths = bodies - heads + stops - starts + len(self.prefix) + len(self.suffix)
        pieces: list[Any] = []
        for head, body, start, stop, length in zip(heads, bodies, starts, stops, lengths, strict=True):
            pieces += [
                self.prefix,
                tokens.ids[head:body],
                tokens.ids[start:stop],
                self.suffix if length else self.filler,
            ]
        return Windows(np.concatenate(pieces, dtype=np.int64, casting="unsafe"), lengths.clip(min=1), rows)

    def _prepared(self, texts: pa.Array) -> pa.Array:
        texts = pc.utf8_replace_slice(texts, 0, 0, self.prompt) if self.prompt else texts
        return pc.utf8_lower(texts) if self.lower_case else texts

    def _count(self, text: str) -> int:
        return len(
            self.pretrained(text.lower() if self.lower_case else text, add_special_tokens=False)["input_ids"]
        )

    def _words(self, texts: pa.Array) -> pa.Array:
        encoded = self.pretrained(
            pc.utf8_slice_codeunits(texts, 0, LONGEST_TOKEN * self.limit).to_pylist(),
            add_special_tokens=False,
            truncation=True,
            max_length=self.limit + 1,  # one more than fits, to see which texts are cut
            return_attention_mask=False,
            return_token_type_ids=False,
        )
        kind = pa.uint16() if len(self.pretrained) <= 2**16 else pa.int32()
        return pa.array(encoded["input_ids"], pa.large_list(kind))

    def _residues(self, sequences: pa.Array) -> pa.Array:
        """Tokenise proteins, one token per residue, ignoring case, stops (*) and spaces.

        An unknown residue becomes X. ESM's own tokenizer is slow, and merges a run of unknown characters into
        one token.
        """
        vocabulary = self.pretrained.get_vocab()
        table = np.array(
            [vocabulary.get(chr(byte).upper(), vocabulary["X"]) for byte in range(128)], np.uint8
        )
        cleaned = pc.replace_substring_regex(sequences.cast(pa.large_string()), r"[*\s]+", "")
        _, offsets, letters = pc.replace_substring_regex(cleaned, r"[^\x00-\x7f]", "X").buffers()
        ends = np.frombuffer(offsets, np.int64, len(sequences) + 1)
        return pa.LargeListArray.from_arrays(ends, table[np.frombuffer(letters, np.uint8, ends[-1])])


def _frame(pretrained: Any) -> tuple[list[int], list[int]]:
    """Return the special tokens before and after a text, such as [CLS] and [SEP]."""
    bare = pretrained("A", add_special_tokens=False)["input_ids"]
    framed = pretrained("A")["input_ids"]
    start = framed.index(bare[0])
    return framed[:start], framed[start + len(bare) :]
