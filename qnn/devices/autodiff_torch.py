"""`autodiff.measured` for torch."""

from typing import Any

import torch

from qnn.devices.autodiff import Measure, refuse_second_derivative


class Final(torch.autograd.Function):
    """The slopes, which depend on `sources` in a way that was not measured."""

    @staticmethod
    def forward(ctx: Any, slopes: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        return slopes.clone()

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        refuse_second_derivative()


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, theta: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(theta, table)
        return table[..., 0].clone()

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor, None]:
        theta, table = ctx.saved_tensors
        each = cotangents[0][..., None] * Final.apply(table[..., 1:], theta)
        return each.sum_to_size(theta.shape), None


@torch.compiler.disable
def measured(run: Measure, settings: torch.Tensor, theta: torch.Tensor, width: int) -> torch.Tensor:
    gradient = theta.requires_grad and torch.is_grad_enabled()
    table = torch.from_numpy(run(settings.detach().cpu().double().numpy(), gradient)).to(theta)
    # Even with no gradient wanted, so that forward mode is refused and not taken for zero.
    return _Attach.apply(theta, table)
