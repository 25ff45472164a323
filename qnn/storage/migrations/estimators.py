"""Migrations of saved estimators."""

from typing import Any

import numpy as np


def _clustering_from_1(arguments: dict[str, Any], state: dict[str, Any]) -> None:
    if "labels_" in state:
        by_centres = state["cluster_centers_"] is not None and state["X_fit_"] is None
        state["sample_weight_"] = None if by_centres else np.ones(len(state["labels_"]))


def _regressor_from_1(arguments: dict[str, Any], state: dict[str, Any]) -> None:
    if "coef_" in state:
        state["support_"] = np.ones(len(state["coef_"]), dtype=bool)


FROM_1: dict[str, Any] = {"QAOAClustering": _clustering_from_1, "QAOARegressor": _regressor_from_1}
