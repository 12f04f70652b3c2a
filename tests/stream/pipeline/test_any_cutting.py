"""Random logs, with holes, repeats, restarts, ticks and labels, give the same outputs however they are cut."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

import beltwise
from beltwise.configs.line import LineSettings
from beltwise.stream.log import Block, Configure, Labelling, Stop, Tick
from beltwise.stream.outputs import Event
from tests.stream.pipeline.test_cutting import FRONT_ENDS, GATE, SEGMENTERS, decided, trained  # noqa: F401


def random_log(data, rng):
    """Of two sources. Each stretch of frames goes on from the last, or follows some break."""
    frames = np.where(rng.random(data.frames.shape) < 0.01, rng.choice([np.nan, np.inf]), data.frames)
    keys, log, clock = ["" if item is None else item for item in data.items], [], 0.0
    seq, epoch = {"a": 0, "b": 0}, {"a": None, "b": 0}
    for start, stop in pairwise(np.unique(rng.integers(len(frames), size=40)).tolist()):
        source, mishap = "ab"[rng.integers(2)], rng.choice(["none", "none", "hole", "back", "restart", "tick", "label"])
        if mishap == "hole":
            seq[source] += int(rng.choice([1, 2, 3, 500]))
        elif mishap == "back":  # a repeat within an epoch, and a restart without one
            seq[source] = max(seq[source] - int(rng.integers(1, 30)), 0)
        elif mishap == "restart":
            seq[source], epoch[source] = 0, epoch[source] if source == "a" else start
        elif mishap == "tick":
            log.append(Tick(clock := clock + float(rng.choice([0.5, 3]))))
        elif mishap == "label":
            log.append(Labelling(str(rng.choice(data.truth)), source, int(rng.integers(10))))
        times = (np.arange(start, stop) - 5.0 * (rng.random(stop - start) < 0.02)).tolist()
        block = Block(frames[start:stop], source, seq[source], epoch[source], keys[start:stop], times)
        block.start, block.end = bool(rng.random() < 0.5), bool(rng.random() < 0.1)
        log.append(block)
        seq[source] += stop - start
    return [*log, Stop()]


def cut_anew(log, rng, share):
    for entry in log:
        if not isinstance(entry, Block):
            yield entry
            continue
        rows = len(entry.x)
        for start, stop in pairwise(np.union1d(np.flatnonzero(rng.random(rows) < share), [0, rows]).tolist()):
            piece = entry.reframed(entry.x[start:stop], entry.seq + start, slice(start, stop))
            yield replace(piece, start=entry.start and start == 0, end=entry.end and stop == rows)


def outcome(pipeline, log, rng=None):
    """With `rng`, in several calls, between which the pipeline is saved and restored."""
    outputs, cuts = [], [] if rng is None else np.sort(rng.integers(len(log), size=5)).tolist()
    for start, stop in pairwise([0, *cuts, len(log)]):
        outputs += pipeline.process(log[start:stop])
        pipeline = beltwise.Pipeline.restore(pipeline.save())
    events = sorted((each.event, each.message, str(each.detail)) for each in outputs if isinstance(each, Event))
    return str(decided(outputs)), events, +pipeline.counts  # as text, in which NaN equals NaN


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize("segmenter", SEGMENTERS)
def test_any_log_gives_the_same_outputs_in_any_cutting(belt, trained, segmenter, front_end):  # noqa: F811
    model, record = trained(segmenter, front_end), cache(belt)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        log = random_log(record(80, seed=1), rng)
        expected = outcome(beltwise.Pipeline(model), log)
        assert expected[2]["items"] > 2
        for share in (0.1, 1):
            assert outcome(beltwise.Pipeline(model), list(cut_anew(log, rng, share)), rng) == expected


def with_upheavals(log, rng, settings, model, other):
    """Passing sources, contexts, labels by time, and changes of the segmenter and the model."""
    kinds = [each for each in SEGMENTERS.values() if each["kind"] != "hmm" or model.hmm]
    for entry in log:
        mishap = rng.choice(["none", "source", "context", "period", "segmenter", "model", "tick", "stop"])
        if mishap == "source" and isinstance(entry, Block):
            yield replace(entry, source=f"tray {rng.integers(4)}", end=True)
        elif mishap == "context" and isinstance(entry, Block):
            entry = replace(entry, context=str(rng.choice(["", "left", "lfet"])))
        elif mishap == "period":
            yield Labelling(model.class_names[0], "ab"[rng.integers(2)], since=float(rng.integers(200)), until=1e9)
        elif mishap == "segmenter":
            yield Configure(LineSettings(segmenter=kinds[rng.integers(len(kinds))], **settings))
        elif mishap == "model":
            yield Configure(LineSettings(**settings), {"": [model, other][rng.integers(2)]})
        elif mishap == "tick":
            yield Tick(float(rng.integers(2000)), 0.1)
        elif mishap == "stop":
            yield Stop(resumes=True)
        yield entry


@pytest.mark.parametrize("segmenter", SEGMENTERS)
def test_upheavals_give_the_same_outputs_in_any_cutting_and_no_number_twice(belt, trained, segmenter):  # noqa: F811
    model, other, data = trained(segmenter, "none"), trained(segmenter, "corrections"), belt(80, seed=1)
    settings = {"contexts": {"left": {}}, "max_sources": 3, "max_open_megabytes": 2e-4}
    for seed in range(6):
        rng = np.random.default_rng(seed)
        log = list(with_upheavals(random_log(data, rng), rng, settings, model, other))
        decisions = decided(beltwise.Pipeline(model, **settings).process(log))
        assert len({(each["source"], each["item"]) for each in decisions}) == len(decisions) > 2
        outcomes = [outcome(beltwise.Pipeline(model, **settings), log)]
        outcomes += [
            outcome(beltwise.Pipeline(model, **settings), list(cut_anew(log, rng, at)), rng) for at in (0.1, 1)
        ]
        for *_, counts in outcomes:
            del counts["sources_refused"]  # it counts blocks
        assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize("learning", [{}, {"track_priors": True}])
def test_early_confidence_sees_each_correction_and_prior_in_time(belt, learning):
    data, frames = belt(1000), np.concatenate([belt(700, seed).frames for seed in (1, 2)])
    model = beltwise.fit(data.X, data.y, segmenter=GATE | {"max_frames": 100, "early_confidence": 0.99})
    frames[frames[:, -1] > 0.5, 0] += 20
    policy = beltwise.Policy(priors={"apple": 0.95, "grenade": 0.05})
    learning = learning | {"drifting": [model.features[0]]}
    outcomes = [
        outcome(beltwise.Pipeline(model, policy, learning=learning), [Block(part) for part in parts])
        for parts in ([frames], np.array_split(frames, len(frames) // 5))
    ]
    assert outcomes[0] == outcomes[1]
    assert any(event == "shift" for event, *_ in outcomes[0][1])
