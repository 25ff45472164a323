"""Check an estimator's arguments, and say what each "auto" means."""

from numbers import Integral
from typing import Any

import numpy as np

from qnn import _checks
from qnn.devices import DEFAULT_SHOTS
from qnn.devices.executor import executor_for
from qnn.rus.network import BOOLEANS, Network

WIDE_WIDTH, HARDWARE_WIDE_WIDTH = 128, 16
# Each hidden qubit doubles the circuits that the outputs take, and in one circuit halves the shots
# that survive.
QUBIT_WIDTH, HARDWARE_QUBIT_WIDTH, ONE_CIRCUIT_WIDTH = 8, 4, 3
# From this many outputs on, there are this many more hidden qubits.
MANY_OUTPUTS, MORE_QUBITS = 4, 2


def check(model: Any) -> None:
    """Those of the arguments that `Network` does not check."""
    _checks.choice("passing", model.passing, ("auto", "probabilities", "qubits"))
    _checks.number("learning_rate", model.learning_rate, exclusive=True)
    _checks.number("alpha", model.alpha)
    _checks.number("tol", model.tol)
    _checks.integer("n_iter_no_change", model.n_iter_no_change)
    for name in ("batch_size", "max_iter"):
        if not is_auto(getattr(model, name)):
            _checks.integer(f"{name}, if not 'auto',", getattr(model, name))
    for name in ("clip", "early_stopping", "warm_start", "progress"):
        _checks.choice(name, getattr(model, name), BOOLEANS)
    if not is_auto(model.dropout) and _checks.number("dropout, if not 'auto',", model.dropout) >= 1:
        raise ValueError(f"dropout must be below 1; got {model.dropout}.")
    if _checks.number("validation_fraction", model.validation_fraction, exclusive=True) >= 1:
        raise ValueError(f"validation_fraction must be below 1; got {model.validation_fraction}.")
    if model.callback is not None and not callable(model.callback):
        raise ValueError(f"callback must be a function of one Step; got {model.callback!r}.")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def passing(model: Any) -> str:
    if not is_auto(model.passing):
        return model.passing
    # A single layer is the same function either way, and as qubits it is one circuit too.
    one_layer = _given_widths(model) == []
    return "qubits" if model.encoding == "basis" or model.coherent or one_layer else "probabilities"


def hidden_widths(model: Any, passed: str, n_outputs: int) -> list[int]:
    if (widths := _given_widths(model)) is not None:
        return widths
    hardware = executor_for(model.device).hardware
    if passed == "probabilities":
        return [max(HARDWARE_WIDE_WIDTH if hardware else WIDE_WIDTH, 2 * n_outputs)]
    if model.encoding == "basis" if model.coherent is None else model.coherent:
        return [ONE_CIRCUIT_WIDTH]
    width = HARDWARE_QUBIT_WIDTH if hardware else QUBIT_WIDTH
    return [width if n_outputs < MANY_OUTPUTS else width + MORE_QUBITS]


def shots(net: Network, survivors: int) -> int | None:
    """The shots for a network: those that it was given, or on hardware no more than it needs."""
    given = net.shots is not None or getattr(net.device, "shots", None)
    if given or net.coherent or not net.neuron.executor.hardware:
        return net.shots
    return min(round(survivors / net.neuron.least_success), DEFAULT_SHOTS)


def _given_widths(model: Any) -> list[int] | None:
    if is_auto(model.hidden):
        layers = model.initial_weights
        return None if layers is None else [int(np.size(layer[-1])) for layer in layers[:-1]]
    hidden: Any = [model.hidden] if isinstance(model.hidden, Integral) else model.hidden
    if np.ndim(hidden) != 1:
        raise ValueError(f"hidden must be 'auto' or a sequence of widths; got {hidden!r}.")
    return [_checks.integer("Each width in hidden", width) for width in hidden]
