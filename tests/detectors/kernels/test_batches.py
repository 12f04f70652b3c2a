"""However rows arrive, and however they are shared among the cores, their results are the same to the bit."""

import os
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest

import beltwise
from beltwise.detectors import model as scoring
from tests.reference import draw, random_densities, with_gaps

NAMES = ["x0", "x1", "x2", "x3", "x4"]


@pytest.fixture(scope="module")
def examples():
    rng = np.random.default_rng(0)
    X, y = draw(rng, random_densities(rng, 5, 3, 2), 1000)
    X[:, 4] = X[:, 4] > 0
    return with_gaps(rng, X, 0.03).astype(np.float32).astype(float), y


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.astype(np.float32),
        np.asfortranarray,
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: X.astype(">f8"),
        lambda X: pd.DataFrame(X, columns=NAMES),
        lambda X: pd.DataFrame(X, columns=NAMES).astype({"x4": "Int8"}),
        lambda X: pd.DataFrame(X, columns=NAMES)[NAMES[::-1]],
        lambda X: pl.DataFrame(X, NAMES, orient="row").fill_nan(None),
        lambda X: pl.DataFrame(X, NAMES, orient="row").select(NAMES[::-1]),
    ],
)
@pytest.mark.parametrize("copies", [1, 150])
def test_every_form_of_table_scores_alike(examples, form, copies):
    X, y = examples
    model = beltwise.fit(X, y, covariance="full")
    assert np.array_equal(model.posterior(form(np.tile(X, (copies, 1)))), np.tile(model.posterior(X), (copies, 1)))


def test_a_date_among_the_features_is_refused(examples):
    table = pl.DataFrame(examples[0], NAMES, orient="row").with_columns(x1=pl.date(2020, 1, 1))
    with pytest.raises(beltwise.InputError, match="'x1'"):
        beltwise.fit(*examples, covariance="full").posterior(table)


@pytest.mark.parametrize("length", [None, 8, 125])
def test_a_large_batch_is_shared_among_the_cores_and_scores_as_its_parts_do(examples, monkeypatch, length):
    X, y = examples
    model, threads, kernel = beltwise.fit(X, y, components=4, discrete=["x4"]), set(), scoring.score_items

    def decided(rows):
        return model.decide(rows, items=length and np.arange(len(rows)) // length)

    def watched(*arguments):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            all_at_work.wait(timeout=60)
        kernel(*arguments)

    part, all_at_work = decided(X), threading.Barrier(3)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(scoring, "score_items", watched)
    whole = decided(np.tile(X, (400, 1)))
    assert len(threads) == 3
    assert np.array_equal(whole.posterior, np.tile(part.posterior, (400, 1)))
    assert whole.flags == part.flags * 400


def test_posteriors_that_are_weighed_on_several_cores_are_the_same(examples):
    rule, scores = beltwise.fit(*examples, covariance="shared").rule(), np.random.default_rng(0).normal(size=(999, 3))
    assert np.array_equal(rule.posterior(np.tile(scores, (600, 1))), np.tile(rule.posterior(scores), (600, 1)))


def test_each_call_follows_its_own_policy_even_one_edited_in_place(examples):
    model, blank = beltwise.fit(*examples, covariance="shared"), np.full(5, np.nan)
    policy = beltwise.Policy(priors={"c0": 0.5, "c1": 0.3, "c2": 0.2})
    np.testing.assert_allclose(model.posterior(blank, policy), [[0.5, 0.3, 0.2]])
    policy.priors.update(c0=0.2, c2=0.5)
    np.testing.assert_allclose(model.posterior(blank, policy), [[0.2, 0.3, 0.5]])
    np.testing.assert_allclose(model.posterior(blank), [model.shares])
