"""What every optimiser reports as it runs: one callback signature and one progress bar."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm


@dataclass(frozen=True)
class Step:
    """One finished optimiser step, as passed to `callback`. Return True from it to stop.

    Attributes:
        index: Steps finished so far, from 1.
        loss: The objective that this step measured.
        params: A copy of the parameters after the step.
        model: The model being trained.
    """

    index: int
    loss: float
    params: np.ndarray
    model: Any


Callback = Callable[[Step], Any]


def progress_bar(shown: bool, label: str, total: int | None = None, unit: str = "step") -> tqdm:
    """A bar on standard error that leaves no trace once closed."""
    return tqdm(total=total, desc=label, unit=unit, disable=not shown, leave=False)
