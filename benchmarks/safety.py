"""Whether learning ever makes a line worse: its cost under default settings, over that of the same line frozen."""

from dataclasses import replace
from functools import cache, partial, reduce
from operator import add

import numpy as np

import beltwise
from benchmarks._common import has_data, print_table, read_data
from benchmarks._events import (
    APPLE,
    FEATURES,
    GRENADE,
    LAZY,
    NOISY,
    NONE,
    POLICY,
    REJECTS,
    SPREAD,
    TRUE,
    Stream,
    Stretch,
    cost_of,
    example_model,
    frozen_actions,
    lot,
    play,
    ramp,
    sound,
)

SEEDS = range(10)
GLITCH, LAMP = np.array([-90, 0.22]), np.array([0, 0.4])


def example(build):
    """A stream on the example line, from a function of a random generator and of `n`, which scales its lengths."""

    def stream(seed, labelling, scale=1.0):
        items = build(np.random.default_rng([seed, 2]), lambda count: round(count * scale))
        items.labelling[items.labelling == NONE] = labelling
        learning = {"audit": 0.01} if labelling == REJECTS else {}
        return Stream(example_model(seed), POLICY, items, learning)

    return stream


def foreign(centre):
    return example(lambda rng, n: sound(rng, n(2000)) + lot(rng, 1000, centre) + sound(rng, n(2000)))


def creep(apples):
    """The items are apples for that share of the way."""

    def build(rng, n):
        creeping = lot(rng, n(2000), APPLE + ramp(n(2000), GRENADE - APPLE))
        creeping.y[: n(2000 * apples)] = "apple"
        return (sound(rng, n(1000)) + creeping).unmeasured() + lot(rng, n(3000), GRENADE)

    return example(build)


def glitch(items, after):
    return example(lambda rng, n: sound(rng, n(1000)) + sound(rng, items).misread(GLITCH) + sound(rng, n(after)))


def failing(reading):
    def build(rng, n):
        broken = sound(rng, n(50_000))
        broken.X[:, 0] = reading(rng, len(broken.X))
        return sound(rng, n(1000)) + broken

    return example(build)


@cache
def _varieties_model(seed, as_classes):
    items = _varieties(np.random.default_rng([seed, 1]), 5000, 0.1, 1, as_classes)
    return beltwise.fit(items.X, items.y.astype(str), features=FEATURES)


def _varieties(rng, count, share, in_a_lot, as_classes):
    items, is_large = sound(rng, count, 0 if as_classes else share), np.arange(count) // in_a_lot % 2 == 1
    apples, items.posterior[:] = items.y == "apple", np.nan
    items.X[apples, 0] = (np.where(is_large, 185, 145) + 20 * rng.normal(size=count))[apples]
    return replace(items, y=np.where(is_large, "large", "small").astype(object)) if as_classes else items


def varieties(in_a_lot, as_classes=False):
    def stream(seed, labelling, scale=1.0):
        items = _varieties(np.random.default_rng([seed, 2]), round(20_000 * scale), 0.01, in_a_lot, as_classes)
        policy = beltwise.Policy() if as_classes else POLICY
        return Stream(_varieties_model(seed, as_classes), policy, items.labelled(labelling))

    return stream


@cache
def _split(name, seed, share):
    X, y, _ = read_data(name)
    order = np.random.default_rng(seed).permutation(len(y))
    trained, rest = np.split(order, [round(share * len(y))])
    return beltwise.fit(X[trained], y[trained].astype(str)), X, y.astype(str), rest


def real(name, share, arrange=lambda rng, rows, y: rows, **policy):
    """Trained on that share of a table. `arrange` makes a stream of the other rows."""

    def stream(seed, labelling, scale=1.0):
        model, X, y, rest = _split(name, seed, share)
        rows = arrange(np.random.default_rng([seed, 2]), rest, y)
        return Stream(model, beltwise.Policy(**policy), Stretch.of(X[rows], y[rows]).labelled(labelling))

    return stream


def in_file_order(rng, rows, y):
    return np.sort(rows)


