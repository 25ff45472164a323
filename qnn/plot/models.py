"""Plots of the models themselves: activations, losses, circuits and QAOA's states."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import qnn
from qnn import _checks
from qnn.plot.style import COLOURS, GREY, axes

_MOST_BARS = 50
# A landscape's β reaches this many times the ramp's, which is where its features lie.
_RAMPS_ACROSS = 8
_LINES = ("solid", "dashed", "dashdot", "dotted")


def activation(
    theta: Any = None,
    measured: Any = None,
    *,
    order: int = 1,
    shots: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The neuron's P(1 | success) in theory, under any measured points.

    Call it again with the same `ax` to add another order.

    Args:
        theta: The angles w·x + b that were measured; the curve covers them and 0 to π/2.
        measured: The share of ones at each of them.
        order: The neuron's order.
        shots: The surviving shots behind each point, for error bars of one standard deviation.
        ax: Where to draw; a new figure by default.
    """
    theta = np.ravel([] if theta is None else theta)
    if measured is not None and np.size(measured) != len(theta):
        raise ValueError(f"measured must have {len(theta)} values, as theta has; got {measured!r}.")
    grid = np.linspace(theta.min(initial=0), theta.max(initial=np.pi / 2), 400)
    curve = qnn.activation(grid, order)
    ax = axes(ax, "θ = w·x + b (radians)", "P(output = 1 | success)")
    colour, line = COLOURS[(order - 1) % len(COLOURS)], _LINES[(order - 1) % len(_LINES)]
    ax.plot(grid, curve, color=colour, ls=line, label=f"theory, order {order}")
    if measured is not None:
        p = qnn.activation(theta, order)
        errors = None if shots is None else np.sqrt(p * (1 - p) / np.ravel(shots))
        label = f"measured, order {order}"
        ax.errorbar(theta, np.ravel(measured), errors, fmt="o", c=colour, mec="black", label=label)
    ax.legend()
    return ax


def loss(history: Any, *, ax: Axes | None = None) -> Axes:
    """The loss as training went on.

    Args:
        history: A fitted estimator, a `Pipeline` that ends in one, the result of `QAOA.solve` or
            `QAOA.tune`, or a sequence of losses.
        ax: Where to draw; a new figure by default.
    """
    source = history[-1] if hasattr(history, "steps") else history
    kept = [name for name in ("loss_curve_", "history_", "history") if hasattr(source, name)]
    if not kept and not np.ndim(source):
        raise ValueError(
            "history must be a fitted model, the result of QAOA.solve or a sequence of losses; "
            f"got {source!r}."
        )
    losses = np.asarray(getattr(source, kept[0]) if kept else source, dtype=float)
    ax = axes(ax, "epoch" if "loss_curve_" in kept else "step", "loss")
    colour = COLOURS[len(ax.lines) % len(COLOURS)]
    ax.plot(np.arange(1, len(losses) + 1), losses, color=colour, marker="." * (len(losses) < 30))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return ax


def circuit(qnode: Any, *args: Any, decimals: int | None = 2, ax: Axes | None = None) -> Axes:
    """The gates of `qnode(*args)`, with its mid-circuit measurements. Nothing is run.

    Args:
        qnode: A QNode or quantum function, such as `net.qnode` or `qaoa.qnode`.
        *args: Its arguments.
        decimals: The digits shown of each angle, or None for no angles.
        ax: Where to draw, as an image. By default a new figure holds it as vector graphics.
    """
    import pennylane as qml
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    tape = qml.tape.make_qscript(getattr(qnode, "func", qnode))(*args)
    # A QAOA layer would be one box with every coefficient crammed into it.
    layer = qml.ApproxTimeEvolution
    parts = [op.decomposition() if isinstance(op, layer) else [op] for op in tape.operations]
    gates = tape.copy(operations=[gate for part in parts for gate in part])
    order = sorted(gates.wires) if all(isinstance(w, int) for w in gates.wires) else None
    figure, drawn = qml.drawer.tape_mpl(gates, wire_order=order, decimals=decimals)
    if ax is None:
        return drawn
    # PennyLane sizes its figure to the circuit, and cannot draw on given axes.
    pyplot.close(figure)
    figure.set_dpi(min(100, 6000 / max(figure.get_size_inches())))
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    ax.imshow(np.asarray(canvas.buffer_rgba()))
    ax.set_axis_off()
    return ax


def _simulated(qaoa: Any, depth: int) -> Any:
    return qaoa.replace(device=None, shots=None, depth=depth)


def cost_distribution(qaoa: Any, angles: Any = None, *, ax: Axes | None = None) -> Axes:
    """How likely each cost is among valid samples, beside uniform draws of valid assignments.

    Args:
        qaoa: A `qnn.QAOA`.
        angles: Of shape (depth, 2); by default those that `solve` found.
        ax: Where to draw; a new figure by default.
    """
    angles = qaoa.angles_ if angles is None else angles
    if angles is None:
        raise ValueError("angles must be given, since this QAOA has not been solved.")
    costs, probabilities = _simulated(qaoa, depth=len(angles)).distribution(angles)
    spread = np.ptp(costs) or 1.0
    # Costs that differ by rounding alone share a bar.
    levels = costs.min() + np.unique(np.round((costs - costs.min()) / spread, 9)) * spread
    width = max(np.diff(levels).min(initial=spread), spread / _MOST_BARS)
    edges = costs.min() + width * (np.arange(round(spread / width) + 2) - 0.5)
    centres = edges[:-1] + width / 2
    ours = np.histogram(costs, edges, weights=probabilities)[0] / probabilities.sum()
    uniform = np.histogram(costs, edges)[0] / len(costs)
    ax = axes(ax, "cost", "probability")
    ax.bar(centres, ours, 0.8 * width, color=COLOURS[0], label=f"QAOA, depth {len(angles)}")
    ax.stairs(uniform, edges, color=COLOURS[1], lw=2, label="uniform")
    ax.legend()
    return ax


def landscape(
    qaoa: Any,
    gammas: Any = None,
    betas: Any = None,
    *,
    resolution: int = 41,
    ax: Axes | None = None,
) -> Axes:
    """The mean cost at depth 1 over γ and β, with its lowest grid point marked.

    Args:
        qaoa: A `qnn.QAOA` of any depth, or a `qnn.Problem`.
        gammas: The γ values, in the cost's own units; 0 to 2 / `problem.scale` by default.
        betas: The β values; −π/2 to π/2 by default, or less where large groups mix faster.
        resolution: The number of values in each default range.
        ax: Where to draw; a new figure by default.
    """
    single = _simulated(qaoa if hasattr(qaoa, "problem") else qnn.QAOA(qaoa), depth=1)
    steps = np.linspace(0, 1, _checks.integer("resolution", resolution, 2))
    gammas = steps * 2 / single.problem.scale if gammas is None else np.ravel(gammas)
    reach = min(np.pi / 2, _RAMPS_ACROSS * abs(single.ramp()[0, 1]))
    betas = (2 * steps - 1) * reach if betas is None else np.ravel(betas)
    energies = np.array([[single.energy(np.array([[g, b]])) for g in gammas] for b in betas])
    ax = axes(ax, "γ (radians per unit of cost)", "β (radians)")
    mesh = ax.pcolormesh(gammas, betas, energies, cmap="cividis", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="mean cost")
    row, column = np.unravel_index(energies.argmin(), energies.shape)
    lowest = f"lowest: {energies.min():.4g}"
    ax.plot(gammas[column], betas[row], "*", ms=14, color="white", mec=GREY, label=lowest)
    ax.legend(loc="upper right")
    return ax
