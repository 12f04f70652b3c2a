"""Least-cost decisions on live sensor feeds, from Gaussian models that keep learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beltwise.detectors.components import gaussians as gaussians
    from beltwise.detectors.decisions.policy import Policy as Policy
    from beltwise.detectors.errors import BeltwiseWarning as BeltwiseWarning
    from beltwise.detectors.errors import InputError as InputError
    from beltwise.detectors.explain.attribution import explain as explain
    from beltwise.detectors.explain.attribution import rank_features as rank_features
    from beltwise.detectors.explain.surfaces import discriminant as discriminant
    from beltwise.detectors.explain.surfaces import surface as surface
    from beltwise.detectors.model import Model as Model
    from beltwise.detectors.model_file import load as load
    from beltwise.detectors.online.growth import blank as blank
    from beltwise.detectors.online.priors import estimate_priors as estimate_priors
    from beltwise.detectors.training.defining import define as define
    from beltwise.stream.clients.alarms import Alarms as Alarms
    from beltwise.stream.clients.receiver import Receiver as Receiver
    from beltwise.stream.clients.sender import Sender as Sender
    from beltwise.stream.pipeline.pipeline import Pipeline as Pipeline
    from beltwise.stream.training.certifying import certify as certify
    from beltwise.stream.training.files import fit_files as fit_files
    from beltwise.stream.training.in_memory import fit as fit

# Names are imported when first used, so that `--help` and a lone `Sender` do not wait for the compiler.
_HOMES = {
    "detectors.components": ["gaussians"],
    "detectors.errors": ["BeltwiseWarning", "InputError"],
    "detectors.explain.attribution": ["explain", "rank_features"],
    "detectors.explain.surfaces": ["discriminant", "surface"],
    "detectors.online.growth": ["blank"],
    "detectors.online.priors": ["estimate_priors"],
    "detectors.model": ["Model"],
    "detectors.model_file": ["load"],
    "detectors.decisions.policy": ["Policy"],
    "detectors.training.defining": ["define"],
    "stream.clients.alarms": ["Alarms"],
    "stream.clients.receiver": ["Receiver"],
    "stream.clients.sender": ["Sender"],
    "stream.pipeline.pipeline": ["Pipeline"],
    "stream.training.files": ["fit_files"],
    "stream.training.certifying": ["certify"],
    "stream.training.in_memory": ["fit"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    if name in ("river", "sklearn"):
        return import_module(f"beltwise.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"beltwise.{home}"), name)
    raise AttributeError(f"module 'beltwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "river", "sklearn"]
