"""Tokenisation. Texts are tokenised once, and their ids are stored without padding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.io.scratch import slices
from lmgnn.io.sharded import Array, Ragged, ShardedRagged, ranges
from lmgnn.io.tables.table import distinct_chunks
from lmgnn.nn.encoders.packing import Windows
from lmgnn.nn.encoders.pretrained import load_tokenizer
from lmgnn.nn.encoders.sentence_modules import SentenceModules

TEXTS_AT_ONCE = 2048
LONGEST_TOKEN = 500  # characters, on average; a tokenizer reads a whole text before it cuts it


@dataclass(frozen=True)
class Tokens(Ragged):
    """The token ids of some texts, without special tokens."""

    truncated: int  # how many texts were cut


TokenSource = Ragged | ShardedRagged  # the tokens of every node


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
        self._reads_chunks_alone = _cuts_at_spaces(self.pretrained)

    def __call__(self, texts: pa.Array) -> Tokens:
        split = self._residues if type(self.pretrained).__name__ == "EsmTokenizer" else self._words
        size = TEXTS_AT_ONCE * (8 if self._reads_chunks_alone else 1)
        whole = Ragged.join([split(self._prepared(texts[part])) for part in slices(len(texts), size)])
        lengths = np.diff(whole.offsets)
        kept = lengths.clip(max=self.limit)
        ids = whole.values[ranges(whole.offsets[:-1], kept)]
        return Tokens(ids, np.r_[0, kept.cumsum()], int((lengths > self.limit).sum()))

    def frame(self, tokens: TokenSource, nodes: Array) -> Windows:
        """Cut the texts of `nodes` into windows, each with the special tokens and the prompt.

        A text that needs several windows is split evenly among them.
        """
        own = tokens.select(nodes)
        heads, shared = own.offsets[:-1], np.minimum(np.diff(own.offsets), self.repeated)
        totals = np.diff(own.offsets) - shared
        counts = np.maximum(-(-totals // self.room), 1)
        rows = np.repeat(np.arange(len(nodes)), counts)
        window = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        heads, bodies = heads[rows], (heads + shared)[rows]
        starts, stops = (bodies + totals[rows] * w // counts[rows] for w in (window, window + 1))
        lengths = bodies - heads + stops - starts + len(self.prefix) + len(self.suffix)
        special = [*self.prefix, *self.suffix, *self.filler]  # `ids` has them after the texts
        ids, end = np.concatenate([own.values, special], dtype=np.int64, casting="unsafe"), len(own.values)
        closing = end + len(self.prefix)  # where there is no suffix, the filler stands here
        firsts = np.stack(np.broadcast_arrays(end, heads, starts, closing), axis=1)
        counts = len(self.prefix), bodies - heads, stops - starts, len(self.suffix) + (lengths == 0)
        places = ranges(firsts.ravel(), np.stack(np.broadcast_arrays(*counts), axis=1).ravel())
        return Windows(ids[places], lengths.clip(min=1), rows)

    def _prepared(self, texts: pa.Array) -> pa.Array:
        texts = pc.utf8_replace_slice(texts, 0, 0, self.prompt) if self.prompt else texts
        return pc.utf8_lower(texts) if self.lower_case else texts

    def _count(self, text: str) -> int:
        return len(
            self.pretrained(text.lower() if self.lower_case else text, add_special_tokens=False)["input_ids"]
        )

    def _words(self, texts: pa.Array) -> Ragged:
        """Tokenise up to one token more than fits, which shows what is cut.

        Where the tokenizer allows it, each distinct chunk between two spaces is tokenised only once.
        """
        texts = pc.utf8_slice_codeunits(texts, 0, LONGEST_TOKEN * self.limit)
        if not self._reads_chunks_alone:
            return self._encoded(texts)
        chunks, numbers, offsets = distinct_chunks(texts)
        joined = self._encoded(chunks).select(numbers)
        starts = joined.offsets[offsets]
        kept = np.diff(starts).clip(max=self.limit + 1)
        return Ragged(joined.values[ranges(starts[:-1], kept)], np.r_[0, kept.cumsum()])

    def _encoded(self, texts: pa.Array) -> Ragged:
        encoded = self.pretrained(
            texts.to_pylist(),
            add_special_tokens=False,
            truncation=True,
            max_length=self.limit + 1,
            return_attention_mask=False,
            return_token_type_ids=False,
        )
        kind = pa.uint16() if len(self.pretrained) <= 2**16 else pa.int32()
        lists = pa.array(encoded["input_ids"], pa.large_list(kind))
        return Ragged(np.asarray(lists.values), np.asarray(lists.offsets))

    def _residues(self, sequences: pa.Array) -> Ragged:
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
        return Ragged(table[np.frombuffer(letters, np.uint8, ends[-1])], ends)


def _cuts_at_spaces(pretrained: Any) -> bool:
    """Return whether a text's tokens are those of its chunks between spaces, as with BERT's tokenizer."""
    backend = getattr(pretrained, "backend_tokenizer", None)
    steps = [type(getattr(backend, step, None)).__name__ for step in ("normalizer", "pre_tokenizer")]
    is_bert = steps == ["BertNormalizer", "BertPreTokenizer"] and pretrained.truncation_side == "right"
    return is_bert and all(len(token.split()) == 1 for token in pretrained.get_added_vocab())


def _frame(pretrained: Any) -> tuple[list[int], list[int]]:
    """Return the special tokens before and after a text, such as [CLS] and [SEP]."""
    bare = pretrained("A", add_special_tokens=False)["input_ids"]
    framed = pretrained("A")["input_ids"]
    start = framed.index(bare[0])
    return framed[:start], framed[start + len(bare) :]
