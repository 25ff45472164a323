"""Recognise what a `device=` argument is, without importing its plugin."""

import sys
from typing import Any

import pennylane as qml

from qnn import _internals
from qnn._configurable import Configurable

BUILTIN = "qnn.simulator"
# Simulators that hold every amplitude, and the bits of index that a wire takes in each.
_BITS_PER_WIRE = {"default.qubit": 1, "lightning.qubit": 1, "qnn.simulator": 1, "default.mixed": 2}


def name_of(device: Any) -> str:
    """The name of a device, or the name itself."""
    # A subclass holds the same state, whatever it calls itself.
    if isinstance(device, qml.devices.DefaultMixed):
        return "default.mixed"
    return device if isinstance(device, str) else getattr(device, "name", "")


def bits_per_wire(device: Any) -> int:
    """1 for a state vector, 2 for a density matrix, 0 for any other device or its name."""
    return _BITS_PER_WIRE.get(name_of(device), 0)


def is_builtin(device: Any) -> bool:
    """Whether a model may skip circuits and call closed forms or kernels."""
    return device is None or (isinstance(device, str) and device == BUILTIN)


def is_qiskit_backend(device: Any) -> bool:
    # Whoever holds a backend has imported Qiskit; nobody else should pay for that.
    providers = sys.modules.get("qiskit.providers")
    return providers is not None and isinstance(device, providers.BackendV2)


def refuse_stock_remote(device: Any) -> None:
    remote = sys.modules.get("pennylane_qiskit.remote")
    if not remote or not isinstance(device, remote.RemoteDevice) or hasattr(device, "needs_shots"):
        return
    from qnn.devices.ibm.backends import SIMULATORS

    if not isinstance(device.backend, SIMULATORS):
        raise ValueError(
            "On hardware, a 'qiskit.remote' device sends a job for each circuit, past the caps, "
            "and its pickle holds your token. Give its backend as the device, or "
            "qnn.IBMDevice."
        )


def portable(device: Any) -> Any:
    """`device` in a form that is safe to pickle: a Qiskit backend would carry its token."""
    refuse_stock_remote(device)
    if not is_qiskit_backend(device):
        return _internals.lightning_without_state(device)
    from qnn.devices.ibm.device import IBMDevice

    return IBMDevice(device)


class PortableDeviceMixin:
    """Makes a model's pickles and deep copies hold `portable(device)`, and so no token.

    It goes before `Configurable` or scikit-learn's `BaseEstimator` among the bases.
    """

    device: Any

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        device = {"device": portable(self.device)}
        if isinstance(self, Configurable):
            return state | {"_arguments": self.get_params() | device}
        return state | device
