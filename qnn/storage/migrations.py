"""Bring what an older format version stored to today's arguments and state."""

from collections.abc import Callable
from typing import Any

import numpy as np

Fields = dict[str, Any]


def migrate(name: str, arguments: Fields, state: Fields, version: int) -> None:
    """Edit the arguments and state of a model that format `version` stored, in place."""
    for since, changes in _CHANGES.items():
        if since >= version and name in changes:
            changes[name](arguments, state)


def _classifier_from_1(arguments: Fields, state: Fields) -> None:
    """It passed on qubits. Its `bounds_` say that it clips features, and that its angles wrap."""
    arguments["passing"] = "qubits"
    if "params_" not in state:
        return
    state["scaled_params_"] = state.pop("params_")
    state["training_state_"]["remedy"] = (1.0, 0.0, ())
    state.update(passing_="qubits", multilabel_=False, deviation_=state["scale_"])
    state["regularised_from_"] = None
    # The number of rows was not kept. Below this one, it makes no difference to the penalty.
    state["training_weight_"] = 200.0


def _qaoa_from_1(arguments: Fields, state: Fields) -> None:
    # An XY mixer on a problem with no group ran the X mixer, and is now refused.
    if not arguments["problem"].encoding.constraints and arguments["mixer"] != "x":
        arguments["mixer"] = "auto"


def _clustering_from_1(arguments: Fields, state: Fields) -> None:
    if "labels_" in state:
        by_centres = state["cluster_centers_"] is not None and state["X_fit_"] is None
        state["sample_weight_"] = None if by_centres else np.ones(len(state["labels_"]))


def _regressor_from_1(arguments: Fields, state: Fields) -> None:
    if "coef_" in state:
        state["support_"] = np.ones(len(state["coef_"]), dtype=bool)


# For each version, the models whose form changed after it.
_CHANGES: dict[int, dict[str, Callable[[Fields, Fields], None]]] = {
    1: {
        "RUSClassifier": _classifier_from_1,
        "QAOA": _qaoa_from_1,
        "QAOAClustering": _clustering_from_1,
        "QAOARegressor": _regressor_from_1,
    }
}
