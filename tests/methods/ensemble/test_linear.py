from itertools import count

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_matrix
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from lmgnn.data.targets import Classification
from lmgnn.methods.ensemble.linear import PENALTIES, fit_linear
from lmgnn.methods.ensemble.words import Vocabulary, count_words
from tests.support import topic_graph

TASK = Classification(3, False)


@pytest.mark.parametrize("sparse", [False, True])
def test_it_is_the_logistic_regression_that_the_judge_prefers(sparse):
    random = np.random.default_rng(0)
    x, labels = random.standard_normal((90, 4), np.float32), np.arange(90) % 3
    x[:, 0] += labels
    x = (x - x.mean(0)) / np.sqrt(x.var(0).sum())
    given, calls = csr_matrix(x) if sparse else 50 * x + 7, count()
    model = fit_linear(given, TASK.targets(labels), TASK, lambda model: float(next(calls) == 1))
    expected = LogisticRegression(C=1 / PENALTIES[1], tol=1e-8).fit(x, labels).predict_proba(x)
    np.testing.assert_allclose(softmax(model(given), axis=1), expected, atol=2e-3)


def test_words_are_weighted_by_tf_idf():
    texts = [*topic_graph()[0]["text"], "", "unheard"]
    counts = count_words(pa.array(texts))
    ours = Vocabulary.of(counts, 1000)(counts)
    theirs = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
    np.testing.assert_allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=1e-5)


def test_words_in_other_scripts():
    assert count_words(pa.array(["图神经网络 graph_net", "हिन्दी भाषा।"])).sum(axis=1).tolist() == [[7], [2]]
