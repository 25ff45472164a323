"""The form in which commands hold a model: a scikit-learn pipeline behind its preparation."""

from typing import Any

import numpy as np


def prepared(model: Any, training_rows: Any, target: str | None, **settings: bool) -> Any:
    """`model`, not yet fitted, behind a preparation that is learnt from `training_rows` alone."""
    from sklearn.pipeline import Pipeline

    from qnn.tables.preparation import Preparation

    pipeline = Pipeline([("prepare", Preparation(**settings).fit(training_rows)), ("model", model)])
    pipeline.target_ = target
    return pipeline


def class_columns(model: Any, X: Any) -> dict[str, np.ndarray]:
    """Each class's probability, and the likeliest class, from one run of the circuits."""
    probabilities = model.predict_proba(X)
    named = {f"P({label})": p for label, p in zip(model.classes_, probabilities.T, strict=True)}
    return named | {"prediction": model.classes_[probabilities.argmax(axis=1)]}


def axis_names(pipeline: Any) -> list[str]:
    """What a plot calls the columns that the pipeline's last step takes."""
    unit = " (standardised)" if getattr(pipeline[0], "standardize", False) else ""
    return [name + unit for name in pipeline[:-1].get_feature_names_out()]
