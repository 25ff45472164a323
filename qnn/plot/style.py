"""The colours, markers and text handling that all plots share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

# Okabe and Ito's palette for colour-blind readers. Groups differ by marker too.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
GREY = "#808080"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MARKERS = "os^DvPX<>"
_LONGEST_LABEL = 40
_LONGEST_LEGEND = 24


def axes(ax: Axes | None, xlabel: object, ylabel: object) -> Axes:
    """`ax`, or the axes of a new figure, with these labels."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(short(xlabel), **LITERAL)
    ax.set_ylabel(short(ylabel), **LITERAL)
    return ax


def short(label: object) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in str(label)).split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def group_style(group: int) -> dict[str, Any]:
    """The colour and marker of a group; no two of the first 72 are alike."""
    return {"color": COLOURS[group % len(COLOURS)], "marker": _MARKERS[group % len(_MARKERS)]}


def dot_style(n_points: int) -> dict[str, Any]:
    """Scatter settings that keep a plot legible, and its file small, at this many points."""
    if n_points > 2000:
        return {"s": 4, "linewidths": 0, "rasterized": True}
    return {"s": 70 if n_points < 30 else 28, "edgecolors": "white", "linewidths": 0.5}


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object], title: str = "") -> None:
    """A legend beside the axes, where it hides no points."""
    if len(handles) > _LONGEST_LEGEND:
        return
    # Matplotlib drops labels that start with an underscore, so the text is set afterwards.
    box = ax.legend(
        handles,
        ["label"] * len(handles),
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        ncols=1 + len(handles) // 13,
    )
    for text, handle, label in zip(box.get_texts(), box.legend_handles, labels, strict=True):
        text.set(text=short(label), **LITERAL)
        handle.set_sizes([36])  # type: ignore[union-attr]
