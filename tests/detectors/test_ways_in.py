"""However rows reach a model, it reads them as the pipeline does."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

import beltwise
from beltwise import InputError
from beltwise.sklearn import BayesClassifier

Y = np.arange(600) % 2
X = np.random.default_rng(0).normal(size=(600, 2)) + np.outer(Y, [4, 0]) + [4, 9]
OFFSET = {"channels": {"x0": {"references": [[4, 0]]}}}
STATELESS = [
    OFFSET,
    {"channels": {"x0": {"references": [[0, 0], [5, 1], [9, 7]]}, "x1": {"saturates": [8, 10]}}, "stuck_frames": 5},
    {"derived": {"ratio": "x0 / x1"}, "keep": ["ratio", "x1"]},
]


@pytest.mark.parametrize("front_end", STATELESS)
def test_a_model_applies_its_front_end(front_end):
    model, given = beltwise.fit(X, Y, front_end=front_end, covariance="full"), X.copy()
    decisions, outcome = beltwise.Pipeline(model).push(X), model.decide(given)
    assert outcome.actions.tolist() == [each["action"] for each in decisions]
    assert model.posterior(X).tolist() == [list(each["posterior"].values()) for each in decisions]
    assert [beltwise.explain(model, row).action for row in X[:20]] == outcome.actions[:20].tolist()
    assert beltwise.rank_features(model, X, Y)[0].cost > 0.2
    assert np.array_equal(given, X)


@pytest.mark.parametrize("kind", [float, int])
def test_masked_cells_are_missing(kind):
    is_hidden = np.random.default_rng(1).random(X.shape) < 0.1
    masked = np.ma.masked_equal(np.where(is_hidden, -999, X.astype(kind)), -999)
    blank = np.where(is_hidden, np.nan, X.astype(kind))
    model = beltwise.fit(blank, Y, covariance="full")
    assert np.array_equal(beltwise.fit(masked, Y, covariance="full").posterior(masked), model.posterior(blank))
    assert beltwise.Pipeline(model).push(masked) == beltwise.Pipeline(model).push(blank)
    assert np.array_equal(*(BayesClassifier("full").fit(each, Y).predict_proba(each) for each in (masked, blank)))


def test_a_front_end_is_applied_once_in_certifying():
    model = beltwise.fit(X, Y, front_end=OFFSET, covariance="full")
    certified = beltwise.certify(model, X, Y)
    assert np.array_equal(certified.certificate.scores, certified.log_likelihood(X))
    assert np.array_equal(model.without_front_end().log_likelihood(X - [4, 0]), model.log_likelihood(X))


def test_the_estimator_applies_a_front_end():
    estimator = BayesClassifier("full").fit(X, Y)
    estimator.model_ = beltwise.fit(X, Y, front_end=OFFSET, covariance="full")
    assert estimator.score(X, Y) > 0.95
    assert estimator.partial_fit(X, Y).score(X, Y) > 0.95


@pytest.mark.parametrize("front_end", [{"baseline": {}}, {"window": {"length": 4}}, {"stuck_frames": 5}])
def test_a_front_end_that_depends_on_earlier_frames_is_refused(front_end):
    model = beltwise.fit(X, np.sort(Y), front_end=front_end, covariance="full")
    for ask in (model.decide, model.posterior, model.log_likelihood, lambda rows: beltwise.explain(model, rows)):
        with pytest.raises(InputError, match="Pipeline"):
            ask(np.ones((10, 2)))


def test_features_of_windows_are_known_by_their_names():
    model = beltwise.fit(X, np.sort(Y), front_end={"window": {"length": 4}}, covariance="full")
    ready = dict.fromkeys(model.features, 1.0)
    assert np.array_equal(model.posterior(ready), model.without_front_end().posterior(ready))


def test_items_are_cut_as_the_pipeline_cuts_them():
    ids = np.where(np.arange(600) % 6 < 5, np.arange(600) // 6, None)
    labels = np.where(np.not_equal(ids, None), np.arange(600) // 6 % 2, None)
    model = beltwise.fit(X, labels, items=ids, segmenter={"kind": "key", "early_frames": 3}, covariance="full")
    decisions = beltwise.Pipeline(model).push(X, key=["" if key is None else str(key) for key in ids], end=True)
    assert model.posterior(X, items=ids).tolist() == [list(each["posterior"].values()) for each in decisions]


Row = namedtuple("Row", "b a")
NAMED = {
    "series": pd.Series({"b": 9.0, "a": 4.0}),
    "row of a frame": pd.DataFrame({"note": ["fine"], "b": [9.0], "a": [4.0]}).iloc[0],
    "named tuple": Row(9.0, 4.0),
    "named tuples": [Row(9.0, 4.0)],
    "dicts": [{"b": 9.0, "a": 4.0}],
    "list of series": [pd.Series({"b": 9.0, "a": 4.0})],
    "record array": np.array([(9.0, 4.0)], [("b", float), ("a", float)]),
    "record": np.array([(9.0, 4.0)], [("b", float), ("a", float)])[0],
}


@pytest.fixture(scope="module")
def named():
    return beltwise.fit(X, Y, features=["a", "b"], covariance="full")


@pytest.mark.parametrize("row", NAMED.values(), ids=NAMED)
def test_whatever_names_its_values_is_read_by_name(named, row):
    expected = named.posterior([4, 9])
    assert np.array_equal(named.posterior(row), expected)
    assert list(beltwise.Pipeline(named).push(row)[0]["posterior"].values()) == expected[0].tolist()
    assert beltwise.explain(named, row) == beltwise.explain(named, [4, 9])


def test_wrong_names_are_refused(named):
    with pytest.raises(InputError, match="lacks the features 'a'"):
        named.decide(pd.Series({"b": 9.0, "c": 4.0}))
    with pytest.raises(InputError, match="lacks the features 'x0'"):
        beltwise.fit(X, Y, covariance="full").decide(pd.DataFrame({"x1": [9.0], "x2": [4.0]}))


def test_numbers_as_names_are_names():
    model = beltwise.fit(pd.DataFrame(X, columns=[400, 500]), Y, covariance="full")
    assert np.array_equal(model.posterior(pd.Series({500: 9.0, 400: 4.0})), model.posterior([4, 9]))


def test_a_series_without_feature_names_is_read_in_order(named):
    assert np.array_equal(named.posterior(pd.Series([4.0, 9.0])), named.posterior([4, 9]))
    column = pd.Series(X[:, 0], [f"serial {number}" for number in range(600)])
    single = beltwise.fit(column, Y, covariance="full")
    assert np.array_equal(single.posterior(column), single.posterior(X[:, :1]))


def test_the_estimator_reads_priors_and_losses_by_label():
    def predicted(**settings):
        return BayesClassifier("full", **settings).fit(X, Y).predict(X).tolist()

    assert predicted(priors=pd.Series({1: 0.99, 0: 0.01})) == predicted(priors=[0.01, 0.99])
    assert predicted(loss=pd.DataFrame([[0, 90], [1, 0]], [1, 0], [1, 0])) == predicted(loss=[[0, 1], [90, 0]])


@pytest.mark.parametrize("features", [["a", "b"], None])
def test_densities_are_defined_by_name(features):
    table = pd.DataFrame(X, columns=["a", "b"])
    turned = table[["b", "a"]]
    densities = {
        "one": {"mean": table.mean(), "covariance": turned.cov()},
        "other": {"mean": turned.mean(), "covariance": table.cov()},
    }
    model = beltwise.define(densities, pd.Series({"other": 1.0, "one": 1.0}), features)
    assert model.features == ("a", "b")
    np.testing.assert_allclose(model.posterior(table), 0.5)


@pytest.mark.parametrize("item_features", [[], ["mean", "spread"]])
def test_a_missing_or_constant_feature_is_not_blamed(item_features):
    columns = {"far": X[:, 0], "usual": X[:, 1], "missing": X[::-1, 1], "constant": np.ones(600)}
    model = beltwise.fit(columns, items=np.arange(600) // 3, item_features=item_features, covariance="diagonal")
    item = {"far": [39, 40, 41], "usual": [8.2, 9, 9.8], "missing": [np.nan] * 3, "constant": [1, 1, 1]}
    found = beltwise.explain(model, item)
    assert found.flags == ("novel",)
    assert found.anomaly_score["missing"] == found.anomaly_score["constant"] == 0
    assert found.anomaly_score["usual"] < 1 < 100 < found.anomaly_score["far"]
