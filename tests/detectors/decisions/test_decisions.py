"""Known answers of decision theory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import beltwise
from beltwise import InputError, Policy
from beltwise.detectors.decisions.rule import Evidence, Rule
from tests.reference import draw, normals, random_densities


def decided(policy, classes, log_likelihoods):
    rule, scores = Rule(policy, classes, np.ones(len(classes))), np.array(log_likelihoods, float, ndmin=2)
    posterior, risk, likeliest, action = rule.decide(Evidence(scores, scores[:, 0], np.zeros(len(scores), np.uint8)))
    return posterior[0], dict(zip(rule.actions, risk[0], strict=False)), classes[likeliest[0]], rule.actions[action[0]]


def test_the_class_is_spam_but_the_action_is_keep():
    loss = {"mail": {"keep": 0, "delete": 3}, "spam": {"keep": 1, "delete": 0}}
    policy = Policy(priors={"mail": 0.4, "spam": 0.6}, loss=loss)
    posterior, risk, *names = decided(policy, ["mail", "spam"], np.log([0.35, 0.65]))
    assert posterior == pytest.approx([0.264, 0.736], abs=5e-4)
    assert risk == pytest.approx({"keep": 0.736, "delete": 0.792}, abs=5e-4)
    assert names == ["spam", "keep"]


def test_the_action_for_the_least_likely_class_can_be_the_cheapest():
    rows = {"a": (0, 1, 1), "b": (1, 0, 1), "c": (20, 20, 0)}
    policy = Policy(loss={name: dict(zip("xyz", row, strict=True)) for name, row in rows.items()})
    _, risk, _, action = decided(policy, list(rows), np.log([0.6, 0.3, 0.1]))
    assert (list(risk.values()), action) == (pytest.approx([2.3, 2.6, 0.9]), "z")


def test_priors_enter_once_and_last():
    assert decided(Policy(target="b", prior=0.01), ["a", "b"], [0, np.log(9)])[0][1] == pytest.approx(1 / 12)


def test_the_prior_estimate_without_labels():
    scores = np.column_stack([np.zeros(100), np.log([4] * 30 + [1 / 4] * 70)])
    assert beltwise.estimate_priors(scores)[1] == pytest.approx(1 / 6, abs=1e-6)


@given(st.integers(0, 2**32 - 1), st.integers(1, 6), st.integers(1, 6))
def test_the_action_is_the_brute_force_minimum_of_risk(seed, classes, actions):
    rng = np.random.default_rng(seed)
    names, priors, loss = list("abcdef")[:classes], rng.dirichlet(np.ones(classes)), rng.normal(size=(classes, actions))
    scores = rng.normal(size=classes) * 3 - 1e4
    table = {name: {f"act{a}": cost for a, cost in enumerate(row)} for name, row in zip(names, loss, strict=True)}
    posterior, _, _, action = decided(Policy(priors=dict(zip(names, priors, strict=True)), loss=table), names, scores)
    expected = softmax(scores + np.log(priors))
    assert posterior == pytest.approx(expected)
    assert (
        action
        == f"act{min(range(actions), key=lambda a: sum(p * row[a] for p, row in zip(expected, loss, strict=True)))}"
    )


def test_ties_go_to_the_first_name():
    assert decided(Policy(), list("abcde"), [0.3, 1.7, 0.1, 0.9, 1.7])[2:] == ("b", "b")


def test_the_boundary_of_two_unit_normals_moves_with_the_priors():
    model, boundary = normals({"a": 0.6, "b": 0.4}, a=0, b=1), 0.5 + np.log(1.5)
    assert model.decide([boundary - 1e-9, boundary + 1e-9]).classes.tolist() == ["a", "b"]
    assert model.posterior([boundary])[0] == pytest.approx([0.5, 0.5])


def test_two_costs_and_a_prior_give_the_threshold():
    model, policy = normals(apple=0, grenade=1), Policy(target="grenade", prior=0.01, miss=10, false_alarm=1)
    assert model.rule(policy).threshold == ("grenade", "eject", pytest.approx(2.292535))
    assert model.decide([2.7925, 2.7926], policy).actions.tolist() == ["pass", "eject"]
    assert "'eject' when the log-likelihood ratio of 'grenade' exceeds 2.2925" in model.rule(policy).describe()[1]


def test_inspection_takes_the_doubtful_items():
    policy = Policy(target="b", miss=10, false_alarm=10, inspect=1)
    assert normals(a=0, b=4).decide([0, 2, 4, 50], policy).actions.tolist() == ["pass", "inspect", "eject", "inspect"]


def test_one_spherical_covariance_picks_the_nearest_mean():
    rng = np.random.default_rng(0)
    X, y = draw(rng, random_densities(rng, 3, 4), 400)
    X *= [1, 10, 0.1]
    model = beltwise.fit(X, y, covariance="spherical")
    distances = [((X - X[y == label].mean(axis=0)) ** 2).sum(axis=1) for label in model.classes]
    equal = Policy(priors=dict.fromkeys(model.classes, 0.25))
    assert (model.decide(X, equal).classes == model.classes[np.argmin(distances, axis=0)]).all()


def test_one_shared_covariance_gives_a_plane():
    rng = np.random.default_rng(1)
    X, y = draw(rng, random_densities(rng, 3, 2), 500)
    model, (m1, m2) = beltwise.fit(X, y, covariance="shared"), (X[y == name].mean(axis=0) for name in ("c0", "c1"))
    residuals = X - np.where((y == "c0")[:, None], m1, m2)
    even, uneven = (beltwise.surface(model, "c0", "c1", Policy(target="c0", prior=prior)) for prior in (0.5, 0.9))
    assert even.kind == "plane"
    np.testing.assert_allclose(even.linear, np.linalg.solve(residuals.T @ residuals / len(X), m1 - m2))
    assert even((m1 + m2) / 2) == pytest.approx(0, abs=1e-10)
    assert uneven((m1 + m2) / 2) == pytest.approx(np.log(9))  # the midpoint now lies on the likelier class's side


@pytest.mark.parametrize(
    ("kind", "variances", "other_mean", "other_variances"),
    [
        ("circle", (1, 1), (1, 0), (4, 4)),
        ("ellipse", (1, 1), (1, 0), (2, 9)),
        ("parabola", (1, 1), (2, 0), (1, 4)),
        ("hyperbola", (1, 4), (1, 0), (4, 1)),
        ("pair of lines", (1, 4), (0, 0), (4, 1)),
    ],
)
def test_unequal_covariances_give_every_conic(kind, variances, other_mean, other_variances):
    one = {"mean": (0, 0), "covariance": np.diag(variances)}
    model = beltwise.define({"a": one, "b": {"mean": other_mean, "covariance": np.diag(other_variances)}})
    border, points = beltwise.surface(model, "a", "b"), []
    for x in np.linspace(-3, 3, 13):
        roots = np.roots([border.quadratic[1, 1], border.linear[1], border([x, 0])])
        points += [(x, root.real) for root in roots if root.imag == 0]
    assert border.kind == kind
    assert len(points) > 4
    np.testing.assert_allclose(model.posterior(points), 0.5, atol=1e-9)
    np.testing.assert_allclose(
        beltwise.discriminant(model, "a")(points), model.log_likelihood(points)[:, 0] + np.log(0.5)
    )


def test_unsmoothed_counts():
    weight = ["light"] * 800 + ["heavy"] * 190 + ["light"] + ["heavy"] * 9
    y = ["apple"] * 990 + ["grenade"] * 10
    model = beltwise.fit({"weight": weight}, y, covariance="full", discrete=["weight"], smoothing=0)
    assert np.exp(model.log_likelihood({"weight": "heavy"})[0, 1]) == pytest.approx(0.9)
    assert model.posterior([["heavy"]])[0, 1] == pytest.approx(9 / 199)
    assert model.decide([["never seen"]]).flags == [("blank",)]


def test_a_far_item_has_finite_posteriors_and_is_novel():
    for model in (normals(a=0, b=10), beltwise.fit([-1, 1, 9, 11], list("aabb"), covariance="full")):
        outcome = model.decide([100, 1e300])
        assert np.diff(model.log_likelihood([100])).item() == pytest.approx(950)
        assert np.isfinite(outcome.posterior).all()
        assert (outcome.flags, outcome.actions.tolist()) == ([("novel",)] * 2, ["unknown"] * 2)


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}])
def test_missing_and_infinite_values(settings):
    rng = np.random.default_rng(2)
    model = beltwise.fit(*draw(rng, random_densities(rng, 2, 2), 300), **settings)
    policy = Policy(target="c1", prior=0.2, miss=9, false_alarm=1)
    outcome = model.decide([[1, np.nan], [np.nan, np.nan], [1, np.inf]], policy)
    assert outcome.flags == [(), ("blank",), ("infinite",)]
    assert outcome.posterior[1] == pytest.approx([0.8, 0.2], abs=1e-15)
    assert outcome.actions[1:].tolist() == ["eject", "eject"]


def test_a_class_with_losses_but_no_rows_is_reported_and_shapes_the_fallback():
    loss = {"a": {"keep": 0, "drop": 5}, "b": {"keep": 1, "drop": 0}, "bomb": {"keep": 900, "drop": 0}}
    with pytest.warns(beltwise.BeltwiseWarning, match="'bomb', untrained"):
        assert normals(a=0, b=3).decide([99], Policy(loss=loss)).actions == ["drop"]


def test_a_detector_of_good_items_never_passes_a_flagged_one():
    outcome = normals(good=0).decide([0, 9], Policy(loss={"good": {"pass": 0, "eject": 1}}))
    assert outcome.actions.tolist() == ["pass", "unknown"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": {"a": {"x": 0, "y": 1}, "b": {"x": 1}}}, "loss.b has no cost for 'y'"),
        ({"loss": {"a": {"x": 0}}}, "policy.loss: nothing is given for 'b'"),
        ({"priors": {"a": 0.5, "b": 0.1}}, "priors add up to 0.6"),
        ({"priors": {"a": 0.5, "B": 0.5}}, "nothing is given for 'b' .it has 'B'"),
        ({"prior": 0.1}, "target is missing"),
        ({"target": "bb", "prior": 0.1}, "did you mean 'b'"),
        ({"target": "b", "miss": 1}, "miss and false_alarm go together"),
        ({"fallback": "c"}, "'c' is not an action"),
        ({"prios": {}}, "unknown key 'prios'; did you mean 'priors'"),
        ({"target": "b", "miss": np.nan, "false_alarm": 1}, "miss: input should be a finite number"),
    ],
)
def test_a_bad_policy_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        normals(a=0, b=1).posterior([0], Policy(**settings))
