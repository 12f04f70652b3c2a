"""Threads may share a pipeline, a model, and a fitted scikit-learn estimator."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import beltwise
from beltwise.sklearn import BayesClassifier

y = np.arange(400) % 2
X = np.random.default_rng(0).normal(size=(400, 3)) + 3 * y[:, None]


@pytest.fixture
def together():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield lambda *jobs: [each.result() for each in [pool.submit(job) for job in jobs]]
    sys.setswitchinterval(usual)


def test_each_frame_of_each_thread_is_decided_once(together):
    pipeline = beltwise.Pipeline(beltwise.fit(X, y, covariance="full"))

    def feed(source):
        own = []
        for row in range(1500):
            (decision,) = pipeline.push(X[row % 400], source, key=row)
            assert pipeline.label(decision["item"], y[row % 400], source)
            own.append((decision["source"], decision["key"]))
        return own

    def operate():
        for turn in range(60):
            assert pipeline.tick(turn) + pipeline.configure(max_sources=9 + turn) + pipeline.end("idle") == []
            counts = beltwise.Pipeline.restore(pipeline.save()).status()["counts"]
            assert counts.get("frames") == counts.get("items")
            assert pipeline.status()["sources"] <= 2
            assert np.isfinite(pipeline.model.log_likelihood(X)).all()

    *fed, _ = together(lambda: feed("a"), lambda: feed("b"), operate)
    assert fed == [[(source, row) for row in range(1500)] for source in "ab"]
    assert pipeline.counts["items"] == pipeline.counts["labels_learnt"] == 3000


def test_a_copy_of_a_pipeline_is_its_own(line):
    pipeline = line("key")
    pipeline.push([5], key="a")
    assert len(copy.deepcopy(pipeline).end()) == len(pipeline.end()) == 1


def test_a_model_gives_each_thread_its_own_answers(together):
    pipeline = beltwise.Pipeline(beltwise.fit(X, y))
    for decision in pipeline.push(X):
        pipeline.label(decision["item"], y[decision["item"]])
    rows = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    policies = [beltwise.Policy(target="1", prior=prior, miss=9, false_alarm=1) for prior in (0.01, 0.5, 0.9)]

    def job(model, policy):
        return lambda: [model.decide(rows[at : at + 40], policy).posterior.tolist() for at in range(300)]

    shared = pipeline.model
    assert together(*(job(shared, each) for each in policies)) == [job(pipeline.model, each)() for each in policies]


def test_a_fitted_estimator_predicts_for_many_threads(together):
    shared, alone = (BayesClassifier(covariance="full", loss=[[0, 1], [9, 0]]).fit(X, y) for _ in range(2))

    def job(estimator):
        return lambda: [(estimator.predict(X[at:]).tolist(), at < 9 or estimator.model_.version) for at in range(200)]

    assert together(*[job(shared)] * 3) == [job(alone)()] * 3
