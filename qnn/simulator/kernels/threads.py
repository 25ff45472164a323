"""Share one job among threads that sleep when idle, so that a busy core costs little."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np

# A job is cut into this many chunks whatever the number of threads, so sums repeat exactly.
CHUNKS = 64
# Below this many amplitudes, waking a thread costs more than it saves.
THREADED_FROM = 2**17


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="qnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def chunks(amplitudes: int) -> int:
    return CHUNKS if amplitudes >= THREADED_FROM else 1


def share(work: Callable[..., None], amplitudes: int, *arguments: Any) -> None:
    """Call `work(counter, *arguments)` here and, for a large job, in other threads too.

    Each call takes chunks from the counter until none is left. So the caller never waits for a
    thread that has not started, and does the whole job itself if it must.
    """
    counter = np.zeros(1, dtype=np.int64)
    helpers = min(numba.config.NUMBA_NUM_THREADS - 1, CHUNKS, 2 * amplitudes // THREADED_FROM - 1)
    started: list[Future[None]] = []
    if helpers > 0:
        # The pool refuses work once the main thread has ended, though others may still be running.
        with suppress(RuntimeError):
            started += (_pool().submit(work, counter, *arguments) for _ in range(helpers))
    work(counter, *arguments)
    for helper in started:
        if not helper.cancel():
            helper.result()
