"""Any detector's scores: a table with labels, or a score file and its trial key."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Bools, Floats, Values
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.metrics.confusion import Confusion, Estimate
from beltwise.detectors.metrics.detection import Stakes, equal_error_rate, measures
from beltwise.detectors.metrics.scales import is_inverted, why_no_ratios
from beltwise.detectors.metrics.trials import Trials
from beltwise.detectors.metrics.tuning import Tuner
from beltwise.stream.evaluation.figures import Summary, TwoWay
from beltwise.stream.tables import open_table

_USUAL_TARGETS = ("1", "target", "tgt", "true", "True", "TRUE")
_TABLE_MARKS = (",", ";", "|", "{")


class ScoreFile(NamedTuple):
    scores: Floats
    is_target: Bools
    weights: Floats | None
    rows: Values
    """Each item's row in the file, from 0."""
    names: tuple[str, str]
    """Of the others, and of the target."""
    notes: tuple[str, ...]


def of_scores(file: ScoreFile, stakes: Stakes, are_ratios: bool = False) -> Summary:
    """Unless told that they `are_ratios`, scores that cannot be get only the figures that rest on their order."""
    tuner = Tuner(file.scores, file.is_target, file.weights)
    trials, tuned = tuner.trials, tuner.tune(stakes)
    rates = Confusion.of(file.is_target * 1, (file.scores >= stakes.threshold) * 1, (2, 2), file.weights).rates
    figures: dict[str, Any] = {
        "target": file.names[1],
        "targets": len(trials.targets.scores),
        "others": len(trials.others.scores),
        "threshold": stakes.threshold,
        "miss": Estimate(*(part[1, 0] for part in rates)),
        "false_alarm": Estimate(*(part[0, 1] for part in rates)),
        **measures(trials, stakes),
        "tuned_threshold": tuned.threshold,
        "held_out_dcf": tuned.held_out,
        "notes": [*file.notes, *["All items are of one class, so most figures are unknown."] * (not trials.has_both)],
    }
    if not are_ratios and (cause := why_no_ratios(trials)):
        unknown = Estimate(np.nan, np.nan, np.nan)
        figures |= {"miss": unknown, "false_alarm": unknown, "act_dcf": np.nan, "cllr": np.nan}
        figures["notes"].append(
            f"These scores are no log-likelihood ratios: {cause}. So the rates at the Bayes threshold, the actual DCF "
            "and Cllr are unknown, and the other figures hold. --llr takes them for such ratios all the same."
        )
    choice = TwoWay(np.array([[0, stakes.false_alarm], [stakes.miss, 0]]), stakes.prior)
    return Summary(figures, trials, stakes.threshold, choice, file.names)


def read_scores(
    data: str,
    target: str | None,
    key: Path | None,
    score: str,
    columns: Columns,
    weight: str | None,
    negate: bool,
) -> ScoreFile:
    if key is not None and _is_list(data):
        if weight:
            raise InputError(f"{data}: a plain list has no weights; give a table with a header")
        numbers, labels = _joined_lists(data, key)
    else:
        numbers, labels = _from_tables(data, key, [score, *filter(None, [weight])], columns)
    found = set(labels.tolist())
    rows = np.flatnonzero(np.not_equal(labels, np.array(None))) if None in found else np.arange(len(labels))
    if not len(rows):
        raise InputError(f"{data}: no row has a label; give each score its true class")
    if len(blank := rows[np.isnan(numbers.take(rows, axis=0)).any(axis=1)]):
        what = "score or weight" if weight else "score"
        raise InputError(f"{data}, row {blank[0] + 1}: the {what} is missing; fill it in, or remove the row")
    if weight and len(bad := rows[~((numbers[rows, 1] >= 0) & (numbers[rows, 1] < 1e100))]):
        raise InputError(f"{data}, row {bad[0] + 1}: the weight is negative or huge; give the items that it stands for")
    classes = sorted(found - {None})
    target = _target(data, target, classes)
    others = [name for name in classes if name != target]
    notes = [f"Left out {len(labels) - len(rows):,} rows, for no label."] * (len(rows) < len(labels))
    notes += [f"The classes {listing(others)} all count as others."] * (len(others) > 1)
    names = others[0] if len(others) == 1 else f"not {target}", target
    weights = numbers[rows, 1] if weight else None
    scores, is_target = -numbers[rows, 0] if negate else numbers[rows, 0], (labels == target)[rows]
    if is_inverted(Trials(scores, is_target, weights)):
        eer = equal_error_rate(Trials(-scores, is_target, weights))
        notes.insert(
            0,
            f"Low scores mean the target {target!r} here, and these figures take high ones for it. "
            f"{'Leave out' if negate else 'Give'} --negate, for an equal error rate of {eer:.1%}, or check --target.",
        )
    return ScoreFile(scores, is_target, weights, rows, names, tuple(notes))


