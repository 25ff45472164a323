"""Repeat-until-success neurons as torch modules."""

import math
from typing import Any, Self

import numpy as np

from qnn import _checks
from qnn.rus import closed_form
from qnn.rus.network import Network
from qnn.rus.neuron import Neuron

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "qnn.torch needs PyTorch: `pip install torch`, or install qnn's `torch` extra."
    ) from error

__all__ = ["RUSLayer", "RUSNetwork"]


@torch.compiler.disable
def _follow_torch_seed(neuron: Neuron, seed: _checks.Seed) -> None:
    """With no seed of their own, shots come from torch's generator, as dropout's masks do."""
    if seed is None and neuron.shots:
        neuron.executor.rng = np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


def _setting(name: str) -> Any:
    """An attribute whose change is checked at once, and takes effect on the next call."""
    return property(
        lambda self: self.get_params()[name], lambda self, value: self.configure(**{name: value})
    )


class RUSLayer(torch.nn.Module):
    """A dense layer of repeat-until-success neurons: `activation(x @ weight.T + bias)`.

    Each output is P(1 | success) of one neuron, so the width is unlimited. On a device, all
    rows and shifts of a call go as one batch, and the gradient reaches the inputs too.
    `order`, `tries`, `qdevice`, `shots`, `diff_method` and `seed` can be set later.

    Args:
        in_features: Size of the input's last axis.
        out_features: Neurons.
        order: See `Network`, as for `shots`, `tries` and `seed`.
        qdevice: The quantum device, as `Network`'s `device`.
        diff_method: "best" is "backprop", torch's own autodiff, on the exact built-in simulator,
            and "parameter-shift" anywhere else.
        device: Where torch keeps the parameters, as `dtype` is their precision.

    Attributes:
        weight: Shape (out_features, in_features).
        bias: Shape (out_features,). The threshold is π/4.

    Example:
        >>> layer = qnn.torch.RUSLayer(4, 3, order=2)
        >>> layer(torch.zeros(5, 7, 4)).shape
        torch.Size([5, 7, 3])
    """

    order, tries, qdevice, shots, diff_method, seed = map(
        _setting, ("order", "tries", "qdevice", "shots", "diff_method", "seed")
    )

    def __init__(
        self,
        in_features: int,
        out_features: int,
        order: int = 1,
        qdevice: Any = None,
        shots: int | None = None,
        diff_method: str = "best",
        *,
        tries: float = 1,
        seed: _checks.Seed = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = _checks.integer("in_features", in_features)
        self.out_features = _checks.integer("out_features", out_features)
        self._build(order, qdevice, shots, diff_method, tries, seed)
        where = {"device": device, "dtype": dtype}
        self.weight = torch.nn.Parameter(torch.empty(out_features, in_features, **where))
        self.bias = torch.nn.Parameter(torch.empty(out_features, **where))
        self.reset_parameters()

    def _build(
        self, order: int, qdevice: Any, shots: Any, diff_method: str, tries: float, seed: Any
    ) -> None:
        self._neuron = Neuron(order, tries, qdevice, shots, diff_method, seed)
        self._settings = {"shots": shots, "diff_method": diff_method, "seed": seed}

    def get_params(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {
            "in_features": self.in_features,
            "out_features": self.out_features,
            "order": self._neuron.order,
            "tries": self._neuron.tries,
            "qdevice": self._neuron.executor.device,
            **self._settings,
        }

    def configure(self, **changes: Any) -> Self:
        """Change several settings at once, such as `qdevice` and `shots`."""
        settings = self.get_params()
        del settings["in_features"], settings["out_features"]
        self._build(**settings | changes)
        return self

    def reset_parameters(self) -> None:
        """Start where a sigmoid's input would have twice the inputs' spread, at the threshold."""
        bound = 2 * math.sqrt(3 / self.in_features) * _angle_per_logit(self.order)
        torch.nn.init.uniform_(self.weight, -bound, bound)
        with torch.no_grad():
            # Centred rows ignore the inputs' common mean, which is 1/2 after another layer.
            if self.in_features > 2:
                self.weight.sub_(self.weight.mean(1, keepdim=True))
            self.bias.fill_(math.pi / 4)

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, order: int = 1, **options: Any) -> Self:
        """The layer that stands in for `sigmoid(linear(x))`, by θ = π/4 + z / (4·2^order).

        The two agree in value and slope at z = 0. The activation is periodic, so they part
        beyond |z| = π·2^order: raise the order if the logits are larger.
        """
        where: dict[str, Any] = {"device": linear.weight.device, "dtype": linear.weight.dtype}
        layer = cls(linear.in_features, linear.out_features, order, **where | options)
        with torch.no_grad():
            layer.weight.copy_(linear.weight * _angle_per_logit(order))
            if linear.bias is not None:
                layer.bias.add_(linear.bias * _angle_per_logit(order))
        return layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Probabilities of shape (*batch, out_features), for `x` of (*batch, in_features)."""
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"x must have shape (*batch, {self.in_features}); got {tuple(x.shape)}."
            )
        theta = torch.nn.functional.linear(x, self.weight, self.bias)
        if theta.dtype.itemsize < 4:
            return self._activate(theta.float()).to(theta.dtype)
        return self._activate(theta)

    def _activate(self, theta: torch.Tensor) -> torch.Tensor:
        neuron = self._neuron
        if not neuron.exact_formula or neuron.diff_method != "backprop":
            _follow_torch_seed(neuron, self._settings["seed"])
            return neuron.activation(theta)
        return torch.sigmoid(closed_form.log_odds(torch.tan(theta), neuron.order, torch))

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in self.get_params().items() if v is not None)


def _angle_per_logit(order: int) -> float:
    return 1 / (4 * 2**order)


class RUSNetwork(torch.nn.Module):
    """A whole `Network` as a torch module, whose hidden neurons pass on bits, not probabilities.

    Args:
        network: The network. Its settings can be changed later, as on `RUSLayer`.
        params: Flat starting parameters. The default is `network.init`, seeded by torch.

    Example:
        >>> module = qnn.torch.RUSNetwork(qnn.Network([2, 2, 1]))
        >>> module(torch.zeros(5, 2)).shape
        torch.Size([5, 1])
    """

    def __init__(self, network: Network, params: Any = None) -> None:
        super().__init__()
        self.network = network
        if params is None:
            params = network.init(int(torch.randint(2**62, (), device="cpu")))
        if not torch.is_tensor(params):
            params = torch.tensor(np.asarray(params), dtype=torch.get_default_dtype())
        network.unpack(params)
        self.params = torch.nn.Parameter(params.detach().clone())

    def get_params(self) -> dict[str, Any]:
        """The constructor's arguments, apart from the trained ones."""
        return {"network": self.network}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _NETWORK_SETTINGS:
            name, value = "network", self.network.replace(**{_NETWORK_SETTINGS[name]: value})
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name in _NETWORK_SETTINGS:
            return self.network.get_params()[_NETWORK_SETTINGS[name]]
        return super().__getattr__(name)

    @torch.compiler.disable
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Probabilities of shape (*batch, n_out), for `x` of (*batch, n_in)."""
        _follow_torch_seed(self.network.neuron, self.network.seed)
        return self.network(self.params, x)

    def extra_repr(self) -> str:
        return repr(self.network)


_NETWORK_SETTINGS = {"qdevice": "device"} | {
    name: name for name in ("order", "tries", "shots", "diff_method", "seed")
}
