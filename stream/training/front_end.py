"""What a config leaves open of the front end is settled on the training data, and saved with the model."""

from dataclasses import replace

from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import Channel, FrontEnd
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.stream.training.request import TrainingRequest


def settled(request: TrainingRequest, dataset: Dataset) -> tuple[TrainingRequest, list[str]]:
    """The request with its front end complete and that one's outputs as its features, and lines for the report."""
    if not (front_end := request.extractor.front_end):
        return request, []
    front_end, notes = _completed(front_end, request)
    feed = request.feed.model_copy(update={"front_end": front_end, "inputs": list(dataset.names)})
    features = Preprocessor(front_end, dataset.names).features_from(request.features)
    return replace(request, extractor=replace(request.extractor, feed=feed), features=features), notes


def _completed(front_end: FrontEnd, request: TrainingRequest) -> tuple[FrontEnd, list[str]]:
    discrete = request.training.discrete
    if discrete and front_end.window:
        raise InputError("front_end.window: a window of a discrete feature means nothing; leave that feature out")
    # Levels repeat by their nature.
    resting = [name for name in discrete if front_end.channels.get(name, Channel()).stuck_frames is None]
    front_end = front_end.with_channels(dict.fromkeys(resting, Channel(stuck_frames=0)))
    if not (baseline := front_end.baseline):
        return front_end, []
    channels = baseline.channels
    if channels is None:
        channels = [name for name in request.features if name not in (*request.feed.watched, *discrete)]
    baseline = baseline.model_copy(update={"channels": channels})
    notes = [f"The baseline follows {listing(channels) or 'no channel'}."]
    return front_end.model_copy(update={"baseline": baseline}), notes
