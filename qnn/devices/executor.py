"""What `device=` means: an executor, which answers a model's tasks.

Models describe what they need as `Task`s, and do not ask where it runs. Two executors stand
behind the one interface: the built-in simulator, and any PennyLane device.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice
from typing import Any

import pennylane as qml
from pennylane.tape import QuantumScript

from qnn import _checks, _internals
from qnn.devices import DEFAULT_SHOTS, kinds
from qnn.devices.survivors import survivors
from qnn.devices.task import Task
from qnn.errors import TooLargeError
from qnn.simulator import memory


def executor_for(device: Any = None, seed: _checks.Seed = None) -> Executor:
    """The executor of a model's `device` and seed.

    Args:
        device: None, a PennyLane device or its name, a Qiskit backend, or "ibm:NAME".
        seed: An integer, or a generator, which is then shared with the caller.
    """
    return (BuiltinExecutor if kinds.is_builtin(device) else DeviceExecutor)(device, seed)


class Executor(ABC):
    """Answers tasks, and says what it can take.

    Attributes:
        device: The argument as it was given.
        rng: The whole random state, unless `device` is an object with a seed of its own.
        builtin: Whether this is the built-in simulator. It is for checking arguments and choosing
            defaults; how a task runs is the executor's business.
    """

    builtin: bool

    def __init__(self, device: Any, seed: _checks.Seed) -> None:
        self.device = device
        self.rng = _checks.generator(seed)

    @abstractmethod
    def run[Answer](self, tasks: Sequence[Task[Answer]], **options: Any) -> list[Answer]:
        """Each task's answer, from one batch. `options` go to `qml.execute`."""

    @abstractmethod
    def memory(self, task: Task[Any]) -> int:
        """The bytes of this computer's memory that `task` needs here."""

    @abstractmethod
    def open(self, n_wires: int) -> Any:
        """A PennyLane device with at least `n_wires` wires. Its labels are the user's."""

    def fits(self, task: Task[Any]) -> bool:
        """Whether there are wires and memory enough for `task`."""
        wide_enough = self.max_wires is None or task.n_wires <= self.max_wires
        return wide_enough and memory.is_free(self.memory(task))

    def require_room(self, task: Task[Any], remedy: str) -> None:
        """Raise `TooLargeError`, which ends in `remedy`, unless `task` fits."""
        self._require_wires(task.n_wires)
        memory.require_bytes(self.memory(task), f"A circuit of {task.n_wires} wires", remedy)

    def shots(self, requested: int | None) -> int | None:
        """The shots to use: those requested, else the device's own. None is exact."""
        return None if requested is None else _checks.integer("shots", requested)

    @property
    def noisy(self) -> bool:
        """Whether gates err, so that circuits should be kept narrow and shallow."""
        return False

    @property
    def hardware(self) -> bool:
        """Whether this is an IBM backend, real or fake, which only samples."""
        return False

    @property
    def max_wires(self) -> int | None:
        """The wires that the device has, if it has a fixed number."""
        return None

    def side_by_side(self, n_wires: int) -> int:
        """About how many circuits of this width share a shot, so that they cost as much as one."""
        return 1

    @property
    def backpropagates(self) -> bool:
        config = qml.devices.ExecutionConfig(gradient_method="backprop")
        return not self.hardware and self.open(1).supports_derivatives(config)

    def run_circuits(self, tapes: Sequence[QuantumScript], **options: Any) -> Sequence[Any]:
        """Execute tapes on the wires from 0 up as one batch, which on IBM is one job."""
        if not tapes:
            return []
        device = self.open(max(max(tape.wires) + 1 for tape in tapes))
        if labels := wire_labels(device):
            tapes = [qml.map_wires(tape, labels)[0][0] for tape in tapes]
        return qml.execute(tapes, device, **{"diff_method": None, "cache": False, **options})

    def _require_wires(self, n_wires: int) -> None:
        if self.max_wires is not None and self.max_wires < n_wires:
            raise TooLargeError(
                f"The circuit needs {n_wires} wires, and the device has {self.max_wires}."
            )

    def _next_seed(self) -> int:
        return int(self.rng.integers(2**31))


