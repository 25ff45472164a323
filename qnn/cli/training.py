"""What the commands that train share: the pipeline that they save, and which rows test it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from qnn import _split
from qnn.tables.table import Table
from qnn.tables.wording import count


def prepared(
    model: Any, table: Table, training_rows: pd.DataFrame, target: str | None, **settings: bool
) -> Any:
    """`model`, not yet fitted, behind a preparation that is learnt from `training_rows` alone."""
    from sklearn.pipeline import Pipeline

    from qnn.tables.preparation import Preparation

    preparation = Preparation(**settings).fit(training_rows)
    for name, rule in zip(training_rows, preparation.columns_, strict=True):
        rule["spelling"] = dataclasses.asdict(table.spellings[name])
    pipeline = Pipeline([("prepare", preparation), ("model", model)])
    pipeline.target_ = target
    pipeline.target_spelling_ = dataclasses.asdict(table.spellings[target]) if target else {}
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


def split(
    groups: np.ndarray, share: float, seed: int, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The training and test rows, with about `share` of each group held out.

    Args:
        groups: Each row's class as a number, or −1 where the target is missing.
        share: The share to hold out. Every group keeps a row for training.
        seed: Fixes the split.
        notes: Gains a note on the rows that are in neither part.
    """
    if unknown := int((groups < 0).sum()):
        notes.append(f"Not trained or tested on: {count(unknown, 'row')} with no target.")
    if len(groups) - unknown < 2:
        raise ValueError(f"Training needs 2 rows with a target; got {len(groups) - unknown}.")
    held = _split.held_out(groups, share, _shuffled_by_group(groups, seed))
    return np.flatnonzero(~held & (groups >= 0)), np.flatnonzero(held)


def folds(groups: np.ndarray, n_folds: int | None, seed: int) -> list[np.ndarray]:
    """Masks that deal rows into `n_folds` parts, each with its share of every group."""
    if n_folds is None:
        return []
    if n_folds > len(groups):
        raise ValueError(f"--folds {n_folds} needs as many training rows; got {len(groups):,}.")
    part = np.empty(len(groups), dtype=int)
    part[_shuffled_by_group(groups, seed)] = np.arange(len(groups)) % n_folds
    return [part == each for each in range(n_folds)]


def cross_predict(
    build: Callable[[pd.DataFrame], Any],
    frame: pd.DataFrame,
    y: np.ndarray,
    parts: list[np.ndarray],
) -> np.ndarray:
    """Each row's prediction by a pipeline that `build` makes and fits without the row's part."""
    predicted = np.empty_like(y)
    for part in parts:
        pipeline = build(frame[~part])
        X = pipeline[0].transform(frame)
        predicted[part] = pipeline[-1].fit(X[~part], y[~part]).predict(X[part])
    return predicted


def roles(n_rows: int, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """For each row "train", "test", or None if it was neither."""
    role = np.full(n_rows, None)
    role[train], role[test] = "train", "test"
    return role


def _shuffled_by_group(groups: np.ndarray, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    # Groups go in order of appearance, so that renaming a class leaves the split as it was.
    appearing = groups[np.sort(np.unique(groups, return_index=True)[1])]
    shuffled = [rng.permutation(np.flatnonzero(groups == each)) for each in appearing if each >= 0]
    return np.concatenate(shuffled)
