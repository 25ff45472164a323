"""Replace a measurement by simpler ones, from whose results its own is computed."""

from collections.abc import Callable, Sequence
from copy import copy
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, MeasurementProcess
from pennylane.tape import QuantumScript

from qnn._arrays import interface, is_traced

# The measurements to make, and the function of their results that gives the one asked for.
Replacement = tuple[Sequence[MeasurementProcess], Callable[..., Any]]
Rule = Callable[[Any], Replacement | None]
Postprocessing = Callable[[Sequence[Any]], Any]


def unchanged(result: Any) -> Any:
    return result


def replaced(tape: QuantumScript, rule: Rule) -> tuple[QuantumScript, Postprocessing]:
    """The tape with `rule` applied to each measurement, and its postprocessing, as of a transform.

    A measurement for which the rule gives None stays. One object is measured once, however many
    replacements hold it.
    """
    with qml.QueuingManager.stop_recording():
        found = [rule(process) for process in tape.measurements]
    if not any(found):
        return tape, itemgetter(0)
    replacements = [
        each or ([process], unchanged)
        for each, process in zip(found, tape.measurements, strict=True)
    ]
    made = {id(part): part for parts, _ in replacements for part in parts}

    def combine(result: Any) -> Any:
        results = dict(zip(made, result if len(made) > 1 else [result], strict=True))
        return as_result(
            [compute(*(results[id(part)] for part in parts)) for parts, compute in replacements]
        )

    def postprocess(results: Sequence[Any]) -> Any:
        if tape.shots.has_partitioned_shots:
            return tuple(map(combine, results[0]))
        return combine(results[0])

    return tape.copy(measurements=list(made.values())), postprocess


def as_result(results: Sequence[Any]) -> Any:
    """PennyLane's form for the results of a tape: a tuple, unless there is only one."""
    return results[0] if len(results) == 1 else tuple(results)


def is_mean_of_terms(process: MeasurementProcess) -> bool:
    composite = isinstance(process.obs, qml.ops.Sum | qml.ops.SProd | qml.ops.Prod)
    return composite and type(process) is ExpectationMP


def term_by_term(process: Any) -> Replacement:
    """The expectation of a sum, as the weighted sum of those of its terms."""
    weights, terms = process.obs.terms()
    # An identity may have no wires, and could then not be measured.
    terms = [term if term.wires else qml.Identity(process.wires[:1] or [0]) for term in terms]

    def total(*means: Any) -> Any:
        return qml.math.real(sum(w * mean for w, mean in zip(weights, means, strict=True)))

    return [qml.expval(term) for term in terms], total


def up_to_date(operator: Any) -> Any:
    """The operator with its coefficients as they are now: itself, unless some are torch's.

    An operator computes its Pauli sum once, and a tensor may since have changed in place.
    """
    examples = {type(value): value for value in operator.data}.values()
    if operator.arithmetic_depth and any(interface(value) == "torch" for value in examples):
        return qml.ops.functions.bind_new_parameters(operator, operator.data)
    return operator


def with_observable(process: Any, observable: Any) -> Any:
    changed = copy(process)
    changed.obs = observable
    return changed


def with_constant_observable(process: Any) -> Replacement | None:
    """The measurement with its coefficients as they are now, and any traced ones moved out."""
    # Most observables hold plain numbers, and the fast path should not wait for more than that.
    if process.obs is None or {float, int, np.float64}.issuperset(map(type, process.obs.data)):
        return None
    split = is_mean_of_terms(process) and any(map(is_traced, process.obs.data))
    if split and isinstance(process.obs, qml.ops.LinearCombination):
        # Its terms hold the very tensors that it was given.
        return term_by_term(process)
    observable = up_to_date(process.obs)
    current = process if observable is process.obs else with_observable(process, observable)
    if split:
        return term_by_term(current)
    return None if current is process else ([current], unchanged)
