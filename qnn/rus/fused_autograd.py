"""The fused pass as a single autograd operation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval, isbox

from qnn.devices.autodiff import final
from qnn.rus import fused
from qnn.rus.contraction import Layers
from qnn.rus.neuron import Neuron


def outputs(neuron: Neuron, split: Callable[[Any], Layers], params: Any, rows: Any) -> Any:
    gradient = isbox(params) or isbox(rows)
    layers = split(np.array(getval(params), dtype=float))
    values, pull = fused.evaluate(neuron, layers, np.asarray(getval(rows), dtype=float), gradient)
    values = values.astype(params.dtype, copy=False)
    return _attach(params, rows, values, pull, layers[0][0]) if gradient else values


@primitive
def _attach(params: Any, rows: Any, values: np.ndarray, pull: Any, weights: Any) -> np.ndarray:
    return values


def _pull_back(argnums: tuple[int, ...], _: Any, args: tuple, __: Any) -> Callable[[Any], Any]:
    params, rows, _, pull, weights = args

    def gradients(cotangent: Any) -> list[Any]:
        d_params, d_theta = pull(getval(cotangent))
        found = ((weights @ d_theta).T if argnum else d_params for argnum in argnums)
        return [final(each.astype(params.dtype), params, rows, cotangent) for each in found]

    return gradients


defvjp_argnums(_attach, _pull_back)
