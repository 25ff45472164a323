"""Saving a model as it trains."""

import math
import os
import time
from typing import Any

from qnn import _checks
from qnn._training import Step
from qnn.storage.files import save


class Checkpoint:
    """A `callback` that saves the model in training, with its optimiser and random state.

    The first step is saved, and then one whenever `seconds` have passed. Each write is atomic,
    so a kill at any moment leaves a whole file. `RUSClassifier.resume` goes on from it and ends
    where an unbroken `fit` would. A model that keeps no optimiser state, such as `QAOA`, is saved
    as the pair `(model, step.params)`, for a warm start.

    Args:
        path: The file to write, again and again.
        seconds: The least time between writes; 0 saves every step.
        pipeline: The `Pipeline` that ends in the model, to save the preparation with it.

    Example:
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
        >>> _ = qnn.RUSClassifier(random_state=0, callback=qnn.Checkpoint("run.qnn")).fit(X, y)
        >>> qnn.load("run.qnn").resume(X, y).predict(X)  # As after a crash.
        array([0, 1, 1, 0])
    """

    def __init__(
        self, path: str | os.PathLike[str], seconds: float = 1.0, pipeline: Any = None
    ) -> None:
        self.path = path
        self.seconds = _checks.number("seconds", seconds)
        self.pipeline = pipeline
        self._due = -math.inf

    def __call__(self, step: Step) -> None:
        if step.index > 1 and time.monotonic() < self._due:
            return
        model = step.model if self.pipeline is None else self.pipeline
        save(model if hasattr(step.model, "resume") else (model, step.params), self.path)
        self._due = time.monotonic() + self.seconds
