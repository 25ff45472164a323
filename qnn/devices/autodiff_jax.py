"""`autodiff.measured` for jax."""

from functools import partial
from typing import Any

import jax
import numpy as np

from qnn.devices.autodiff import Measure, refuse_second_derivative


@jax.custom_jvp
def _final(settings: Any) -> Any:
    return settings


_final.defjvp(refuse_second_derivative)


def _table(run: Measure, settings: Any, theta: Any, width: int, gradient: bool) -> Any:
    def call(numbers: Any) -> np.ndarray:
        return run(np.asarray(numbers), gradient).astype(theta.dtype)

    if not isinstance(settings, jax.core.Tracer):
        # A direct call lets errors keep their types.
        return jax.numpy.asarray(call(settings))
    shape = (*settings.shape[:-1], width, 1 + gradient * theta.shape[-1])
    # Mapped axes join the batch, so that vmap still makes one job.
    return jax.pure_callback(
        call, jax.ShapeDtypeStruct(shape, theta.dtype), settings, vmap_method="expand_dims"
    )


@partial(jax.custom_jvp, nondiff_argnums=(0, 3))
def measured(run: Measure, settings: Any, theta: Any, width: int) -> Any:
    return _table(run, settings, theta, width, gradient=False)[..., 0]


@measured.defjvp
def _push_forward(run: Measure, width: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    settings, theta = primals
    table = _table(run, _final(settings), theta, width, gradient=True)
    return table[..., 0], (table[..., 1:] * tangents[1]).sum(-1)
