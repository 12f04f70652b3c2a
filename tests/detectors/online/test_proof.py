"""Nothing learnt decides until it has been cheaper, and a line is never made worse by its own adaptation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beltwise
from beltwise import Pipeline
from beltwise.stream.log import Block, Labelling
from beltwise.stream.outputs import Decisions
from benchmarks import safety
from benchmarks._events import DELAY, LAZY, NONE, REJECTS, TRUE, Stream, cost_of, example_model, frozen_actions, play
from benchmarks._events import POLICY as EXAMPLE_POLICY
from tests.small_line import FEATURES, MEANS, POLICY, items, run, trained


def each_of(streams):
    return [pytest.param(make, how, id=f"{title}: {how}") for title, (make, ways) in streams.items() for how in ways]


def learning(pipeline):
    return pipeline.status()["contexts"][""]["learning"]


def changed_grenades(seed, count):
    """They have become lighter than the apples, which the trained model cannot know."""
    X, y = items(seed, count, 0.5)
    return X - np.outer(y == "grenade", [12, 0, 0]), y


@pytest.mark.parametrize(("make", "labelling"), each_of(safety.SIMULATED)[:-1])  # the mixes have a test below
def test_a_simulated_stream_costs_no_more_than_frozen(make, labelling):
    with_learning, frozen = safety.costs(make, labelling, range(3), scale=0.2).sum(axis=0)
    assert with_learning <= 1.05 * frozen


@pytest.mark.parametrize(("make", "labelling"), each_of(safety.REAL))
def test_a_real_stream_costs_no_more_than_frozen(real_data, make, labelling):
    with_learning, frozen = safety.costs(make, labelling, range(2)).sum(axis=0)
    assert with_learning <= 1.05 * frozen


@given(st.integers(0, 10_000))
def test_no_mix_of_events_costs_more_than_frozen_by_more_than_the_allowance(seed):
    """A challenger may lose three times the largest loss before it steps back. A frozen line whose sensor has moved
    may eject everything, so it gets no credit for a grenade that would pass had the sensor once been set right."""
    stretch = safety.random_mix(np.random.default_rng(seed), lambda count: count // 3)
    stream = Stream(example_model(seed % 3), EXAMPLE_POLICY, stretch)
    frozen = frozen_actions(stream)
    for at in range(0, len(frozen), 100):
        if (error := stretch.sensor_error[at]).any():
            passes = stream.model.decide(stretch.X[at:] - error, EXAMPLE_POLICY).actions == "pass"
            frozen[at:][passes & (stretch.y[at:] == "grenade")] = "pass"
    assert cost_of(stream, play(stream)[0]) <= 1.05 * cost_of(stream, frozen) + 3 * 500 / len(frozen)


@given(st.integers(0, 10_000))
def test_without_labels_any_mix_of_events_is_decided_as_if_frozen(seed):
    stream = safety.example(safety.random_mix)(0, NONE)
    stream = replace(
        stream, items=safety.random_mix(np.random.default_rng(seed), lambda count: count // 5).labelled(NONE)
    )
    assert play(stream)[0].tolist() == frozen_actions(stream).tolist()


def test_the_learnt_model_takes_over_when_it_has_been_cheaper_and_the_savings_are_true():
    pipeline, (X, y) = Pipeline(trained()), changed_grenades(1, 3000)
    assert learning(pipeline)["decides"] == "trained"
    actions, events = run(pipeline, X, y, delay=1)
    (took_over,) = (event for event in events if event.event == "took_over")
    assert took_over.detail["from"] == trained().version
    status, saved = learning(pipeline), (trained().decide(X).actions != y).sum() - (actions != y).sum()
    assert (status["decides"], status["deciding_model"]) == ("learnt", pipeline.push(X[0])[0]["model"])
    assert 0.9 * saved < status["savings"]["low"] < saved < status["savings"]["high"] < 1.1 * saved


def test_savings_that_no_label_covers_have_a_wide_interval():
    pipeline = Pipeline(trained(), POLICY, learning={"drifting": ["red"]})
    run(pipeline, items(1, 1000)[0] + [0, 5, 0])
    savings = learning(pipeline)["savings"]
    assert savings["changed"] > 700
    assert (savings["labelled"], savings["saved"]) == (0, 0)
    assert savings["high"] == -savings["low"] > 700 * 100


def test_the_learnt_model_steps_back_when_its_labels_stop():
    pipeline = Pipeline(trained())
    run(pipeline, *changed_grenades(1, 600), delay=1)
    assert learning(pipeline)["decides"] == "learnt"
    _, events = run(pipeline, changed_grenades(2, 2000)[0])
    assert ["await a label" in event.message for event in events if event.event == "fell_back"] == [True]
    assert pipeline.push([94, 3, 0])[0]["model"] == trained().version


def test_labels_that_repeat_the_line_end_the_learnt_models_turn():
    make, _ = safety.SIMULATED["A changeover with true labels, then lazy ones"]
    _, events, pipeline = play(make(0, LAZY, 0.5))
    assert "took_over" in [event.event for event in events]
    assert (learning(pipeline)["decides"], learning(pipeline)["labels_echo"]) == ("trained", True)


@pytest.mark.parametrize("covariance", [None, "full"])
def test_steps_within_the_sampling_error_need_no_proof(covariance):
    pipeline, (X, y) = Pipeline(trained(covariance, 200), POLICY), items(1, 40, 0.15)
    for row, label in zip(X, y, strict=True):
        pipeline.label(pipeline.push(row)[0]["item"], label)
    (decision,) = pipeline.push(X[0])
    assert (learning(pipeline)["decides"], decision["model"]) == ("updated", pipeline.model.version)
    assert list(decision["log_likelihood"].values()) != trained(covariance, 200).log_likelihood(X[:1])[0].tolist()
    for row in X + [0, 0, 30]:
        pipeline.label(pipeline.push(row)[0]["item"], "apple")
    assert learning(pipeline)["decides"] == "trained"


def test_a_user_can_let_the_learnt_model_always_decide():
    pipeline, (X, y) = (
        Pipeline(trained("full"), learning={"require_proof": False, "half_life": 5}),
        changed_grenades(1, 99),
    )
    pipeline.push(X)
    for item, label in enumerate(y):
        pipeline.label(item, label)
    assert [each["action"] for each in pipeline.push(X)] == pipeline.model.decide(X).actions.tolist()
    assert (pipeline.model.decide(X).actions == y).mean() > 0.8


def test_a_model_from_nothing_has_no_champion_to_protect():
    pipeline = Pipeline(beltwise.blank(FEATURES))
    run(pipeline, *items(1, 300, 0.5), delay=1)
    assert (learning(pipeline)["decides"], learning(pipeline)["savings"]) == ("learnt", None)


@pytest.mark.parametrize("labelling", [TRUE, REJECTS])
@pytest.mark.parametrize("seed", range(6))
def test_any_cutting_and_any_restore_give_the_same_outputs_through_any_events(seed, labelling):
    stream, rng = safety.example(safety.random_mix)(0, NONE), np.random.default_rng(seed)
    stretch = safety.random_mix(rng, lambda count: count // 2)
    log = []
    for start in range(0, len(stretch.X) - 100, 100):
        log += [Block(stretch.X[start + at : start + at + 50], source) for source, at in (("a", 0), ("b", 50))]
        for source, at in (("a", -100), ("b", -50)) if start else ():
            chosen = [n for n in range(DELAY) if labelling == TRUE or stretch.X[start + at + n, 0] > 200]
            log += [Labelling(stretch.y[start + at + n], source, start // 2 - 50 + n) for n in chosen]

    def outputs(calls):
        pipeline, said = Pipeline(stream.model, stream.policy, learning={"wait_frames": 300}), []
        for entries in calls:
            for output in pipeline.process(entries):
                said += output if isinstance(output, Decisions) else [output]
            pipeline = Pipeline.restore(pipeline.save()) if rng.random() < 0.01 else pipeline
        return str(said), pipeline.status()

    def pieces(entry):
        return (
            [Block(x, entry.source) for x in np.split(entry.x, [rng.integers(50)])]
            if isinstance(entry, Block)
            else [entry]
        )

    assert outputs([log]) == outputs([piece] for entry in log for piece in pieces(entry))


def test_a_model_of_good_items_does_not_widen_while_a_miss_has_no_price():
    model, (X, _) = beltwise.fit(items(0, 2000, 0)[0], features=FEATURES), items(1, 5000, 0)
    X = MEANS["apple"] + 1.5 * (X - MEANS["apple"])
    assert run(Pipeline(model), X, ["good"] * len(X))[0].tolist() == model.decide(X).actions.tolist()


def test_a_change_is_followed_however_late_its_labels_come():
    pipeline, (X, y) = Pipeline(trained()), changed_grenades(1, 20_000)
    actions, _ = run(pipeline, X, y, delay=4, block=500)
    assert (actions != y)[-2000:].mean() < 0.1
