"""The classes that a file may name, and how each is taken apart and put together."""

import dataclasses
import inspect
from importlib import import_module
from typing import Any

import numpy as np

# Loading imports and calls nothing else. A file holds the name alone, so a class can move.
HOMES = {
    "RUSClassifier": "qnn.rus.classifier",
    "RUSRegressor": "qnn.rus.regressor",
    "Network": "qnn.rus.network",
    "Hopfield": "qnn.rus.hopfield",
    "RUSLayer": "qnn.torch",
    "RUSNetwork": "qnn.torch",
    "Problem": "qnn.qaoa.problem",
    "QAOA": "qnn.qaoa.solver",
    "Result": "qnn.qaoa.results",
    "Tuning": "qnn.qaoa.results",
    "Evaluation": "qnn.qaoa.results",
    "QAOAClustering": "qnn.clustering.estimator",
    "QAOARegressor": "qnn.regression.estimator",
    "Preparation": "qnn.tables.preparation",
    "Pipeline": "sklearn.pipeline",
    "MaxAbsScaler": "sklearn.preprocessing",
    "MinMaxScaler": "sklearn.preprocessing",
    "RobustScaler": "sklearn.preprocessing",
    "StandardScaler": "sklearn.preprocessing",
    "PCA": "sklearn.decomposition",
}
# These belong to a run, not to a model: they hold credentials, code or a folder to write to.
_NEVER_STORED = {"device", "qdevice", "callback", "memory"}


def is_model(value: Any) -> bool:
    name, package = type(value).__name__, type(value).__module__.partition(".")[0]
    if name not in HOMES or package != HOMES[name].partition(".")[0]:
        return False
    return type(value) is _class(name)


def take_apart(model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A model's constructor arguments and what it has learnt."""
    if dataclasses.is_dataclass(model):
        given = vars(model)
    elif hasattr(model, "fit"):
        given = model.get_params(deep=False)
    else:
        given = model.get_params()
    arguments = {name: value for name, value in given.items() if name not in _NEVER_STORED}
    if hasattr(model, "state_dict"):
        return arguments, dict(model.state_dict())
    return arguments, {name: value for name, value in vars(model).items() if _is_learnt(name)}


def put_together(name: str, arguments: dict[str, Any], state: dict[str, Any], device: Any) -> Any:
    if name not in HOMES:
        raise ValueError(f"{name!r} is not a kind of model that qnn saves")
    if forbidden := _NEVER_STORED.intersection(arguments):
        raise ValueError(f"it sets {forbidden.pop()!r}, which is never saved")
    cls = _class(name)
    in_torch = hasattr(cls, "state_dict")
    slot = "qdevice" if in_torch else "device"
    placed = {slot: device} if slot in inspect.signature(cls).parameters else {}
    if in_torch:
        import torch

        # Starting weights are drawn and thrown away, which the user's random stream must not show.
        with torch.random.fork_rng(devices=[]):
            model = cls(**arguments, **placed)
        tensors = {key: torch.from_numpy(np.array(value)) for key, value in state.items()}
        model.load_state_dict(tensors, assign=True)
        return model
    model = cls(**arguments, **placed)
    if not all(map(_is_learnt, state)):
        raise ValueError(f"the state of its {name} has attributes that are never saved")
    vars(model).update(state)
    return model


def _class(name: str) -> Any:
    return getattr(import_module(HOMES[name]), name)


def _is_learnt(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