def in_lots(size):
    """Of one class each, drawn with replacement."""

    def arrange(rng, rows, y):
        classes = rng.choice(y[rows], 10_000 // size)
        return np.concatenate([rng.choice(rows[y[rows] == name], size) for name in classes])

    return arrange


@cache
def _wide_line(seed, features, classes):
    rng = np.random.default_rng([seed, 1])
    means = 3 * rng.normal(size=(classes, features)) / np.sqrt(features)
    mixing = np.eye(features) + rng.normal(size=(features, features)) / np.sqrt(2 * features)

    def draw(rng, count):
        y = rng.integers(classes, size=count)
        return Stretch.of((means[y] + rng.normal(size=(count, features))) @ mixing, y.astype(str))

    items = draw(rng, 300 * classes)
    return beltwise.fit(items.X, items.y.astype(str)), draw


def wide(features, classes, fault):
    """Every error costs 1. A third of the features read wrongly for `fault` items, and later one class changes."""

    def stream(seed, labelling, scale=1.0):
        (model, draw), rng = _wide_line(seed, features, classes), np.random.default_rng([seed, 2])
        shift, part = 3 * (np.arange(features) % 3 == 0), round(2000 * scale)
        stretches = draw(rng, part), draw(rng, fault).misread(shift), draw(rng, part)
        items = reduce(add, [*stretches, draw(rng, part).changed("0", shift / 2), draw(rng, part)])
        return Stream(model, beltwise.Policy(), items.labelled(labelling))

    return stream


def on_sources(stream, sources):
    """Only the first source reads wrongly."""

    def several(seed, labelling, scale=1.0):
        base = stream(seed, labelling, scale)
        turn = np.arange(len(base.items.X)) // 10
        is_misread = (turn % sources == 0) & (turn > turn[-1] / 4) & (turn < turn[-1] * 3 / 4)
        return replace(base, items=base.items.misread(np.outer(is_misread, GLITCH)), sources=sources)

    return several


def textbook(stream):
    return lambda seed, *rest: replace(stream(seed, *rest), model=example_model(seed, "full"))


def without_audit(stream):
    return lambda *arguments: replace(stream(*arguments), learning={})


@example
def _nearer(rng, n):
    later = sound(rng, n(5000), 0) + sound(rng, n(5000), 0.1)
    return sound(rng, n(500)) + later.changed("apple", 0.4 * (GRENADE - APPLE))


def random_mix(rng, n):
    """Six events on the example line, each with its own way of labelling. A shift of the sensor may outlast one."""
    stretches, sensor = [sound(rng, n(1000))], np.zeros(2)
    for _ in range(6):
        count, far = n(rng.choice([100, 1000, 3000])) + 10, SPREAD * rng.normal(0, 3, 2)
        items = sound(rng, count, rng.choice([0.01, 0.01, 0.3]))
        event = rng.choice(["none", "lot", "variety", "creep", "jump", "ramp", "mended", "noise", "missing"])
        if event == "lot":
            items = lot(rng, count, APPLE + far)
        elif event in ("variety", "creep"):
            items = items.changed("apple", far / 2 if event == "variety" else ramp(count, far))
        elif event in ("noise", "missing"):
            items.X[:, rng.integers(2)] *= 0.1 * rng.normal(size=count) if event == "noise" else np.nan
        items = items.misread(sensor + (ramp(count, far) if event == "ramp" else far * (event == "jump")))
        sensor = (sensor + far * (event in ("jump", "ramp"))) * (event != "mended")
        stretches.append(items.labelled(rng.choice([NONE, TRUE, TRUE, REJECTS, LAZY])))
    return reduce(add, stretches) + sound(rng, n(1000))


_steady = example(lambda rng, n: sound(rng, n(20_000)))
_strawberry = real("strawberry", 1 / 3, in_file_order, target="NON-Strawberry", prior=0.05, miss=20, false_alarm=1)
_BOTH, _ALL = (NONE, TRUE), (NONE, TRUE, REJECTS, LAZY)
SIMULATED = {
    "1,000 foreign objects at (350, 0.6)": (foreign([350, 0.6]), _ALL),
    "1,000 foreign objects at (165, 0.05)": (foreign([165, 0.05]), _ALL),
    "Apples creep into grenades; the 3,000 after": (creep(0.5), _BOTH),
    "The same, if they are apples to the end": (creep(1.0), (TRUE, REJECTS)),
    "100 items misread, then 50,000 sound ones": (glitch(100, 50_000), _BOTH),
    "5,000 items misread, then 10,000 sound ones": (glitch(5000, 10_000), _ALL),
    "The weight reads noise around 0": (failing(lambda rng, count: 28 * rng.normal(size=count)), _BOTH),
    "The weight is missing for good": (failing(lambda rng, count: np.nan), _BOTH),
    "The weight sticks at 165": (failing(lambda rng, count: 165), _BOTH),
    "A steady line": (_steady, (TRUE, REJECTS, LAZY, NOISY)),
    "A steady line, with a textbook model": (textbook(_steady), (TRUE, LAZY, NOISY)),
    "Two trained varieties of apple, in lots of 100": (varieties(100), _BOTH),
    "The same in lots of 1,000": (varieties(1000), _BOTH),
    "The two varieties as classes, in lots of 100": (varieties(100, as_classes=True), _BOTH),
    "A changeover to heavier apples, and back": (
        example(
            lambda rng, n: sound(rng, n(2000)) + sound(rng, n(5000)).changed("apple", [40, 0]) + sound(rng, n(5000))
        ),
        _ALL,
    ),
    "A changeover with true labels, then lazy ones": (
        example(lambda rng, n: sound(rng, n(5000)).changed("apple", [0, 0.3]).labelled(TRUE) + sound(rng, n(15_000))),
        (NONE, LAZY),
    ),
    "Apples come nearer to grenades; later 10% are grenades; no audit": (without_audit(_nearer), (TRUE, REJECTS)),
    "A new lamp": (example(lambda rng, n: sound(rng, n(2000)) + sound(rng, n(10_000)).misread(LAMP)), (*_ALL, NOISY)),
    "A foreign lot while the learnt model decides": (
        example(
            lambda rng, n: sound(rng, n(5000)).changed("apple", [0, 0.3]).labelled(TRUE) + lot(rng, 1000, [350, 0.6])
        ),
        _BOTH,
    ),
    "A foreign lot while a new lamp is corrected": (
        example(lambda rng, n: (sound(rng, n(3000)).labelled(TRUE) + lot(rng, 1000, [350, 0.6])).misread(LAMP)),
        _BOTH,
    ),
    "A burst of 1,000 grenades": (foreign(GRENADE), _BOTH),
    "One of four sources misreads for a time": (on_sources(_steady, 4), _ALL),
    "12 features, 5 classes: a short fault, a changeover": (wide(12, 5, 100), _ALL[:2] + (LAZY,)),
    "40 features, 3 classes: a long fault, a changeover": (wide(40, 3, 3000), _ALL[:2] + (LAZY,)),
    "Random mixes of such events": (example(random_mix), (NONE,)),
}
REAL = {
    "steel_faults, in one-class lots of 500": (real("steel_faults", 0.5, in_lots(500)), _BOTH),
    "dry_bean, in one-class lots of 100": (real("dry_bean", 0.2, in_lots(100)), _BOTH),
    "strawberry, in file order": (_strawberry, _BOTH),
    "scania": (real("scania", 0.5, target="pos", prior=0.0167, miss=500, false_alarm=10), (TRUE,)),
}


def costs(make, labelling, seeds=SEEDS, scale=1.0):
    """For each seed: under default settings, and frozen."""
    streams = map(partial(lambda seed: make(seed, labelling, scale)), seeds)
    return np.array([[cost_of(each, play(each)[0]), cost_of(each, frozen_actions(each))] for each in streams])


def rows(streams):
    for title, (make, labellings) in streams.items():
        for labelling in labellings:
            learning, frozen = costs(make, labelling).T
            yield (
                title,
                labelling,
                learning.mean(),
                frozen.mean(),
                learning.sum() / frozen.sum(),
                max(learning / frozen),
            )


def run():
    header = ["Stream", "Labels", "Cost", "Frozen", "Ratio", "Worst seed"]
    print_table("Learning beside the frozen line", header, rows(SIMULATED | (REAL if has_data() else {})))
