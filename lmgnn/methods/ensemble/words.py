"""TF-IDF features of whole texts. They cover text that the encoder truncates, and names it does not know."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import distinct_chunks
from lmgnn.methods.ensemble.linear import Matrix

UNSPACED = r"\u3040-\u9fff"  # in Chinese and Japanese, a character counts as a word
MARKS = r"\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0970-\u0eff"  # accents and vowel signs
WORD = rf"[{UNSPACED}]|(?:[^\W_{UNSPACED}]|[{MARKS}])+"


@dataclass(frozen=True)
class Vocabulary:
    """A TF-IDF vocabulary. Words are stored as hashes, so that it holds only numbers."""

    hashes: Array
    rarity: Array  # the inverse document frequency

    @classmethod
    def of(cls, counts: Matrix, most: int) -> "Vocabulary":
        """Build a vocabulary of up to `most` of the commonest words that occur in at least two texts."""
        hashes, texts = np.unique(counts.indices, return_counts=True)
        kept = np.sort(np.argsort(-texts, kind="stable")[: min(most, (texts > 1).sum())])
        return cls(hashes[kept], (np.log((1 + counts.shape[0]) / (1 + texts[kept])) + 1).astype(np.float32))

    def __call__(self, counts: Matrix) -> Matrix:
        """Return the TF-IDF matrix [texts, words]: (1 + log count) * rarity, with rows of unit length."""
        x = counts[:, self.hashes]
        x.data = (1 + np.log(x.data)) * self.rarity[x.indices]
        rows = np.arange(x.shape[0]).repeat(np.diff(x.indptr))
        x.data /= np.sqrt(np.bincount(rows, x.data**2))[rows]
        return x


def count_words(texts: pa.Array) -> Matrix:
    """Count each text's words by their hashes, [texts, hashes]. Python reads each distinct chunk once."""
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import HashingVectorizer

    chunks, numbers, offsets = distinct_chunks(texts)
    counter = HashingVectorizer(token_pattern=WORD, alternate_sign=False, norm=None, dtype=np.float32)
    uses = csr_matrix((np.ones(len(numbers), np.float32), numbers, offsets), (len(texts), len(chunks) + 1))
    return (uses @ counter.transform([*chunks.to_pylist(), ""])).sorted_indices()
