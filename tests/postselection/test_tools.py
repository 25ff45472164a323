"""Each of PennyLane's tools gives the postselected circuit's answer, or says what to do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import gradients, noise, transforms
from pennylane import numpy as pnp

import qnn
from tests.postselection import reference

X = np.array([0.7, 0.5])


def gates(x):
    """Postselection on 0 and on 1, with wires that go on, and work for the optimising passes."""
    qml.RY(x[0], 0), qml.H(2), qml.H(2), qml.SWAP([0, 2]), qml.RX(0.2, 2), qml.RX(0.3, 2)
    qnn.rus_neuron([0.4], x[1], [2], [1], 0)
    qml.RY(0.5, 1), qml.RZ(0.3, 1), qml.CNOT([1, 0]), qml.RZ(0.4, 1), qml.CRX(0.7, [2, 0])
    qml.cond(qml.measure(2, postselect=1), qml.RY)(0.3, 0)


def circuit(x):
    gates(x)
    return qml.expval(qml.Hamiltonian([1.0, 0.5], [qml.Z(0), qml.Z(0) @ qml.X(1)]))


def rotated(x):
    gates(x)
    return qml.expval(qml.Hamiltonian([1.0, 0.5], [qml.Z(0), qml.X(0) @ qml.X(1)]))


def small(x):
    qml.RY(x[0], 0)
    qnn.rus_neuron([0.4], x[1], [0], [1], 2)
    return qml.expval(qml.Z(2))


def wide(x):
    qml.RX(0.4, 3), qml.RZ(np.pi / 2, 3), qml.CNOT([3, 2])
    return small(x)


def value(function, x=X):
    return reference.value(function, x)


def gradient(function, x=X):
    return reference.gradient(function, x)


def trainable(x=X):
    return pnp.array(x, requires_grad=True)


def value_and_gradient(node):
    return np.hstack([node(X), qml.jacobian(node)(trainable())])


@dataclass
class Row:
    """A tool, which is `wrap`ped around a QNode or else only `use`s it.

    `expected` takes the quantum function, or is a pattern of the error that the tool must raise.
    """

    wrap: Callable[[Any], Any] = lambda node: node
    use: Callable[[Any], Any] = value_and_gradient
    expected: Any = lambda function: np.hstack([value(function), gradient(function)])
    function: Callable[..., Any] = circuit
    device: Callable[[], Any] = lambda: qml.device("default.qubit", seed=1)
    options: dict = field(default_factory=lambda: {"diff_method": "parameter-shift"})
    tolerance: float = 1e-7


def refused(tool, **fields):
    return Row(tool, lambda node: node(trainable()), "assumes a circuit with no postsel", **fields)


def stepped(optimiser, **options):
    return Row(use=lambda node: optimiser().step(node, trainable()), function=small, **options)


def as_on_the_reference(optimiser):
    """The same step as on a plain function, with its gradient by differences."""

    def step(function):
        slope = partial(gradient, function)
        return optimiser().step(partial(value, function), trainable(), grad_fn=slope)

    return stepped(optimiser, expected=step)


# Noise, with the circuits that it should give written out.


def flip(operator, **_):
    for wire in operator.wires:
        qml.BitFlip(0.2, wire)


def damp(op, **_):
    qml.AmplitudeDamping(0.03, op.wires[-1])


def with_noise(operations, after):
    noisy = []
    for op in operations:
        noisy += [op, *qml.tape.make_qscript(after)(op).operations]
    return noisy


def noisy_answer(after=lambda op: None, readout=lambda measurement: None):
    def noisy(function, x):
        tape = reference.recorded(function, x)
        flips = qml.tape.make_qscript(readout)(tape.measurements[0]).operations
        return reference.result(tape.copy(operations=with_noise(tape.operations, after) + flips))

    return lambda function: np.hstack(
        [noisy(function, X), reference.derivatives(partial(noisy, function), X)]
    )


def damp_rotations(op):
    if op.name in ("RY", "CRY", "Adjoint(RY)", "Adjoint(CRY)"):
        damp(op)


def damp_wire_1(op):
    if op.wires.tolist() == [1]:
        damp(op)


def damp_everywhere(op):
    for wire in op.wires:
        qml.AmplitudeDamping(0.03, wire)


ANY = qml.BooleanFn(lambda _: True)
READOUT = qml.NoiseModel({}, {noise.meas_eq(qml.expval): flip})
ROTATIONS = qml.NoiseModel({ANY: lambda op, **_: damp_rotations(op)})
WIRE_1 = qml.NoiseModel({noise.wires_eq(1): damp})
INSERT = partial(noise.insert, op=qml.AmplitudeDamping, op_args=0.03)
MIXED = partial(qml.device, "default.mixed")
NOISE = {
    "readout": (partial(qml.add_noise, noise_model=READOUT), noisy_answer(readout=flip)),
    "gates": (partial(qml.add_noise, noise_model=ROTATIONS), noisy_answer(damp_rotations)),
    "a reused wire": (partial(qml.add_noise, noise_model=WIRE_1), noisy_answer(damp_wire_1)),
}
ZNE = partial(
    noise.mitigate_with_zne,
    scale_factors=[1, 3, 5],
    folding=noise.fold_global,
    extrapolate=noise.richardson_extrapolate,
)


def extrapolated(function):
    """`small` folded by hand, postselected at the end, and extrapolated by a parabola."""

    def estimate(x):
        tape = reference.recorded(function, x)
        *unitary, measurement = tape.operations
        fold = [*(qml.adjoint(op) for op in reversed(unitary)), *unitary]
        folded = (with_noise(unitary + n * fold, damp_rotations) for n in range(3))
        results = [reference.result(tape.copy(operations=[*ops, measurement])) for ops in folded]
        return np.polyfit([1, 3, 5], results, 2)[-1]

    return np.hstack([estimate(X), reference.derivatives(estimate, X)])


# Tools that need a circuit, or an answer, of their own.


def all_probabilities(function, x):
    tape = reference.recorded(function, x)
    return reference.density_matrix(tape, list(tape.wires)).diagonal().real


def fisher(function):
    probabilities = all_probabilities(function, X)
    jacobian = reference.derivatives(partial(all_probabilities, function), X)
    possible = probabilities > 1e-12
    return jacobian[possible].T @ (jacobian[possible] / probabilities[possible, None])


def with_snapshot(x):
    qml.RY(x[0], 0)
    qnn.rus_neuron([0.4], x[1], [0], [1], 2)
    qml.Snapshot("neuron", qml.expval(qml.Z(2)))
    qml.CRX(0.4, [2, 0])
    qml.measure(0, postselect=1)
    return qml.expval(qml.Z(2))


def batched(x, bias=0.5):
    qml.RY(x, 0)
    qnn.rus_neuron([0.4], bias, [0], [1], 2)
    return qml.expval(qml.Z(2))


def batch_row(tool):
    return Row(
        tool,
        lambda node: node(X),
        lambda function: [value(function, angle) for angle in X],
        batched,
    )


def ansatz():
    qml.RY(0.7, 0)
    qml.CRY(1.2, [0, 1])
    qml.measure(1, postselect=0)


ENERGY = qml.Hamiltonian([1.0, 0.5], [qml.Z(0), qml.X(0)])


def fixed(*extra):
    ansatz()
    for gate, angle in extra:
        gate(angle, 0)
    return qml.expval(ENERGY)


def turning_rate():
    return reference.derivatives(lambda angle: reference.value(fixed, (qml.RY, angle)), 0.0)


def adaptive(node):
    optimiser = qml.AdaptiveOptimizer(param_steps=1, stepsize=0.1)
    return optimiser.step(node, [qml.RZ(0.0, 0), qml.RY(0.0, 0)])()


def turned_last(angles, generators=(qml.RY,)):
    return fixed((generators[0], angles[0]))


def turned_first(angles, generators=(qml.RY,)):
    generators[0](angles[0], 0)
    return fixed()


def lowest_energy(function):
    """Exact, since a gate after the last postselection keeps its one frequency."""
    return -np.hypot(reference.value(function, [0.0]), reference.value(function, [np.pi / 2]))


def rotosolve(node):
    frequencies = {"angles": {(0,): 1}}
    start = trainable([0.1])
    return node(
        qml.RotosolveOptimizer().step(node, start, (qml.RY,), nums_frequency=frequencies)[0]
    )


def rotoselect(node):
    return node(*qml.RotoselectOptimizer().step(node, [0.1], [qml.RZ]))


def reconstructed(node):
    fits = qml.fourier.reconstruct(node, nums_frequency={"angles": {(0,): 1}})(trainable([0.1]))
    return fits["angles"][0,](1.3)


def from_coefficients(node):
    return qml.fourier.coefficients(node, 1, 1) @ np.exp(1.3j * np.array([0, 1, -1]))


def riemannian_step(node, restriction=None):
    return qml.RiemannianGradientOptimizer(node, 0.1, restriction).step()()


def turned_downhill(function):
    """A step along Y on wire 0, and one along X on the postselected wire, which gains nothing."""
    return reference.value(function, (qml.RY, -0.4 * turning_rate()))


def natural_step(node):
    metric = gradients.classical_fisher(node)
    return qml.QNGOptimizer(0.1).step(node, trainable(), metric_tensor_fn=metric)


def compiled_step(optimiser):
    def step(node):
        point = jax.numpy.asarray(X)
        return optimiser().step(node, point, optimiser().init(point))

    return Row(use=step, expected="metric_tensor_fn", function=small)


def spsa(cost):
    # This optimiser draws from NumPy's global generator, whose state the test puts back.
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    try:
        return qml.SPSAOptimizer(maxiter=10).step(cost, trainable())
    finally:
        np.random.set_state(state)  # noqa: NPY002


def run_batch(node):
    def run(x):
        tapes, divide = qml.workflow.construct_batch(node, level="gradient")(x)
        return divide(qml.execute(tapes, node.device, "parameter-shift"))[0]

    return value_and_gradient(run)


def through_a_torch_layer(node):
    node = node.update(func=lambda inputs, x: small(x))
    layer = qml.qnn.TorchLayer(node, {"x": 2}).double()
    layer.x.data = torch.tensor(X)
    result = layer(torch.zeros(1).double())
    result.backward()
    return np.hstack([result.item(), layer.x.grad])


KEEP_RESULTS = [
    *("cancel_inverses", "combine_global_phases", "commute_controlled", "compile"),
    *("defer_measurements", "diagonalize_measurements", "match_controlled_iX_gate"),
    *("merge_amplitude_embedding", "merge_rotations", "remove_barrier", "resolve_dynamic_wires"),
    *("single_qubit_fusion", "split_to_single_terms", "undo_swaps", "unitary_to_rot"),
]
ASSUME_UNITARY = [
    *(gradients.param_shift, gradients.param_shift_hessian, gradients.finite_diff),
    *(gradients.hadamard_grad, gradients.spsa_grad, gradients.quantum_fisher),
    *(qml.metric_tensor, qml.adjoint_metric_tensor, qml.fourier.circuit_spectrum),
    *(qml.commutation_dag, qml.cut_circuit, qml.cut_circuit_mc, qml.apply_controlled_Q),
    *(qml.quantum_monte_carlo, transforms.parity_matrix, transforms.phase_polynomial),
]
DESCENTS = ["GradientDescent", "Momentum", "NesterovMomentum", "Adagrad", "RMSProp", "Adam"]
BASIS = {"RX", "RY", "RZ", "CNOT", "GlobalPhase", "MidMeasureMP"}
TWICE_H = qml.tape.QuantumScript([qml.H(0), qml.H(0)])

FIT_A_SERIES = {
    "RotosolveOptimizer": (rotosolve, lowest_energy),
    "RotoselectOptimizer": (rotoselect, lowest_energy),
    "reconstruct": (reconstructed, lambda function: value(function, [1.3])),
    "coefficients": (from_coefficients, lambda function: value(function, [1.3])),
}

TRANSFORMS = {
    **{name: Row(getattr(transforms, name)) for name in KEEP_RESULTS},
    **{tool.__name__: refused(tool) for tool in ASSUME_UNITARY},
    "split_non_commuting": Row(transforms.split_non_commuting, function=rotated),
    "sign_expand": Row(transforms.sign_expand),
    "decompose": Row(partial(qml.decompose, gate_set=BASIS)),
    "clifford_t_decomposition": Row(
        partial(qml.clifford_t_decomposition, epsilon=0.05),
        lambda node: node(),
        lambda function: reference.value(function),
        fixed,
        tolerance=0.1,
    ),
    "transpile": Row(partial(transforms.transpile, coupling_map=[(0, 1), (1, 2)]), function=small),
    "map_wires": Row(partial(qml.map_wires, wire_map={0: "a", 1: 0})),
    "simplify": Row(qml.simplify),
    "pattern_matching_optimization": Row(
        partial(qml.pattern_matching_optimization, pattern_tapes=[TWICE_H]), function=small
    ),
    "convert_to_numpy_parameters": Row(
        transforms.convert_to_numpy_parameters, lambda node: node(trainable()), value
    ),
    "set_shots": Row(partial(qml.set_shots, shots=200_000), function=small, tolerance=0.1),
    "broadcast_expand": batch_row(transforms.broadcast_expand),
    "batch_input": batch_row(partial(qml.batch_input, argnum=0)),
    "batch_params": Row(
        qml.batch_params,
        lambda node: node(trainable()),
        lambda function: [value(function, angle) for angle in X],
        batched,
    ),
    "fold_global": Row(partial(noise.fold_global, scale_factor=3.6)),
    "mitigate_with_zne on a noisy device": Row(
        ZNE,
        expected=extrapolated,
        function=small,
        device=lambda: qml.add_noise(MIXED(), ROTATIONS),
        options={},
    ),
    "mitigate_with_zne and then noise": Row(
        lambda node: qml.add_noise(ZNE(node), ROTATIONS),
        expected=extrapolated,
        function=small,
        device=MIXED,
        options={},
    ),
    "insert": Row(INSERT, expected=noisy_answer(damp_everywhere), function=small, device=MIXED),
    **{
        f"add_noise to {name}": Row(add, expected=answer, device=MIXED)
        for name, (add, answer) in NOISE.items()
    },
    **{
        f"add_noise at level {level}": Row(
            partial(qml.add_noise, noise_model=READOUT, level=level),
            expected=noisy_answer(readout=flip),
            function=small,
            device=MIXED,
            options={},
        )
        for level in ("top", "gradient", "device")
    },
    "param_shift_cv": refused(partial(gradients.param_shift_cv, dev=None)),
    "match_relative_phase_toffoli": Row(transforms.match_relative_phase_toffoli, function=wide),
    "rz_phase_gradient": Row(
        partial(
            transforms.rz_phase_gradient,
            angle_wires=["a", "b"],
            phase_grad_wires=["c", "d"],
            work_wires=["e"],
        ),
        function=wide,
    ),
    "to_zx": refused(transforms.to_zx),
    "shadow_state": Row(
        partial(qml.shadows.shadow_state, wires=[0]), lambda node: node(X), "assumes a circuit"
    ),
    "decomp_inspector": refused(transforms.decomp_inspector),
}
# These take a QNode and return something else, so there is only one order.
OTHER_TOOLS = {
    **{
        f"add_noise to {name} on the device": Row(expected=answer, device=lambda a=add: a(MIXED()))
        for name, (add, answer) in NOISE.items()
    },
    "insert on the device": Row(
        expected=noisy_answer(damp_everywhere), function=small, device=lambda: INSERT(MIXED(3))
    ),
    "snapshots": Row(
        use=lambda node: list(qml.snapshots(node)(X).values()),
        expected=lambda function: [value(small), value(function)],
        function=with_snapshot,
    ),
    "classical_fisher": Row(
        use=lambda node: gradients.classical_fisher(node)(trainable()), expected=fisher
    ),
    "classical_jacobian": Row(
        use=lambda node: gradients.classical_jacobian(node)(trainable()),
        expected=lambda _: [[1, 0], [0, 2], [0, -2]],
        function=small,
    ),
    "construct_batch": Row(use=run_batch, function=rotated),
    "matrix": Row(use=lambda node: qml.matrix(node, [0, 1, 2])(X), expected="assumes a circuit"),
    "qnode_spectrum": Row(
        use=lambda node: qml.fourier.qnode_spectrum(node)(trainable()),
        expected="no finite Fourier spectrum",
        function=rotated,
    ),
    "batch_partial": Row(
        use=lambda node: qml.batch_partial(node, bias=trainable(0.5))(trainable()),
        expected=lambda function: [value(function, angle) for angle in X],
        function=batched,
    ),
    **{
        f"{name}Optimizer": as_on_the_reference(getattr(qml, f"{name}Optimizer"))
        for name in DESCENTS
    },
    "SPSAOptimizer": Row(use=spsa, expected=lambda f: spsa(partial(value, f)), function=small),
    "QNGOptimizer": stepped(qml.QNGOptimizer, expected="metric_tensor_fn"),
    "QNGOptimizer as its error advises": Row(
        use=natural_step,
        expected=lambda function: X - 0.1 * np.linalg.solve(fisher(function), gradient(function)),
        function=small,
    ),
    "MomentumQNGOptimizer": stepped(qml.MomentumQNGOptimizer, expected="metric_tensor_fn"),
    "QNGOptimizerQJIT under jax": compiled_step(qml.QNGOptimizerQJIT),
    "MomentumQNGOptimizerQJIT under jax": compiled_step(qml.MomentumQNGOptimizerQJIT),
    "QNSPSAOptimizer": Row(
        use=lambda node: qml.QNSPSAOptimizer().step_and_cost(node, trainable()),
        expected="Use SPSAOptimizer",
        function=rotated,
    ),
    **{
        f"ShotAdaptiveOptimizer sampling {sampling}": Row(
            use=lambda node, s=sampling: qml.ShotAdaptiveOptimizer(50, s).step(node, trainable()),
            expected="single shots. Use SPSAOptimizer",
            options={"shots": 100},
        )
        for sampling in (None, "weighted_random_sampling")
    },
    **{
        f"{name} after the postselection": Row(use=use, expected=answer, function=turned_last)
        for name, (use, answer) in FIT_A_SERIES.items()
    },
    **{
        f"{name} before it": Row(
            use=use, expected=f"{name} assumes a finite", function=turned_first
        )
        for name, (use, _) in FIT_A_SERIES.items()
    },
    "AdaptiveOptimizer": Row(
        use=adaptive,
        expected=lambda function: reference.value(function, (qml.RY, -0.1 * turning_rate())),
        function=fixed,
    ),
    "RiemannianGradientOptimizer": Row(
        use=riemannian_step,
        expected="needs 3 wires.* restriction=",
        function=fixed,
        device=partial(qml.device, "default.qubit", 2),
    ),
    **{
        f"RiemannianGradientOptimizer as its error advises, on {n_wires} wires": Row(
            use=partial(riemannian_step, restriction=qml.Hamiltonian([1.0] * len(words), words)),
            expected=turned_downhill,
            function=fixed,
            device=partial(qml.device, "default.qubit", n_wires),
        )
        for n_wires, words in ((2, [qml.Y(0)]), (3, [qml.Y(0), qml.X(1)]))
    },
    "TorchLayer": Row(use=through_a_torch_layer, function=small),
}
NOT_IN_THE_TABLE = {
    # PennyLane itself refuses these on any QNode, or on any of these circuits.
    *("dynamic_one_shot", "gridsynth", "rowcol"),
    # These take only tapes, and are tested as a QNode's diff_method in test_pulses.py.
    *("pulse_odegen", "stoch_pulse_grad"),
    # These take tapes or arrays, and no QNode.
    *("jvp", "batch_jvp", "compute_jvp_multi", "compute_jvp_single", "finite_diff_jvp"),
    *("vjp", "batch_vjp", "compute_vjp_multi", "compute_vjp_single", "finite_diff_coeffs"),
    *("generate_shift_rule", "generate_multi_shift_rule", "eigvals_to_frequencies"),
    *("generate_shifted_tapes", "generate_multishifted_tapes"),
    *("mark", "get_spectrum", "join_spectra"),
}
CASES = [
    *((name, order) for name in TRANSFORMS for order in ("above", "below")),
    *((name, "above") for name in OTHER_TOOLS),
]


@pytest.mark.parametrize(("name", "order"), CASES)
def test_right_or_refused(name, order):
    row = (TRANSFORMS | OTHER_TOOLS)[name]
    node = qml.QNode(row.function, row.device(), **row.options)
    if order == "above":
        node = row.wrap(qnn.defer_postselection(node))
    else:
        node = qnn.defer_postselection(row.wrap(node))
    if isinstance(row.expected, str):
        with pytest.raises((ValueError, qnn.NoSurvivorsError), match=row.expected):
            row.use(node)
    else:
        np.testing.assert_allclose(row.use(node), row.expected(row.function), atol=row.tolerance)


def test_the_table_has_every_public_transform_gradient_tool_and_optimiser():
    modules = (qml, transforms, gradients, noise, qml.fourier, qml.shadows, qml.qcut, qml.debugging)
    kind = transforms.core.Transform
    public = {
        name
        for module in modules
        for name, tool in vars(module).items()
        if (isinstance(tool, kind) and tool.tape_transform) or "Optimizer" in name
    }
    # Many tools here are plain functions or classes.
    for module in (gradients, qml.fourier, qml.optimize):
        public |= {name for name, tool in vars(module).items() if callable(tool) and name[0] != "_"}
    covered = {name.split()[0] for name in TRANSFORMS | OTHER_TOOLS}
    assert public - covered - NOT_IN_THE_TABLE == set()
