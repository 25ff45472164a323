"""Transpile each shape of circuit once, and remember it for every device on that backend."""

from collections.abc import Hashable, Sequence
from typing import Any

from qiskit import QuantumCircuit, transpile

from qnn import _checks
from qnn.devices.ibm.backends import Machine
from qnn.devices.ibm.circuits import MID_MEASURE, Shape, Transpiled, to_qiskit

_KEPT_SHAPES = 512
# Routing is random, and its number of gates varies by about a tenth between seeds.
_ROUTINGS, _MOST_REROUTED_WIRES = 4, 32


class Transpiler:
    """The user's options for `qiskit.transpile`.

    Attributes:
        layout: The physical qubit of each of the device's wires, if the user chose them.
        simplifies: Whether qnn removes gates too.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = {"optimization_level": 3, "seed_transpiler": 0, **options}
        self.simplifies = self._options["optimization_level"] != 0
        self.layout = layout = self._options.pop("initial_layout", None)
        if layout is not None:
            self.layout = tuple(_checks.integer("initial_layout", q, minimum=0) for q in layout)

    def qubits_of(self, labels: Sequence[Hashable], wires: Any) -> tuple[int, ...] | None:
        """Where `initial_layout` puts a circuit's wires. `wires` are the device's, or None."""
        if self.layout is None or (wires is None and len(labels) == len(self.layout)):
            return self.layout
        named = range(len(self.layout)) if wires is None else wires
        places = dict(zip(named, self.layout, strict=False))
        if missing := [label for label in labels if label not in places]:
            raise ValueError(
                f"initial_layout has no qubit for the wires {missing}. Give IBMDevice its wires, "
                "and one qubit for each."
            )
        return tuple(places[label] for label in labels)

    def __call__(self, shape: Shape, machine: Machine, backend: Any, short: bool) -> Transpiled:
        """The shape in `backend`'s gates, with `MID_MEASURE` in mid-circuit if `short`."""
        key = shape, short, repr(sorted(self._options.items()))
        transpiled = machine.transpiled.pop(key, None)
        if transpiled is None:
            mid_measure = machine.target.operation_from_name(MID_MEASURE) if short else None
            whole = self._transpile(shape, backend, mid_measure)
            transpiled = Transpiled(shape, whole, machine.target)
        machine.transpiled[key] = transpiled
        if len(machine.transpiled) > _KEPT_SHAPES:
            machine.transpiled.popitem(last=False)
        return transpiled

    def _transpile(self, shape: Shape, backend: Any, mid_measure: Any) -> QuantumCircuit:
        options = self._options | {"initial_layout": shape.layout and list(shape.layout)}
        always = shape._replace(gates=tuple(gate._replace(when=None) for gate in shape.gates))
        circuit = _best_routed(to_qiskit(always, mid_measure), backend, options)
        if not shape.dynamic:
            return circuit
        # Qiskit lays out without looking inside conditions, which can scatter their qubits.
        layout = circuit.layout and circuit.layout.initial_index_layout(filter_ancillas=True)
        options["initial_layout"] = layout
        return transpile(to_qiskit(shape, mid_measure), backend, **options)


def _best_routed(logical: QuantumCircuit, backend: Any, options: dict[str, Any]) -> QuantumCircuit:
    first = transpile(logical, backend, **options)
    routed = first.layout is not None and first.layout.final_layout is not None
    if not routed or logical.num_qubits > _MOST_REROUTED_WIRES:
        return first
    seed = options["seed_transpiler"] or 0
    others = (
        transpile(logical, backend, **options | {"seed_transpiler": other})
        for other in range(seed + 1, seed + _ROUTINGS)
    )
    return min(first, *others, key=QuantumCircuit.num_nonlocal_gates)
