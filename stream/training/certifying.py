"""Certifying a model on a table, of ready items or of a raw feed."""

from beltwise.configs.schema import Config
from beltwise.detectors.model import Model
from beltwise.stream.datasets.blocks import SEQ
from beltwise.stream.datasets.parts import naming
from beltwise.stream.pipeline.layout import feed_of
from beltwise.stream.tables import Table
from beltwise.stream.training.in_memory import certify, channels_of


def certify_on(table: Table, model: Model, config: Config) -> Model:
    """An anomaly detector takes every row for good, as its training did."""
    feed, columns, channels = feed_of(model), config.data, channels_of(model)
    is_hmm = feed.segmenter.kind == "hmm"
    named = {
        "y": columns.label if len(model.labels) > 1 or is_hmm else None,
        "items": columns.item or feed.item_column or (table.find("item") if is_hmm else None),
        "groups": columns.group,
        "context": columns.context,
        "seq": table.find(SEQ) if SEQ not in channels and (feed.front_end or feed.segmenter.kind != "frame") else None,
    }
    roles = {role: name for role, name in named.items() if name}
    numbers = [name for name in channels if name not in model.categories]
    chunk = table.read(numbers, [*model.categories, *roles.values()])
    X = dict(zip(numbers, chunk.numbers.T, strict=True)) | {name: chunk.texts[name] for name in model.categories}
    given = {role: chunk.texts[name] for role, name in roles.items()}
    with naming(table.name):
        return certify(model, X, contexts=config.contexts, policy=config.policy, **given)
