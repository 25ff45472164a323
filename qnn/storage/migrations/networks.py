"""Migrations of saved networks."""

from typing import Any


def _classifier_from_1(arguments: dict[str, Any], state: dict[str, Any]) -> None:
    """It passed on qubits. Its `bounds_` say that it clips features, and that its angles wrap."""
    arguments["passing"] = "qubits"
    if "params_" not in state:
        return
    state["scaled_params_"] = state.pop("params_")
    state["training_state_"]["remedy"] = (1.0, 0.0, ())
    state.update(passing_="qubits", multilabel_=False, deviation_=state["scale_"])
    # The number of rows was not kept. Below this one, it makes no difference to the penalty.
    state["training_weight_"] = 200.0


FROM_1: dict[str, Any] = {"RUSClassifier": _classifier_from_1}
