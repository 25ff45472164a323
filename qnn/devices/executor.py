"""Turn a `device=` argument into something that runs batches of circuits."""

import copy
import inspect
import sys
from collections.abc import Sequence
from typing import Any

import pennylane as qml

from qnn import _checks
from qnn.devices import DEFAULT_SHOTS
from qnn.devices.survivors import survivors
from qnn.errors import TooLargeError

BUILTIN = "qnn.simulator"
# Simulators that hold every amplitude, and the bits of index that a wire takes in each.
_BITS_A_WIRE = {"default.qubit": 1, "lightning.qubit": 1, "qnn.simulator": 1, "default.mixed": 2}


def bits_a_wire(device: Any) -> int:
    """1 for a state vector, 2 for a density matrix, 0 for any other device or its name."""
    if isinstance(device, qml.devices.DefaultMixed):
        return 2
    return _BITS_A_WIRE.get(getattr(device, "name", device), 0)


def is_builtin(device: Any) -> bool:
    """Whether a model may skip circuits and call closed forms or kernels."""
    return device is None or (isinstance(device, str) and device == BUILTIN)


def _is_qiskit_backend(device: Any) -> bool:
    # Whoever holds a backend has imported Qiskit; nobody else should pay for that.
    providers = sys.modules.get("qiskit.providers")
    return providers is not None and isinstance(device, providers.BackendV2)


def _refuse_stock_remote(device: Any) -> None:
    remote = sys.modules.get("pennylane_qiskit.remote")
    if not remote or not isinstance(device, remote.RemoteDevice) or hasattr(device, "needs_shots"):
        return
    from qnn.devices.ibm.backends import SIMULATORS

    if not isinstance(device.backend, SIMULATORS):
        raise ValueError(
            "On hardware, a 'qiskit.remote' device sends a job for each circuit, past the cap on "
            "shots, and its pickle holds your token. Give its backend as the device, or "
            "qnn.IBMDevice."
        )


def portable(device: Any) -> Any:
    """`device` in a form that is safe to pickle: a Qiskit backend would carry its token."""
    _refuse_stock_remote(device)
    if getattr(device, "_statevector", None) is not None:
        # A used Lightning device holds a C++ state, which it rebuilds when missing.
        device = copy.copy(device)
        device._statevector = None
    if not _is_qiskit_backend(device):
        return device
    from qnn.devices.ibm.device import IBMDevice

    return IBMDevice(device)


class Executor:
    """Runs circuits on wires 0 to n − 1 on whatever `device` names.

    A device given by name is seeded from `rng` for each batch, so `rng` is the whole random
    state. A device object keeps its own seed.

    Args:
        device: None, a PennyLane device or its name, a Qiskit backend, or "ibm:NAME".
        seed: An integer, or a generator, which is then shared with the caller.
    """

    def __init__(self, device: Any = None, seed: _checks.Seed = None) -> None:
        _refuse_stock_remote(device)
        self.device = device
        self.rng = _checks.generator(seed)
        self.builtin = is_builtin(device)
        self._ibm: Any = None
        self._wants_ibm = _is_qiskit_backend(device) or (
            isinstance(device, str) and device.startswith("ibm:")
        )
        if self.builtin or self._wants_ibm:
            return
        if isinstance(device, str):
            if device not in qml.plugin_devices:
                raise ValueError(
                    f"Unknown device {device!r}. Use 'ibm:NAME' or one of "
                    f"{', '.join(sorted(qml.plugin_devices))}."
                )
        elif not isinstance(device, qml.devices.Device):
            raise ValueError(
                "device must be None, a PennyLane device or its name, a Qiskit backend or "
                f"'ibm:NAME'; got {device!r}."
            )

    def __getstate__(self) -> dict[str, Any]:
        # An open connection holds credentials.
        device = portable(self.device)
        wants_ibm = self._wants_ibm and isinstance(device, str)
        return {**self.__dict__, "device": device, "_ibm": None, "_wants_ibm": wants_ibm}

    @property
    def _object(self) -> Any:
        """The device that lasts between batches, if there is one."""
        if not self._wants_ibm:
            return None if isinstance(self.device, str) else self.device
        if self._ibm is None:
            from qnn.devices.ibm.device import IBMDevice

            self._ibm = IBMDevice(self.device)
        return self._ibm

    @property
    def noisy(self) -> bool:
        """Whether gates err, so that circuits should be kept narrow and shallow."""
        return bool(getattr(self._object, "noisy", False))

    @property
    def hardware(self) -> bool:
        """Whether this is an IBM backend, real or fake, which only samples."""
        return self._wants_ibm or getattr(self._object, "needs_shots", False)

    @property
    def backpropagates(self) -> bool:
        config = qml.devices.ExecutionConfig(gradient_method="backprop")
        return not self.hardware and self.open(1).supports_derivatives(config)

    @property
    def max_wires(self) -> int | None:
        """The wires that the device has, if it has a fixed number."""
        wires = getattr(self._object, "wires", None)
        return None if wires is None else len(wires)

    def shots(self, requested: int | None) -> int | None:
        """The shots to use: those requested, else the device's own. None is exact."""
        if requested is not None:
            return _checks.integer("shots", requested)
        if self._object is not None and self._object.shots:
            return int(self._object.shots.total_shots)
        name = self.device if isinstance(self.device, str) else getattr(self.device, "name", "")
        return DEFAULT_SHOTS if self.hardware or name.lower().startswith("qiskit") else None

    def open(self, n_wires: int) -> Any:
        """A PennyLane device with at least `n_wires` wires. Its labels are the user's."""
        if self.max_wires is not None and self.max_wires < n_wires:
            raise TooLargeError(
                f"The circuit needs {n_wires} wires, and the device has {self.max_wires}."
            )
        rehearsing = survivors.get() is not None
        if rehearsing and not (self.builtin or self.hardware or bits_a_wire(self.device)):
            # Another maker's hardware would run the circuits, and bill for them.
            raise ValueError(
                f"A dry run cannot stand in for {self.device!r}. Give the model device='ibm:NAME'."
            )
        seed = int(self.rng.integers(2**31))
        if self.hardware:
            self._object.reseed(seed)
        if hasattr(self._object, "_statevector"):
            # Run a Lightning device's twin, so that the user's own stays fit to copy.
            return copy.copy(self._object)
        if self._object is not None:
            return self._object
        name = self.device or BUILTIN
        if name == "qiskit.aer":
            return qml.device(name, wires=n_wires, seed_simulator=seed)
        seedable = "seed" in inspect.signature(qml.plugin_devices[name].load()).parameters
        return qml.device(name, wires=n_wires, **({"seed": seed} if seedable else {}))

    def run(self, tapes: Sequence[qml.tape.QuantumScript], **options: Any) -> Sequence[Any]:
        """Execute `tapes` as one batch, which on IBM is one job. `options` go to `qml.execute`."""
        if not tapes:
            return []
        device = self.open(max(wires_needed(tape) for tape in tapes))
        labels = wire_labels(device)
        if labels:
            tapes = [qml.map_wires(tape, labels)[0][0] for tape in tapes]
        return qml.execute(tapes, device, **{"diff_method": None, "cache": False, **options})


def wires_needed(tape: qml.tape.QuantumScript) -> int:
    return max(tape.wires) + 1


def wire_labels(device: Any) -> dict[int, Any]:
    """The map from 0 to n − 1 onto the device's labels; empty where they already agree."""
    labels = dict(enumerate(device.wires or ()))
    return {} if all(index == label for index, label in labels.items()) else labels
