"""Repeat-until-success quantum neurons and QAOA models on PennyLane."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, since importing PennyLane takes seconds.
_HOMES = {
    "Checkpoint": "storage",
    "Hopfield": "rus.hopfield",
    "IBMDevice": "devices.ibm",
    "JobError": "devices.ibm",
    "Network": "rus.network",
    "NoSurvivorsError": "errors",
    "Preparation": "storage.preparation",
    "Problem": "qaoa.problem",
    "QAOA": "qaoa.solver",
    "QAOAClustering": "qaoa.clustering",
    "QAOARegressor": "qaoa.regression",
    "RUSClassifier": "rus.classifier",
    "Step": "_training",
    "TooLargeError": "errors",
    "activation": "rus.closed_form",
    "defer_postselection": "devices.postselection",
    "dry_run": "devices.ibm",
    "load": "storage",
    "rus_neuron": "rus.circuit",
    "save": "storage",
}
__all__ = [*_HOMES, "plot"]


def __getattr__(name: str) -> Any:
    if name in ("plot", "torch"):
        return import_module(f"qnn.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'qnn' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"qnn.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
