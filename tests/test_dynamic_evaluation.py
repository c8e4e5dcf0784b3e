"""A model that learns from the text as it reads it."""

import numpy as np
import pytest

from dist_ptb.api import load
from dist_ptb.tasks.language.dynamic import SEGMENT, Learner


@pytest.fixture(scope="module")
def model(tiny_run):
    return load(tiny_run)


@pytest.fixture(scope="module")
def learner(model):
    return Learner(model.scorer, model._split("valid"))


def log_prob(learner, rate, *blocks):
    learner.restart(rate)
    for ids in blocks:
        learner.read(ids)
    return learner.log_prob


def test_without_learning_it_is_the_static_score(model, learner):
    ids = model._split("test")[:123]
    assert log_prob(learner, 0, ids) == pytest.approx(model.scorer.running(ids, model.scorer.start)[0].sum(), rel=1e-5)


def test_a_word_is_scored_before_it_is_learned(model, learner):
    """Otherwise the probabilities of all the words that could end a segment would add up to more than 1."""
    before = model._split("test")[: 2 * SEGMENT - 1]
    totals = [log_prob(learner, 0.01, before, np.array([word])) for word in range(len(model.vocabulary))]
    assert np.exp(np.array(totals) - log_prob(learner, 0.01, before)).sum() == pytest.approx(1, abs=1e-3)


def test_the_blocks_make_no_difference(model, learner):
    ids = model._split("test")[:200]
    assert log_prob(learner, 0.001, ids) == log_prob(learner, 0.001, *np.split(ids, [3, 3, 47, 60]))


def test_it_learns_a_repeated_line_and_leaves_the_model_alone(model, learner):
    lines = ["w5 w3 w100 w8 w21 w2"] * 300
    static, found = model.evaluate(lines), model.evaluate(lines, dynamic=True)
    assert found.pop("dynamic_perplexity") < static["perplexity"]
    ids = model.tokenizer.encode("".join(f"{line}\n" for line in lines)).ids
    assert log_prob(learner, 0.001, ids) > static["log_prob"] / 2
    assert found == static == model.evaluate(lines)
