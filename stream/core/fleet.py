"""The pipeline's side of fleet learning: what it offers to other lines, and what it takes from them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from beltwise.detectors.online.pooling import Share
from beltwise.stream.core.labels import LabelDesk
from beltwise.stream.core.state import State
from beltwise.stream.log import Pooling
from beltwise.stream.outputs import Refused


def offered(state: State) -> dict[str, Share]:
    """By context."""
    shares = {name: product.learner.share for name, product in state.products.items()}
    return {name: share for name, share in shares.items() if share is not None}


def news(state: State, peer: str, shares: Mapping[str, Share]) -> Iterator[tuple[str, Share | None]]:
    """Each product that a peer's shares would change, and the one that is for it. None withdraws an earlier one."""
    learning = state.settings.learning
    for name, product in state.products.items() if learning.enabled and peer in learning.peers else ():
        if pool := product.learner.pool:
            # A product is known by its model, since one line's main product may be another's context.
            own = [each for each in (shares.get(name), *shares.values()) if each and each.origin == pool.own.origin]
            if pool.is_news(own[0]) if own else peer in pool.others:
                yield name, own[0] if own else None


def can_take(state: State, peer: str, shares: Mapping[str, Share]) -> bool:
    return all(not share or share.fits(state.products[name].learner.model) for name, share in news(state, peer, shares))


def take(entry: Pooling, desk: LabelDesk, counts: Counter[str]) -> None:
    """Only shares that it `can_take`."""
    state, changed = desk.state, set()
    for peer, shares in sorted(entry.shares.items()):
        for name, share in news(state, peer, shares):
            learner = state.products[name].learner
            assert learner.pool is not None
            learner.pool.hold(peer, share)
            for label, part in share.classes.items() if share else ():
                if part.frames and label not in learner.model.class_names:
                    with suppress(Refused):  # as a label of that class would be
                        desk.require_class(name, label)
                        desk.add_class(state.products[name], label, None)
            counts["shares_pooled"] += 1
            changed.add(name)
    for name in changed:
        state.products[name].learner.repool()


def frames_pooled(state: State) -> dict[str, float]:
    """The weight of the labelled frames that each peer has brought."""
    pools = [product.learner.pool for product in state.products.values() if product.learner.pool]
    return {
        peer: sum(part.frames for pool in pools if peer in pool.others for part in pool.others[peer].classes.values())
        for peer in state.settings.learning.peers
    }
