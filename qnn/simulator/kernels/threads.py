"""Share one job among threads that sleep when idle, so that a busy core costs little."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np

from qnn._compiled import inlined
from qnn.simulator.kernels.simd import take_ticket

# A job is cut into this many chunks whatever the number of threads, so sums repeat exactly.
CHUNKS = 64
# Below this many amplitudes, waking a thread costs more than it saves.
THREADED_FROM = 2**17

# How many chunks have been taken from each thread's share, and the number of the thread that asks.
Queue = tuple[np.ndarray, int]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="qnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def chunks(amplitudes: int) -> int:
    return CHUNKS if amplitudes >= THREADED_FROM else 1


@inlined
def next_chunk(queue: Queue, chunks: int) -> int:
    """A chunk of this thread's own share, or else of another's. With none left, `chunks`.

    A share is a run of chunks. Threads on neighbouring ones would fetch each other's memory ahead.
    """
    taken, thread = queue
    shares = len(taken)
    for other in range(shares):
        share = (thread + other) % shares
        chunk = share * chunks // shares + take_ticket(taken, share)
        if chunk < (share + 1) * chunks // shares:
            return chunk
    return chunks


def share(work: Callable[..., None], amplitudes: int, *arguments: Any) -> None:
    """Call `work(queue, *arguments)` here and, for a large job, in other threads too.

    Each call takes chunks from the queue until none is left. So the caller never waits for a
    thread that has not started, and does the whole job itself if it must.
    """
    count = max(1, min(numba.config.NUMBA_NUM_THREADS, CHUNKS, 2 * amplitudes // THREADED_FROM))
    taken = np.zeros(count, dtype=np.int64)
    started: list[Future[None]] = []
    if count > 1:
        # The pool refuses work once the main thread has ended, though others may still be running.
        with suppress(RuntimeError):
            started += (_pool().submit(work, (taken, n), *arguments) for n in range(1, count))
    work((taken, 0), *arguments)
    for helper in started:
        if not helper.cancel():
            helper.result()
