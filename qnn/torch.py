"""Repeat-until-success neurons as torch modules."""

import math
from typing import Any, Self

import numpy as np

from qnn import _checks
from qnn.rus import closed_form
from qnn.rus.closed_form import THRESHOLD
from qnn.rus.network import BOOLEANS, Network
from qnn.rus.neuron import Neuron

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "qnn.torch needs PyTorch: `pip install torch`, or install qnn's `torch` extra."
    ) from error

__all__ = ["RUSLayer", "RUSNetwork"]

# In torch, `device` is where the tensors are.
_IN_NETWORK = {"qdevice": "device"}


@torch.compiler.disable
def _follow_torch_seed(neuron: Neuron, seed: _checks.Seed) -> None:
    """With no seed of their own, shots come from torch's generator, as dropout's masks do."""
    if seed is None and neuron.shots:
        neuron.executor.rng = np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


class _Module(torch.nn.Module):
    """A module whose settings follow every model's rule: assigning to one is `set_params`."""

    _network: Network
    # The settings that can change, and those that would change the parameters' shapes.
    _SETTINGS: tuple[str, ...]
    _FIXED: tuple[str, ...]

    def set_params(self, **changes: Any) -> Self:
        """Change settings, such as `qdevice` and `shots`. If one is refused, none is changed."""
        if others := [name for name in changes if name not in self._SETTINGS]:
            raise ValueError(
                f"{others[0]} cannot be changed in a {type(self).__name__}; build a new one. The "
                f"settings that can are {', '.join(self._SETTINGS)}."
            )
        renamed = {_IN_NETWORK.get(name, name): value for name, value in changes.items()}
        self._network = self._network.replace(**renamed)
        return self

    def __getattr__(self, name: str) -> Any:
        if name in self._SETTINGS:
            return self._network.get_params()[_IN_NETWORK.get(name, name)]
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._SETTINGS or name in self._FIXED:
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)


