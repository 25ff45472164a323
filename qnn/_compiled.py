"""Compile a function with numba, and keep its machine code on disk where that is possible."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.caching import FunctionCache

from qnn import _internals


class _ForgivingCache(FunctionCache):
    """numba's cache, quicker to open, where a damaged file or a full disk costs a compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return _internals.load_cached(self, sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            self._forget()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # Saving first reads the index, which may be damaged too.
            self._forget()

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()


@cache
def _version(module_name: str) -> str:
    """A digest of a module's source, and of the code and numbers that it takes from its package.

    numba watches only a function's own file, though it builds in whatever the function calls.
    """
    package = module_name.partition(".")[0]
    digest, modules = hashlib.sha256(), [sys.modules[module_name]]
    for module in modules:
        digest.update(Path(inspect.getfile(module)).read_bytes())
        for name, value in vars(module).items():
            if type(value) in (int, float):
                digest.update(f"{name}={value}".encode())
            elif isinstance(value, ModuleType) or callable(value):
                home: Any = inspect.getmodule(value)
                if home and home.__name__.startswith(f"{package}.") and home not in modules:
                    modules.append(home)
    return digest.hexdigest()[:12]


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile on first use, and run without the GIL. Division by zero gives inf, as in NumPy.

    Use it bare, or with options of `numba.njit`, as in `@compiled(fastmath={"contract"})`.
    """
    if function is None:
        return partial(compiled, **options)
    # The cache's files are named after the function.
    function.__qualname__ += f"_{_version(function.__module__)}"
    defaults = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**defaults | options)(function)
    # numba raises this if it finds no folder that it can write to.
    with suppress(RuntimeError):
        _internals.set_cache(dispatcher, _ForgivingCache(function))
    return dispatcher


# For a small function that only compiled ones call. Its code is kept as part of theirs.
inlined = numba.njit(inline="always", error_model="numpy")
