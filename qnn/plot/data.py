"""Plots of rows and nodes, coloured by what a model made of them."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from qnn import _checks
from qnn.plot.plane import Plane
from qnn.plot.style import GREY, LITERAL, axes, dot_style, group_style, legend, short

_MOST_POINTS = 20_000
_MOST_NAMED_NODES = 60
_LETTERS_ACROSS = 36  # That fit side by side under the axes.
_MOST_COUNTED_CLASSES, _MOST_NAMED_CLASSES = 12, 30


def _one_each(name: str, values: Any, length: int) -> np.ndarray:
    values = np.asarray(values)
    if values.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},); got {values.shape}.")
    return values


def _thinned(n_points: int) -> np.ndarray:
    """Which points to draw: more would only hide each other."""
    return np.random.default_rng(0).random(n_points) < _MOST_POINTS / n_points


def _scatter(ax: Axes, points: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> list[Any]:
    shown = _thinned(len(points))
    parts = [points[shown & (labels == group)] for group in groups]
    return [
        ax.scatter(part[:, 0], part[:, 1], **group_style(i), **dot_style(len(points)), zorder=2)
        for i, part in enumerate(parts)
    ]


def _exact_predictor(model: Any) -> Any:
    if not hasattr(model, "predict"):
        return model
    settings = {name: name.rpartition("__")[2] for name in model.get_params()}
    moved = {name: None for name, last in settings.items() if last in ("device", "shots")}
    model = copy.deepcopy(model).set_params(**moved)
    on_bits = any(v == "basis" for k, v in model.get_params().items() if settings[k] == "encoding")
    names = getattr(model, "feature_names_in_", None)

    def predict(rows: np.ndarray) -> np.ndarray:
        from pandas import DataFrame

        rows = (rows > 0.5).astype(float) if on_bits else rows
        return model.predict(rows if names is None else DataFrame(rows, columns=names))

    return predict


def decision_regions(
    model: Any,
    X: Any,
    y: Any,
    *,
    names: Sequence[str] | None = None,
    resolution: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """The predicted class over a plane, under the rows of `X` marked by their true class.

    With more than two features the plane is the one that best separates the classes (Fisher's
    discriminants), so a row that lies off the plane can be right and seem misplaced.

    Args:
        model: A fitted classifier, or a function from rows to labels.
        X: Numbers, of shape (rows, features), or the table that a command's saved model takes.
        y: The true labels, of shape (rows,).
        names: The features' names; a DataFrame's own by default.
        resolution: Grid points along each axis.
        ax: Where to draw; a new figure by default.
    """
    y = _one_each("y", y, len(X))
    if hasattr(model, "steps") and hasattr(model[0], "columns_"):
        # Text and missing cells have no place on a plane, so draw what `Preparation` makes of them.
        names = model[0].get_feature_names_out() if names is None else names
        X, model = model[0].transform(X), model[1:]
    plane = Plane(X, names, y)
    points = plane.points()
    margin = 0.08 * np.where(np.ptp(points, axis=0), np.ptp(points, axis=0), 1.0)
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    ticks = np.linspace(low, high, _checks.integer("resolution", resolution, 2))
    grid = np.stack(np.meshgrid(*ticks.T), axis=-1).reshape(-1, 2)
    predicted = np.ravel(_exact_predictor(model)(plane.lift(grid)))
    classes, codes = np.unique(np.concatenate([predicted, y]), return_inverse=True)
    tints = np.array([to_rgb(group_style(i)["color"]) for i in range(len(classes))]) * 0.25 + 0.75
    ax = axes(ax, *plane.names)
    image = tints[codes[: len(grid)].reshape(resolution, resolution)]
    ax.imshow(image, origin="lower", extent=(low[0], high[0], low[1], high[1]), aspect="auto")
    legend(ax, _scatter(ax, points, y, classes), list(classes), "class")
    return ax


def confusion_matrix(actual: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """How many rows of each true class were given each class, shaded by their share of it.

    Args:
        actual: The true labels, of shape (rows,).
        predicted: The model's labels, of the same shape.
        ax: Where to draw; a new figure by default.
    """
    actual = _one_each("actual", actual, len(actual))
    predicted = _one_each("predicted", predicted, len(actual))
    classes, codes = np.unique(np.stack([actual, predicted]), return_inverse=True)
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax = axes(ax, "predicted class", "actual class")
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    named = range(0, len(classes), math.ceil(len(classes) / _MOST_NAMED_CLASSES))
    names = [short(classes[i]) for i in named]
    crowded = len(names) * max(map(len, names)) > _LETTERS_ACROSS
    angle, anchor = (45, "right") if crowded else (0, "center")
    ax.set_xticks(named, names, rotation=angle, ha=anchor, **LITERAL)
    ax.set_yticks(named, names, **LITERAL)
    if len(classes) <= _MOST_COUNTED_CLASSES:
        for (row, column), number in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "black" if number else GREY
            ax.text(column, row, f"{number:,}", ha="center", va="center", color=colour)
    return ax


def clusters(
    X: Any,
    labels: Any,
    centers: Any = None,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Points marked by cluster; on their first two principal components if they have more.

    Args:
        X: Numbers, of shape (rows, features).
        labels: Each row's cluster, such as `model.labels_`.
        centers: Points to mark with a cross, such as `model.cluster_centers_`.
        names: The features' names; a DataFrame's own by default.
        ax: Where to draw; a new figure by default.
    """
    plane = Plane(X, names)
    points = plane.points()
    labels = _one_each("labels", labels, len(points))
    ax = axes(ax, *plane.names)
    groups = np.unique(labels)
    handles, shown = _scatter(ax, points, labels, groups), list(groups)
    if centers is not None:
        x, y = plane.project(np.asarray(centers, dtype=float)).T
        handles.append(ax.scatter(x, y, marker="x", color="black", s=80, zorder=3))
        shown.append("centre")
    legend(ax, handles, shown, "cluster")
    return ax