def _target(data: str, given: str | None, classes: list[str]) -> str:
    if given is None:
        given = next((name for name in _USUAL_TARGETS if name in classes), None)
        if given is None or len(classes) > 2:
            raise InputError(f"{data}: its labels are {listing(classes)}; name the one to detect with --target")
    if given not in classes and len(classes) > 1:  # a window of one class may well lack the target
        raise InputError(f"{data}: no label is {given!r}; {suggestion(given, classes)}")
    return given


def _from_tables(data: str, key: Path | None, numbers: list[str], columns: Columns) -> tuple[Floats, Values]:
    label = columns.label
    with open_table(data, columns) as table:
        if key is None:
            chunk = table.read(numbers, [label])
            return chunk.numbers, chunk.texts[label]
        with open_table(str(key), columns.for_labels) as answers:
            roles = {answers.require(label), *map(answers.find, numbers)}
            ids = [name for name in answers.columns if name not in roles and table.find(name)]
            if not ids:
                raise InputError(f"{data} and {key} share no column; name each trial alike in both")
            chunk, truth = table.read(numbers, ids), answers.read((), [*ids, label]).texts
    scored, known = (list(zip(*(texts[name] for name in ids), strict=True)) for texts in (chunk.texts, truth))
    return chunk.numbers, _matched(data, scored, key, known, list(truth[label]))


def _is_list(data: str) -> bool:
    """Whether it is Kaldi's kind of file: no header, and lines of ids and a score with spaces between them."""
    if not Path(data).is_file():
        return False
    with Path(data).open(encoding="utf-8-sig", errors="replace") as file:
        line = file.readline(1000)
    fields = line.split()
    return len(fields) > 1 and not any(mark in line for mark in _TABLE_MARKS) and _number(fields[-1]) is not None


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _lines(path: Path) -> list[tuple[str, ...]]:
    try:
        return [tuple(fields) for line in path.read_text(encoding="utf-8-sig").splitlines() if (fields := line.split())]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as that") from None


def _joined_lists(data: str, key: Path) -> tuple[Floats, Values]:
    lines, answers = _lines(Path(data)), _lines(key)
    scores, scored = [_number(line[-1]) for line in lines], [line[:-1] for line in lines]
    if None in scores:
        at = scores.index(None)
        raise InputError(f"{data}, row {at + 1}: {lines[at][-1][:40]!r} is no score; end each line with a number")
    if answers and answers[0][1:] in scored:  # VoxCeleb's keys have the label first
        answers = [(*line[1:], line[0]) for line in answers]
    known, labels = [line[:-1] for line in answers], [line[-1] for line in answers]
    return np.array(scores, float)[:, None], _matched(data, scored, key, known, labels)


def _matched(
    data: str, scored: list[tuple[str, ...]], key: Path, known: list[tuple[str, ...]], labels: list[str]
) -> Values:
    """Each score's label. A trial without a score is refused, since leaving out hard trials flatters a detector."""
    for name, trials in ((data, scored), (key, known)):
        seen: dict[tuple[str, ...], int] = {}
        for row, trial in enumerate(trials, 1):
            if seen.setdefault(trial, row) != row:
                raise InputError(f"{name}, row {row}: the trial {listing(trial)} is in row {seen[trial]} too; keep one")
    present = set(scored)
    if unscored := [trial for trial in known if trial not in present]:
        raise InputError(
            f"{data}: {len(unscored):,} trials of {key} have no score, such as {listing(unscored[0])}; "
            "score them, or take them off the key"
        )
    return np.array(list(map(dict(zip(known, labels, strict=True)).get, scored)), object)
