"""What the stages before segmentation have in common."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable

from beltwise.stream.outputs import Output
from beltwise.stream.pipeline.layout import Layout
from beltwise.stream.pipeline.segmentation import SegmentationStage
from beltwise.stream.pipeline.state import State


class FrameMaker(ABC):
    """It makes blocks of frames out of other input, and hands them to the segmentation stage."""

    def __init__(
        self,
        state: State,
        layout: Callable[[], Layout],
        segmentation: SegmentationStage,
        counts: Counter[str],
        outputs: list[Output],
    ) -> None:
        self._state = state
        self._layout = layout
        self._segmentation = segmentation
        self._counts = counts
        self._outputs = outputs
        self.take_up_layout()

    @abstractmethod
    def take_up_layout(self) -> None:
        """At the start, and after each change of the settings or models."""

    @abstractmethod
    def before_change(self, after: Layout) -> None:
        """Hand on what cannot go on under the new layout."""

    @abstractmethod
    def tick(self) -> None:
        """Hand on what is due by the clock."""

    @abstractmethod
    def finish(self) -> None:
        """Hand on all that waits."""
