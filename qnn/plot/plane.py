"""The plane on which rows of any width are drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qnn import _checks


class Plane:
    """Two columns as they are, or one against the row's number. Of more, the first principal
    components or, given `classes`, the first of Fisher's discriminants.

    Attributes:
        rows: `X` as floats.
        names: What each axis shows.
    """

    def __init__(self, X: Any, names: Sequence[str] | None, classes: Any = None) -> None:
        self.rows = np.asarray(X, dtype=float)
        if self.rows.ndim != 2 or not self.rows.size:
            raise ValueError(f"X must have shape (rows, features); got {self.rows.shape}.")
        _checks.finite("X", self.rows)
        width = self.rows.shape[1]
        default = getattr(X, "columns", [f"feature {i + 1}" for i in range(width)])
        self.names = [*(default if names is None else names), "row"][:2]
        self._origin = np.zeros(width)
        self._to_plane, self._from_plane = np.eye(width, 2), np.eye(2, width)
        if width <= 2:
            return
        self._origin = self.rows.mean(axis=0)
        centred = self.rows - self._origin
        if classes is None:
            variances, vectors = np.linalg.eigh(centred.T @ centred)
            self._to_plane = vectors[:, [-1, -2]]
            shares = abs(variances[[-1, -2]]) / (variances.sum() or 1.0)
            self.names = [f"component {i + 1} ({s:.0%} of variance)" for i, s in enumerate(shares)]
        else:
            scale = np.where(np.ptp(self.rows, axis=0), centred.std(axis=0), 1.0)
            self._to_plane = _discriminants(centred / scale, classes) / scale[:, None]
            self.names = [f"discriminant {i} of {width} features" for i in (1, 2)]
        self._from_plane = np.linalg.lstsq(centred @ self._to_plane, centred)[0]

    def points(self) -> np.ndarray:
        """Where each row is drawn."""
        points = self.project(self.rows)
        if self.rows.shape[1] == 1:
            points[:, 1] = np.arange(1, len(points) + 1)
        return points

    def project(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self._origin) @ self._to_plane

    def lift(self, points: np.ndarray) -> np.ndarray:
        """The typical row at each point of the plane."""
        return points @ self._from_plane + self._origin


def _discriminants(rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    variances, vectors = np.linalg.eigh(rows.T @ rows / len(rows))
    # The ridge keeps directions with almost no spread from deciding the picture.
    whiten = vectors / np.sqrt(variances + 0.1)
    members = [rows[classes == label] for label in np.unique(classes)]
    means = np.array([part.mean(axis=0) * np.sqrt(len(part) / len(rows)) for part in members])
    between = (means @ whiten).T @ (means @ whiten)
    # Two classes fix one axis only; the other then follows the widest spread.
    return whiten @ np.linalg.eigh(between + 1e-8 * np.diag(variances))[1][:, [-1, -2]]
