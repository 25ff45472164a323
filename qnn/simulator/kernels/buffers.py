"""Arrays for states and tables, laid out for vectors, and reused from one call to the next."""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from qnn.simulator.kernels.simd import LANES
from qnn.simulator.memory import AMPLITUDE_BYTES, require_memory

# An odd number of vectors after each plane keeps the two out of each other's cache sets.
_PLANE_MARGIN = 19
# The allocator may hand freed memory back to the system, and touching it anew can take a third of
# a call's time. So the last few arrays are kept, from 2¹⁶ floats up to a state of 20 bits.
_FEWEST_KEPT, MOST_KEPT = 2**16, 2**21 + 2**10
_freed: deque[np.ndarray] = deque(maxlen=3)


def aligned(count: int) -> np.ndarray:
    """Empty floats that start on a cache line."""
    spacious = np.empty(count + LANES)
    start = -(spacious.ctypes.data // 8) % LANES
    return spacious[start : start + count]


def reused(count: int) -> np.ndarray:
    """As `aligned`, in the memory of an earlier array of this size that nobody holds any more."""
    if not _FEWEST_KEPT <= count <= MOST_KEPT:
        return aligned(count)
    memory = _take_freed(count)
    # Views of an array over a memoryview hold that array, so it dies only with the last of them.
    array = np.frombuffer(memory.data)
    weakref.finalize(array, _freed.append, memory)
    return array


def _take_freed(count: int) -> np.ndarray:
    # Another thread may empty the queue meanwhile.
    with suppress(IndexError):
        for _ in range(len(_freed)):
            if len(memory := _freed.popleft()) == count:
                return memory
            _freed.append(memory)
    return aligned(count)


def new_planes(count: int) -> np.ndarray:
    """Room for the real and the imaginary parts of a state, each followed by some padding."""
    require_memory((count,), AMPLITUDE_BYTES)
    return reused(2 * (count // LANES + _PLANE_MARGIN) * LANES).reshape(2, -1)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that one compiled kernel serves arrays of both kinds."""
    view = array.view()
    view.flags.writeable = False
    return view
