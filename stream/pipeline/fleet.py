"""The pipeline's side of fleet learning: what it offers to other lines, and what it takes from them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from beltwise.detectors.online.pooling import PeerStatistics
from beltwise.stream.log import Pooling
from beltwise.stream.outputs import Refused
from beltwise.stream.pipeline.labels import LabelJoiner
from beltwise.stream.pipeline.state import State


def offered(state: State) -> dict[str, PeerStatistics]:
    """This line's own statistics, by context."""
    by_context = {name: model_state.learner.own_statistics for name, model_state in state.model_states.items()}
    return {name: statistics for name, statistics in by_context.items() if statistics is not None}


def news(
    state: State, peer: str, by_context: Mapping[str, PeerStatistics]
) -> Iterator[tuple[str, PeerStatistics | None]]:
    """Each model that a peer's statistics would change, and those that are for it. None withdraws an earlier one."""
    learning = state.settings.learning
    for name, model_state in state.model_states.items() if learning.enabled and peer in learning.peers else ():
        if pool := model_state.learner.pool:
            # They are matched by their origin, since one line's main model may be that of a context on another.
            own = [
                each for each in (by_context.get(name), *by_context.values()) if each and each.origin == pool.own.origin
            ]
            if pool.is_news(own[0]) if own else peer in pool.others:
                yield name, own[0] if own else None


def can_take(state: State, peer: str, by_context: Mapping[str, PeerStatistics]) -> bool:
    return all(
        not statistics or statistics.fits(state.model_states[name].learner.model)
        for name, statistics in news(state, peer, by_context)
    )


def take(entry: Pooling, joiner: LabelJoiner, counts: Counter[str]) -> None:
    """Add the peers' statistics to the models. They must have passed `can_take`."""
    state, changed = joiner.state, set()
    for peer, by_context in sorted(entry.shares.items()):
        for name, statistics in news(state, peer, by_context):
            learner = state.model_states[name].learner
            assert learner.pool is not None
            learner.pool.hold(peer, statistics)
            for label, part in statistics.classes.items() if statistics else ():
                if part.frames and label not in learner.model.class_names:
                    with suppress(Refused):  # as a label of that class would be
                        joiner.require_class(name, label)
                        joiner.add_class(state.model_states[name], label, None)
            counts["shares_pooled"] += 1
            changed.add(name)
    for name in changed:
        state.model_states[name].learner.repool()


def frames_pooled(state: State) -> dict[str, float]:
    """The weight of the labelled frames that each peer has brought."""
    pools = [model_state.learner.pool for model_state in state.model_states.values() if model_state.learner.pool]
    return {
        peer: sum(part.frames for pool in pools if peer in pool.others for part in pool.others[peer].classes.values())
        for peer in state.settings.learning.peers
    }
