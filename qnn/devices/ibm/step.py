"""Gather one batch of tapes into as few circuits as they share, and deal the shots back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qnn.devices.ibm import readout
from qnn.devices.ibm.circuits import Compiled
from qnn.devices.ibm.jobs import Pub
from qnn.devices.ibm.program import Program, Shape
from qnn.devices.ibm.results import results


class Step:
    """The circuits of one batch.

    Attributes:
        compiled: The transpiled circuit of each program.
        pubs: One for each circuit and number of shots, with all its programs' rows.
    """

    def __init__(self, programs: Sequence[Program], transpile: Callable[[Shape], Compiled]) -> None:
        self._programs = programs
        self._calibrations: dict[tuple[int, ...], list[Pub]] = {}
        shapes = dict.fromkeys(program.shape for program in programs)
        by_shape = {shape: transpile(shape) for shape in shapes}
        self.compiled = [by_shape[program.shape] for program in programs]
        rows: dict[tuple[Compiled, int], list[np.ndarray]] = {}
        for program, compiled in zip(programs, self.compiled, strict=True):
            if len(program.angles):
                rows.setdefault((compiled, program.shots), []).append(program.angles)
        self.pubs = [Pub(c, np.concatenate(parts), shots) for (c, shots), parts in rows.items()]

    def add_calibrations(self, circuits_for: Callable[[tuple[int, ...]], list[Compiled]]) -> None:
        """Also measure the readout errors of each set of qubits that is read."""
        shots = max([readout.LEAST_SHOTS, *(pub.shots for pub in self.pubs)])
        for qubits in dict.fromkeys(_qubits_read(pub.compiled) for pub in self.pubs):
            circuits = circuits_for(qubits)
            self._calibrations[qubits] = [Pub(c, np.empty((1, 0)), shots) for c in circuits]
        self.pubs += [pub for pair in self._calibrations.values() for pub in pair]

    def results(self, bits: dict[tuple[Compiled, int], np.ndarray]) -> tuple[Any, ...]:
        """Each tape's result, from the bits of each pub."""
        inverses = {
            qubits: readout.inverse_confusions(*(bits[p.compiled, p.shots][0] for p in pair))
            for qubits, pair in self._calibrations.items()
        }
        left, found = dict(bits), []
        for program, compiled in zip(self._programs, self.compiled, strict=True):
            key, qubits = (compiled, program.shots), _qubits_read(compiled)
            no_rows = np.empty((0, program.shots, len(compiled.readers)), dtype=np.uint8)
            own, left[key] = np.split(left.get(key, no_rows), [len(program.angles)])
            inverse = None
            if qubits in inverses and len(own):
                inverse = inverses[qubits][np.searchsorted(qubits, compiled.readers)]
            found.append(results(program, own, inverse))
        return tuple(found)


def _qubits_read(compiled: Compiled) -> tuple[int, ...]:
    return tuple(sorted(set(compiled.readers)))
