"""What the console tunes on when there is no line: a labelled recording with its frames, or a file of scores."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.decisions.rule import Evidence
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.metrics.trials import Trials
from beltwise.detectors.metrics.tuning import as_likelihood_ratios
from beltwise.detectors.model import Model
from beltwise.stream.evaluation.items import Fate, Scored, places, require_classes
from beltwise.stream.evaluation.playback import Labelled
from beltwise.stream.evaluation.score_files import ScoreFile
from beltwise.stream.evaluation.true_items import TrueItemPlayback
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.tables import Table


def scored_recording(models: Mapping[str, Model], config: Config, table: Table) -> Scored:
    """Of the items that the main model and policy decide. A cap on a model without a certificate is set on them."""
    playback = TrueItemPlayback(models, config)
    require_classes(classes := playback.rule.classes)
    table.require(config.data.label)
    if not (rows := sum(map(len, table.chunks()))):
        raise InputError(f"{table.name}: it has no rows; give some items")
    line = playback.pipeline.settings
    keeping_frames = line.learning.model_copy(update={"wait_frames": rows + 1})
    playback.pipeline = pipeline = Pipeline.of(models, line.model_copy(update={"learning": keeping_frames}))
    parts = playback.by_rule(Labelled.joined(playback.play(table)))
    (decided, labels), model = parts.pop(MAIN), pipeline.model
    truth, evidence = places(labels, classes), decided.evidence
    notes = [
        f"Left out {len(part.labels):,} items of the context {name!r}, which has its own policy or model."
        for name, part in parts.items()
        if len(part.labels)
    ]
    if not (known := truth >= 0).any():
        whose = " of the main context" * bool(notes)
        raise InputError(f"{table.name}: no item{whose} has a label among {listing(classes)}; check the label column")
    strange, found = ~known & (decided.fate != Fate.SPARE), known & (decided.fate == Fate.FOUND)
    notes += playback.notes(Counter(zip(labels[strange], decided.action[strange], strict=True)))
    own = Certificate(truth[found], evidence.scores[found], evidence.anomaly_score[found], evidence.flags[found])
    return Scored(
        classes,
        model.shares,
        evidence,
        truth,
        decided.source,
        decided.item,
        certificate=model.certificate or own,
        model=model,
        frames=pipeline.frames_of,
        notes=tuple(notes),
        fate=decided.fate,
    )


def scored_file(file: ScoreFile, name: str, calibrated: bool) -> Scored:
    """Unless they are `calibrated`, the scores are fitted to the labels."""
    trials = Trials(file.scores, file.is_target, file.weights)
    if not trials.has_both:
        raise InputError(f"{name}: all its items are of one class; a threshold needs targets and others")
    ratios = np.clip(file.scores, -1e100, 1e100) if calibrated else as_likelihood_ratios(file.scores, trials)
    none, truth = np.zeros(len(ratios)), file.is_target.astype(np.int64)
    evidence = Evidence(np.column_stack([none, ratios]), none, none.astype(np.uint8))
    shares = np.array([trials.others.total, trials.targets.total])
    return Scored(
        file.names,
        shares / shares.sum(),
        evidence,
        truth,
        np.full(len(truth), "row", object),
        file.rows + 1,
        file.weights,
        certificate=Certificate(truth, *evidence) if file.weights is None else None,
        raw_scores=None if calibrated else file.scores,
        notes=file.notes,
    )
