"""What a config leaves open of the front end is settled on the training data, and saved with the model."""

from dataclasses import replace

from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import Channel, FrontEnd
from beltwise.detectors.frontend.spectra import Spectrum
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
    others = {*request.feed.watched, *discrete}
    continuous = [name for name in request.features if name not in others]
    front_end, notes = _with_spectrum(front_end, continuous)
    if not (baseline := front_end.baseline):
        return front_end, notes
    channels = continuous if baseline.channels is None else baseline.channels
    baseline = baseline.model_copy(update={"channels": channels})
    notes += [f"The baseline follows {listing(channels) or 'no channel'}."]
    return front_end.model_copy(update={"baseline": baseline}), notes


def _with_spectrum(front_end: FrontEnd, continuous: list[str]) -> tuple[FrontEnd, list[str]]:
    """A step for spectra that names no channels takes those of another."""
    tables = {key: table for key in front_end.steps if isinstance(table := getattr(front_end, key), Spectrum)}
    channels = next((table.channels for table in tables.values() if table.channels), None)
    notes = []
    if tables and not channels:
        if not (channels := continuous):
            raise InputError(f"front_end.{next(iter(tables))}: no feature is continuous; name its channels")
        notes = [
            f"The spectrum is taken to be all {len(channels):,} channels from {channels[0]!r} to {channels[-1]!r}."
        ]
    completed = {
        key: table.model_copy(update={"channels": table.channels or channels}) for key, table in tables.items()
    }
    return front_end.model_copy(update=completed), notes
