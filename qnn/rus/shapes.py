"""What a network accepts: its sizes, its inputs, and the memory that they take."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from qnn import _checks
from qnn.errors import TooLargeError
from qnn.rus.circuit import Layers
from qnn.simulator import memory

# Of hidden layers that pass on qubits.
MAX_WIDTH, MAX_ADJACENT_WIDTHS = 20, 28
# The peak for one angle while a gradient is taken by the compiled path, and by a framework.
FUSED_BYTES, TRACED_BYTES = 160, 480
_REMEDY = "With passing='probabilities' there is no limit on width."


def checked_sizes(sizes: Any, passing: str) -> tuple[int, ...]:
    if np.ndim(sizes) != 1 or len(sizes) < 2:
        raise ValueError(f"sizes must list the inputs and at least one layer; got {sizes!r}.")
    sizes = tuple(_checks.integer("Each of sizes", size) for size in sizes)
    hidden = sizes[1:-1] if passing == "qubits" else ()
    if any(width > MAX_WIDTH for width in hidden) or any(
        first + second > MAX_ADJACENT_WIDTHS for first, second in pairwise(hidden)
    ):
        raise TooLargeError(
            f"The hidden layers {list(hidden)} are too wide: a layer has 2^width states, so the "
            f"limit is {MAX_WIDTH} neurons, and {MAX_ADJACENT_WIDTHS} in two adjacent layers. "
            f"{_REMEDY}"
        )
    return sizes


def require_room_for_states(sizes: Sequence[int], bytes_per_angle: int) -> None:
    """Refuse layers whose angles, one for each state of their input qubits, will not fit."""
    n_angles = sum(n_out << n_in for n_in, n_out in pairwise(sizes[1:]))
    memory.require_bytes(n_angles * bytes_per_angle, "Summing over the hidden states", _REMEDY)


def split(sizes: Sequence[int], params: Any) -> list[tuple[Any, Any]]:
    """Each layer's weights and biases, as views of `params`, which may have leading axes."""
    layers, start = [], 0
    for n_in, n_out in pairwise(sizes):
        middle = start + n_in * n_out
        weights = params[..., start:middle].reshape((*params.shape[:-1], n_in, n_out))
        start = middle + n_out
        layers.append((weights, params[..., middle:start]))
    return layers


def join(layers: Layers) -> np.ndarray:
    """The inverse of `split`, for NumPy's arrays."""
    return np.concatenate([each for layer in layers for each in layer], axis=None)


def require_input_bits(x: np.ndarray) -> None:
    others = x[(x != 0) & (x != 1)]
    if others.size:
        raise ValueError(
            f"Under encoding='basis' inputs must be bits, 0 or 1; got {others[0]:g}. "
            "Use encoding='angle' for real features."
        )


def require_output_bits(bits: np.ndarray) -> None:
    others = bits[(bits != 0) & (bits != 1)]
    if others.size:
        raise ValueError(f"bits must hold only 0 and 1; got {others[0]:g}.")
