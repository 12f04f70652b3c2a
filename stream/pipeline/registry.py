"""Which sources the pipeline remembers. When there are too many, idle ones make room."""

from collections.abc import Callable

from beltwise.detectors.segmenters.base import AnySegmenter
from beltwise.stream.outputs import Refused
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.pipeline.state import State

_IDLE_SECONDS = 600.0
"""Far longer than any sender goes on repeating a frame."""
_FORGOTTEN_AT_ONCE = 0.01
"""As a fraction of `max_sources`. Each search goes through all the sources, so it makes room for more than one."""


class SourceRegistry:
    """`close` decides a source's open item.

    Attributes:
        crowded_at: The clock at which no source was idle, if none has ended since. It only spares a search.
    """

    def __init__(self, state: State, close: Callable[[SourceState], None]) -> None:
        self._state = state
        self._close = close
        self.crowded_at: float | None = None
        self._free = self._free_slots()

    def add(self, name: str, segmenter: AnySegmenter) -> SourceState:
        state = self._state
        most = state.settings.max_sources
        if len(state.sources) >= most:
            needed = len(state.sources) - most + 1
            if self.crowded_at == state.clock or len(idle := self._idle()) < needed:
                self.crowded_at = state.clock
                said = f"{name!r} would be source number {most + 1:,}, and no other is idle; raise max_sources"
                raise Refused("sources_refused", said)
            self._forget(idle[: needed + int(most * _FORGOTTEN_AT_ONCE)])
        slot = self._free.pop() if self._free else len(state.sources)
        state.sources[name] = SourceState(name, slot, segmenter, None, next_item=state.first_item)
        return state.sources[name]

    def _idle(self) -> list[SourceState]:
        """The longest unheard come first."""
        state = self._state
        awaiting = {each.labelling.source for each in state.queued_labels}
        idle = [each for each in state.sources.values() if each.has_ended or state.clock - each.seen >= _IDLE_SECONDS]
        return sorted((each for each in idle if each.name not in awaiting), key=lambda each: each.seen)

    def _forget(self, sources: list[SourceState]) -> None:
        state = self._state
        for source in sources:
            self._close(source)
            state.first_item = max(state.first_item, source.next_item)  # it may return
            del state.sources[source.name]
            state.odometers.pop(source.name, None)
        for model_state in state.model_states.values():
            model_state.pending.disown([source.slot for source in sources])
            for source in sources:
                model_state.monitor.forget(source.slot)
                model_state.health.forget(source.slot)
        state.counts["sources_forgotten"] += len(sources)
        self._free = self._free_slots()

    def _free_slots(self) -> list[int]:
        """The lowest is last."""
        used = {source.slot for source in self._state.sources.values()}
        return [slot for slot in range(max(used, default=0), -1, -1) if slot not in used]