def graph(G: Any, labels: Any = None, *, pos: Any = None, ax: Axes | None = None) -> Axes:
    """A networkx graph with its nodes marked by cluster, and edges between clusters dashed.

    Args:
        G: The graph.
        labels: A dict from node to cluster, such as `result.assignment`, or clusters in node
            order, such as `model.labels_`.
        pos: A dict from node to (x, y); a seeded spring layout by default.
        ax: Where to draw; a new figure by default.
    """
    import networkx as nx
    from matplotlib.collections import LineCollection

    if isinstance(labels, Mapping):
        labels = [labels[node] for node in G]
    groups = _one_each("labels", np.zeros(len(G), int) if labels is None else labels, len(G))
    cluster = dict(zip(G, groups, strict=True))
    pos = nx.spring_layout(G, weight=None, seed=0) if pos is None else pos
    ax = axes(ax, "layout x", "layout y")
    ax.set(xticks=[], yticks=[])
    for cut, style in ((False, {"linewidths": 1.4}), (True, {"linewidths": 0.7, "ls": "dashed"})):
        lines = [(pos[u], pos[v]) for u, v in G.edges() if (cluster[u] != cluster[v]) == cut]
        ax.add_collection(LineCollection(lines, colors=GREY, zorder=1, **style))
    handles = _scatter(ax, np.array([pos[node] for node in G]), groups, np.unique(groups))
    if len(G) <= _MOST_NAMED_NODES:
        for handle in handles:
            handle.set_sizes([110])
        for node in G:
            ax.annotate(short(node), pos[node], (6, 5), textcoords="offset points", **LITERAL)
    if labels is not None:
        legend(ax, handles, list(np.unique(groups)), "cluster")
    ax.margins(0.08)
    return ax


def regression_fit(actual: Any, predicted: Any, *, name: str = "", ax: Axes | None = None) -> Axes:
    """Predicted against actual values, with the line on which they are equal.

    Args:
        actual: The true values, of shape (rows,).
        predicted: The model's values, of the same shape.
        name: What the values measure, for the axis labels.
        ax: Where to draw; a new figure by default.
    """
    actual = _one_each("actual", actual, len(actual))
    predicted = _one_each("predicted", predicted, len(actual))
    ax = axes(ax, f"actual {name}", f"predicted {name}")
    shown = _thinned(len(actual))
    ax.scatter(actual[shown], predicted[shown], **group_style(0), **dot_style(len(actual)))
    middle = float(np.nanmean(actual))
    ax.axline((middle, middle), slope=1, color=GREY, ls="dashed", label="predicted = actual")
    ax.legend(loc="upper left")
    return ax
