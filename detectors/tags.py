"""The `tags` table of a config. A model that was trained on long-format history remembers it."""

from typing import Annotated, Self

from pydantic import Field

from beltwise.detectors.errors import InputError
from beltwise.detectors.settings import Settings

_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class Tags(Settings):
    """How readings of single tags become frames. Training on long-format history fills in what is left open."""

    period: Annotated[float, Field(ge=1e-6, le=1e9)] | None = None
    """Seconds from one frame to the next. By default the usual interval of the tags in the history."""
    wait: _Seconds | None = None
    """Seconds that a frame waits for its readings. By default half a period, but from 2 to 60."""
    stale: _Seconds | None = None
    """Seconds for which any tag's value is held; 0 is for ever. By default from the history, or else 100 periods."""
    stale_by_tag: dict[str, _Seconds] = {}
    """Replaces `stale` for these tags."""

    def on_line(self, line: "Tags | None") -> Self:
        """A line may wait and hold as it likes, but its frames must come as often as in training."""
        if line is None:
            return self
        if self.period and line.period and self.period != line.period:
            raise InputError(
                f"tags.period is {line.period:g}, but the model was trained with {self.period:g}; "
                "remove it, or train anew"
            )
        stated = {name: value for name, value in line.given.items() if value is not None}
        by_tag = (self.stale_by_tag if line.stale is None else {}) | line.stale_by_tag
        return self.model_copy(update=stated | {"stale_by_tag": by_tag})
