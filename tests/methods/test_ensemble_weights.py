"""The weights of the blend's members."""

import numpy as np

from lmgnn.data.dataset import Examples
from lmgnn.data.targets import Classification
from lmgnn.io.sharded import ShardedArray
from lmgnn.methods.ensemble.members import MODEL, WORDS, Members, fit_ensemble_weights


def test_a_member_that_leads_by_luck_does_not_push_out_the_others():
    labels, nodes, kept = np.arange(60) % 3, np.arange(60), []
    for seed in range(40):
        noise = np.random.default_rng(seed).standard_normal((2, 60, 3), np.float32)
        model, words = noise + np.eye(3, dtype=np.float32)[labels] * np.float32([1.5, 0.7])[:, None, None]
        logits = {MODEL: ShardedArray.of(model), WORDS: ShardedArray.of(words)}
        members = Members(Classification(3, False), None, np.full(3, 1 / 3, np.float32), logits)
        weights = fit_ensemble_weights(members, list(logits), Examples(nodes, labels), "accuracy", 10)
        right = [(each.argmax(axis=1) == labels).sum() for each in (members.combined(nodes, weights), model)]
        assert right[0] >= right[1]
        kept.append(weights[WORDS] > 0)
    assert sum(kept) >= 38
