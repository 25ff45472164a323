"""The fused pass as a single torch operation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from qnn.devices.autodiff_torch import Final
from qnn.rus import fused
from qnn.rus.contraction import Layers
from qnn.rus.neuron import Neuron


@torch.compiler.disable
def outputs(neuron: Neuron, split: Callable[[Any], Layers], params: Any, rows: Any) -> Any:
    gradient = torch.is_grad_enabled() and (params.requires_grad or rows.requires_grad)
    layers = split(_numbers(params).copy())
    values, pull = fused.evaluate(neuron, layers, _numbers(rows), gradient)
    return _Attach.apply(params, rows, values, pull, layers[0][0])


def _numbers(tensor: torch.Tensor) -> np.ndarray:
    return tensor.numpy(force=True).astype(float, copy=False)


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> torch.Tensor:
        params, rows, values, ctx.pull, ctx.weights = arguments
        ctx.save_for_backward(params, rows)
        return params.new_tensor(np.ascontiguousarray(values))

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        params, rows = ctx.saved_tensors
        d_params, d_theta = ctx.pull(_numbers(cotangents[0]))

        def final(gradient: np.ndarray) -> torch.Tensor:
            return Final.apply(params.new_tensor(gradient), params, rows, *cotangents)

        d_rows = final(d_theta.T @ ctx.weights.T) if ctx.needs_input_grad[1] else None
        return final(d_params), d_rows, None, None, None