class BuiltinExecutor(Executor):
    """Computes each circuit's numbers by formulas and kernels, without building the circuit."""

    builtin = True

    def run[Answer](self, tasks: Sequence[Task[Answer]], **options: Any) -> list[Answer]:
        return [task.simulate(self.rng) for task in tasks]

    def memory(self, task: Task[Any]) -> int:
        return task.simulation_bytes

    def open(self, n_wires: int) -> Any:
        return qml.device(kinds.BUILTIN, wires=n_wires, seed=self._next_seed())


class DeviceExecutor(Executor):
    """Builds the circuits and runs them on a PennyLane device.

    A device given by name is opened and seeded anew for each batch.
    """

    builtin = False

    def __init__(self, device: Any, seed: _checks.Seed) -> None:
        kinds.refuse_stock_remote(device)
        super().__init__(device, seed)
        self._ibm: Any = None
        self._wants_ibm = kinds.is_qiskit_backend(device) or (
            isinstance(device, str) and device.startswith("ibm:")
        )
        if self._wants_ibm:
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
        device = kinds.portable(self.device)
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

    def run[Answer](self, tasks: Sequence[Task[Answer]], **options: Any) -> list[Answer]:
        batches = [task.circuits() for task in tasks]
        results = iter(self.run_circuits([tape for tapes in batches for tape in tapes], **options))
        return [
            task.read(list(islice(results, len(tapes))), self.rng)
            for task, tapes in zip(tasks, batches, strict=True)
        ]

    def memory(self, task: Task[Any]) -> int:
        if kinds.name_of(self.device) == kinds.BUILTIN:
            return task.simulation_bytes
        return memory.circuit_bytes(kinds.name_of(self.device), task.n_wires)

    @property
    def noisy(self) -> bool:
        return bool(getattr(self._object, "noisy", False))

    @property
    def hardware(self) -> bool:
        return self._wants_ibm or getattr(self._object, "needs_shots", False)

    @property
    def max_wires(self) -> int | None:
        wires = getattr(self._object, "wires", None)
        return None if wires is None else len(wires)

    def side_by_side(self, n_wires: int) -> int:
        return self._object.side_by_side(n_wires) if self.hardware else 1

    def shots(self, requested: int | None) -> int | None:
        if requested is not None:
            return super().shots(requested)
        if self._object is not None and self._object.shots:
            return int(self._object.shots.total_shots)
        samples = self.hardware or kinds.name_of(self.device).lower().startswith("qiskit")
        return DEFAULT_SHOTS if samples else None

    def open(self, n_wires: int) -> Any:
        self._require_wires(n_wires)
        in_dry_run = survivors.get() is not None
        if in_dry_run and not (self.hardware or kinds.bits_per_wire(self.device)):
            # Another maker's hardware would run the circuits, and bill for them.
            raise ValueError(
                f"A dry run cannot stand in for {self.device!r}. Give the model device='ibm:NAME'."
            )
        seed = self._next_seed()
        if self.hardware:
            self._object.reseed(seed)
        if self._object is not None:
            # A Lightning device's copy runs, so that the user's own stays fit to pickle.
            return _internals.lightning_without_state(self._object)
        name = self.device
        if name == "qiskit.aer":
            return qml.device(name, wires=n_wires, seed_simulator=seed)
        seedable = "seed" in inspect.signature(qml.plugin_devices[name].load()).parameters
        return qml.device(name, wires=n_wires, **({"seed": seed} if seedable else {}))


def wire_labels(device: Any) -> dict[int, Any]:
    """The map from 0 to n − 1 onto the device's labels; empty where they already agree."""
    labels = dict(enumerate(device.wires or ()))
    return {} if all(index == label for index, label in labels.items()) else labels