class RUSLayer(_Module):
    """A dense layer of repeat-until-success neurons: `activation(x @ weight.T + bias)`.

    Each output is P(1 | success) of one neuron, so the width is unlimited. On a device, all
    rows and shifts of a call go as one batch, and the gradient reaches the inputs too.
    `order`, `tries`, `qdevice`, `shots`, `diff_method`, `seed` and `clip` can be assigned later.

    Args:
        in_features: Size of the input's last axis.
        out_features: Neurons.
        order: The steepness of the activation.
        qdevice: The quantum device, as `Network`'s `device`.
        shots: Shots a circuit. None is exact, or 1,024 on a device that can only sample.
        diff_method: "best" is "backprop", torch's own autodiff, on the exact built-in simulator,
            and "parameter-shift" anywhere else.
        tries: Runs of each block before the shot is dropped.
        seed: Seeds the shots. With None they follow `torch.manual_seed`.
        bias: Whether there is a bias. Without one the angle is `x @ weight.T`.
        clip: Hold the angles to [0, π/2], so that the activation never wraps round.
        device: Where torch keeps the parameters.
        dtype: Their precision.

    Attributes:
        weight: Shape (out_features, in_features).
        bias: Shape (out_features,), or None. The threshold is π/4.

    Example:
        >>> layer = qnn.torch.RUSLayer(4, 3, order=2)
        >>> layer(torch.zeros(5, 7, 4)).shape
        torch.Size([5, 7, 3])
    """

    _SETTINGS = ("order", "tries", "qdevice", "shots", "diff_method", "seed", "clip")
    _FIXED = ("in_features", "out_features")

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
        bias: bool = True,
        clip: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        # The same layer in NumPy's terms checks and holds the settings.
        self._network = Network(
            [
                _checks.integer("in_features", in_features),
                _checks.integer("out_features", out_features),
            ],
            order,
            tries,
            device=qdevice,
            shots=shots,
            diff_method=diff_method,
            seed=seed,
            passing="probabilities",
            clip=clip,
        )
        where = {"device": device, "dtype": dtype}
        self.weight = torch.nn.Parameter(torch.empty(out_features, in_features, **where))
        self.register_parameter("bias", None)
        if _checks.choice("bias", bias, BOOLEANS):
            self.bias = torch.nn.Parameter(torch.empty(out_features, **where))
        self.reset_parameters()

    configure = _Module.set_params

    @property
    def in_features(self) -> int:
        return self._network.sizes[0]

    @property
    def out_features(self) -> int:
        return self._network.sizes[1]

    def get_params(self) -> dict[str, Any]:
        """The constructor's arguments."""
        settings = {name: getattr(self, name) for name in (*self._FIXED, *self._SETTINGS)}
        return settings | {"bias": self.bias is not None}

    def reset_parameters(self) -> None:
        """Start where a sigmoid's input would have twice the inputs' spread, at the threshold."""
        spread = THRESHOLD if self.bias is None else 2 * _angle_per_logit(self.order)
        bound = spread * math.sqrt(3 / self.in_features)
        torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is None:
            # Only the weights can then carry an angle from 0, where it is flat, to the threshold.
            return
        with torch.no_grad():
            # Centred rows ignore the inputs' common mean, which is 1/2 after another layer.
            if self.in_features > 2:
                self.weight.sub_(self.weight.mean(1, keepdim=True))
            self.bias.fill_(THRESHOLD)

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, order: int = 1, **options: Any) -> Self:
        """The layer that stands in for `sigmoid(linear(x))`, by θ = π/4 + z / (4·2^order).

        The two agree in value and derivative at z = 0. The layer clips its angles, so they are on
        the same side of 1/2 at every z; beyond |z| = π·2^order it gives exactly 0 or 1.
        """
        defaults = {"clip": True, "device": linear.weight.device, "dtype": linear.weight.dtype}
        layer = cls(linear.in_features, linear.out_features, order, **defaults | options)  # type: ignore[arg-type]
        if layer.bias is None:
            raise ValueError("from_linear needs bias=True, to put z = 0 at the threshold π/4.")
        with torch.no_grad():
            layer.weight.copy_(linear.weight * _angle_per_logit(order))
            if linear.bias is not None:
                layer.bias.add_(linear.bias.to(layer.bias) * _angle_per_logit(order))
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
        neuron = self._network.neuron
        if self._network.circuit.clip:
            theta = closed_form.clipped(theta, torch)
        if neuron.by_formula and neuron.diff_method == "backprop":
            # In torch's own operations, so that it compiles as one graph.
            return torch.sigmoid(closed_form.log_odds(torch.tan(theta), neuron.order, torch))
        _follow_torch_seed(neuron, self.seed)
        return neuron.activation(theta)

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in self.get_params().items() if v is not None)


def _angle_per_logit(order: int) -> float:
    return 1 / (4 * 2**order)


class RUSNetwork(_Module):
    """A whole `Network` as a torch module.

    Args:
        network: The network. Its settings can be changed later, as on `RUSLayer`.
        params: Flat starting parameters. The default is `network.init`, seeded by torch.

    Example:
        >>> module = qnn.torch.RUSNetwork(qnn.Network([2, 2, 1]))
        >>> module(torch.zeros(5, 2)).shape
        torch.Size([5, 1])
    """

    _SETTINGS = (*RUSLayer._SETTINGS, "encoding", "coherent", "passing")
    _FIXED = ("sizes",)

    def __init__(self, network: Network, params: Any = None) -> None:
        super().__init__()
        self._network = network
        if params is None:
            params = network.init(int(torch.randint(2**62, (), device="cpu")))
        if not torch.is_tensor(params):
            params = torch.tensor(np.asarray(params), dtype=torch.get_default_dtype())
        network.unpack(params)
        self.params = torch.nn.Parameter(params.detach().clone())

    def get_params(self) -> dict[str, Any]:
        """The constructor's arguments, apart from the trained ones."""
        return {"network": self.network}

    @property
    def network(self) -> Network:
        """The network. Another with as many parameters can be assigned."""
        return self._network

    @network.setter
    def network(self, network: Network) -> None:
        network.unpack(self.params)
        self._network = network

    @torch.compiler.disable
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Probabilities of shape (*batch, n_out), for `x` of (*batch, n_in)."""
        _follow_torch_seed(self.network.neuron, self.network.seed)
        outputs = self.network(self.params, x)
        # Half precision is widened inside, and the next module expects it back.
        return outputs.to(self.params.dtype) if self.params.dtype.itemsize < 4 else outputs

    def extra_repr(self) -> str:
        return repr(self.network)
