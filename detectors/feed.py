"""The settings that turn a sensor's frames into items. They are saved with the model."""

from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.join import Join
from beltwise.detectors.segmenters.kinds import EACH_FRAME, SegmenterTable
from beltwise.detectors.settings import Settings
from beltwise.detectors.tags import Tags


class Feed(Settings):
    """What a model remembers of the way in which its training items were made."""

    inputs: list[str] = []
    """The raw channels that the front end reads."""
    front_end: FrontEnd | None = None
    segmenter: SegmenterTable = EACH_FRAME
    item_column: str | None = None
    tags: Tags | None = None
    join: Join | None = None

    @property
    def watched(self) -> list[str]:
        """The channels that the segmenter or the front end reads, which need not be features."""
        own = [self.segmenter.watched_channel] if self.segmenter.watched_channel else []
        return [*own, *(self.front_end.watched_channels if self.front_end else ())]
