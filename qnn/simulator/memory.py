"""Refuse what will not fit, before any of it is allocated."""

import math
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import psutil

from qnn.errors import TooLargeError

# Bytes an amplitude: the state and the table; then the adjoint state and an observable too.
ENERGY_BYTES = 24
GRADIENT_BYTES = 48
# Asking the system takes longer than a job below this size.
_ALWAYS_FITS = 2**26
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _available() -> int:
    free = psutil.virtual_memory().available
    # Inside a container, psutil reports the host's memory.
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def fits(sizes: Sequence[int], bytes_each: int = GRADIENT_BYTES) -> bool:
    """Whether the free memory holds `bytes_each` bytes for each amplitude over these sizes."""
    needed = bytes_each * math.prod(map(int, sizes))
    return needed <= _ALWAYS_FITS or needed <= _available()


def require_memory(
    sizes: Sequence[int],
    bytes_each: int = GRADIENT_BYTES,
    remedy: str = "Use fewer variables or fewer levels, or split the problem.",
) -> None:
    """Raise `TooLargeError`, with the size needed, unless the job `fits`."""
    if not fits(sizes, bytes_each):
        count = math.prod(map(int, sizes))
        # A Decimal holds sizes that overflow a float.
        raise TooLargeError(
            f"Simulating {Decimal(count):.3g} amplitudes needs "
            f"{Decimal(count * bytes_each) / 2**30:.3g} GiB of memory, and "
            f"{_available() / 2**30:.3g} GiB is free. {remedy}"
        )
