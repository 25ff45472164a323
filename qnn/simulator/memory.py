"""Refuse what will not fit, before any of it is allocated."""

import math
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import psutil

from qnn.errors import TooLargeError

# Bytes for each amplitude of a state.
AMPLITUDE_BYTES, TABLE_BYTES = 16, 8
# The state and the cost table.
ENERGY_BYTES = AMPLITUDE_BYTES + TABLE_BYTES
# Those and the adjoint state.
ADJOINT_BYTES = ENERGY_BYTES + AMPLITUDE_BYTES
# Those and an observable other than the cost.
GRADIENT_BYTES = ADJOINT_BYTES + TABLE_BYTES
# default.qubit holds about three copies of the state while it applies a gate.
GENERAL_BYTES = 3 * AMPLITUDE_BYTES
# Asking the system takes longer than a job below this size.
_ALWAYS_FITS = 2**26
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _available() -> int:
    free = psutil.virtual_memory().available
    # Inside a container, psutil reports the host's memory.
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def is_free(n_bytes: int) -> bool:
    """Whether this much memory is free."""
    return n_bytes <= _ALWAYS_FITS or n_bytes <= _available()


def require_bytes(n_bytes: int, work: str, remedy: str) -> None:
    """Raise `TooLargeError`, which names the `work` and its size, unless this much is free."""
    if not is_free(n_bytes):
        # A Decimal holds sizes that overflow a float.
        raise TooLargeError(
            f"{work} needs {Decimal(n_bytes) / 2**30:.3g} GiB of memory, and "
            f"{_available() / 2**30:.3g} GiB is free. {remedy}"
        )


def fits(sizes: Sequence[int], bytes_each: int = GRADIENT_BYTES) -> bool:
    """Whether the free memory holds `bytes_each` bytes for each amplitude over these sizes."""
    return is_free(bytes_each * math.prod(map(int, sizes)))


def require_memory(
    sizes: Sequence[int],
    bytes_each: int = GRADIENT_BYTES,
    remedy: str = "Use fewer variables or fewer levels, or split the problem.",
) -> None:
    """Raise `TooLargeError`, with the size needed, unless the job `fits`."""
    count = math.prod(map(int, sizes))
    if count * bytes_each > _ALWAYS_FITS:
        require_bytes(count * bytes_each, f"Simulating {Decimal(count):.3g} amplitudes", remedy)
