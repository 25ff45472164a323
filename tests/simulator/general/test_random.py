"""Circuits off the fast path, drawn at random, against `default.qubit` on plain numbers."""

import autograd
import numpy as np
import pennylane as qml
import pytest
from scipy.sparse import csr_matrix
from scipy.stats import unitary_group

from tests.simulator.circuits import assert_close

N_WIRES, N_ANGLES = 6, 5
LIGHTNING, DEFAULT = "lightning.qubit", "default.qubit"


def unitary(n_wires):
    return unitary_group.rvs(2**n_wires, random_state=n_wires)


def hermitian(n_wires):
    return unitary(n_wires) + unitary(n_wires).conj().T


def vector(n_wires):
    return unitary(n_wires)[0]


def plain(kind):
    """A gate of fixed width as a function of an angle and of wires to choose from."""

    def gate(x, w):
        return kind(*[x * (index + 1) for index in range(kind.num_params)], w[: kind.num_wires])

    return gate


PLAIN = """
    H X Y Z S T SX SWAP ISWAP SISWAP ECR CNOT CY CZ CH CCZ CSWAP Toffoli RX RY RZ Rot U1 U2 U3
    PhaseShift CRX CRY CRZ CRot ControlledPhaseShift CPhaseShift00 CPhaseShift10 PSWAP IsingXX
    IsingXY IsingYY IsingZZ SingleExcitation SingleExcitationMinus SingleExcitationPlus
    DoubleExcitation DoubleExcitationMinus DoubleExcitationPlus OrbitalRotation FermionicSWAP
    QubitCarry QubitSum
"""
# Each acts on at most four wires, which leaves two for controls.
GATES = {name: plain(getattr(qml, name)) for name in PLAIN.split()} | {
    "GlobalPhase": lambda x, w: qml.GlobalPhase(x),
    "MultiRZ": lambda x, w: qml.MultiRZ(x, w[:3]),
    "PauliRot": lambda x, w: qml.PauliRot(x, "YIXZ", w[:4]),
    "PauliRot YY": lambda x, w: qml.PauliRot(x, "YY", w[:2]),
    "PauliRot I": lambda x, w: qml.PauliRot(x, "I", w[:1]),
    "PCPhase": lambda x, w: qml.PCPhase(x, 3, w[:2]),
    "MultiControlledX": lambda x, w: qml.MultiControlledX(w[:4], [1, 0, 1]),
    "QubitUnitary": lambda x, w: qml.QubitUnitary(unitary(3), w[:3]),
    "ControlledQubitUnitary": lambda x, w: qml.ControlledQubitUnitary(unitary(2), w[:3], [0]),
    "DiagonalQubitUnitary": lambda x, w: qml.DiagonalQubitUnitary(
        np.exp(1j * np.arange(16)), w[:4]
    ),
    "BlockEncode": lambda x, w: qml.BlockEncode(np.array([[0.1, 0.2], [0.3, 0.4]]), w[:2]),
    "QFT": lambda x, w: qml.QFT(w[:4]),
    "Grover": lambda x, w: qml.GroverOperator(w[:4]),
    "root": lambda x, w: qml.pow(qml.Y(w[0]), 0.3),
    "power": lambda x, w: qml.pow(qml.IsingXY(x, w[:2]), 3),
    "product": lambda x, w: qml.RX(x, w[0]) @ qml.CNOT(w[:2]) @ qml.RY(x, w[1]),
    "evolve": lambda x, w: qml.evolve(0.6 * qml.X(w[0]) + qml.Y(w[0]) @ qml.Z(w[1]), x),
    "evolve Z": lambda x, w: qml.evolve(0.4 * qml.Z(w[0]) @ qml.Z(w[1]) + 1.3 * qml.I(w[0]), x),
    "evolve matrix": lambda x, w: qml.evolve(qml.Hermitian(hermitian(2), w[:2]), x),
    "exp": lambda x, w: qml.exp(qml.X(w[0]) + qml.Z(w[0]) + qml.Y(w[2]), 1j * x),
    "Trotter": lambda x, w: qml.TrotterProduct(qml.X(w[0]) + qml.Z(w[0]) @ qml.Z(w[1]), x, order=2),
    "layer": lambda x, w: qml.qaoa.mixer_layer(x, qml.Y(w[0]) @ qml.X(w[1]) + 0.5 * qml.X(w[0])),
}
STARTS = [
    lambda w: None,
    lambda w: qml.StatePrep(vector(3), w[:3]),
    lambda w: qml.StatePrep(vector(N_WIRES), w),
    lambda w: qml.BasisState(np.array([1, 0, 1]), w[:3]),
    lambda w: (qml.H(w[0]), qml.StatePrep(vector(2), w[1:3])),
]


def sparse(w):
    return qml.SparseHamiltonian(csr_matrix(hermitian(2)), w[:2])


OBSERVABLES = {
    "X": lambda w: qml.X(w[0]),
    "H": lambda w: qml.H(w[0]),
    "I": lambda w: qml.I(w[0]),
    "word": lambda w: -2 * qml.Y(w[0]) @ qml.X(w[1]) @ qml.Z(w[2]),
    "commuting": lambda w: qml.X(w[0]) + 2 * qml.X(w[0]) @ qml.Y(w[1]) + 0.3 * qml.I(w[2]),
    "sum": lambda w: qml.Hamiltonian([0.5, -1.5], [qml.X(w[0]), qml.Y(w[0]) @ qml.Z(w[1])]),
    "matrix": lambda w: qml.Hermitian(hermitian(2), w[:2]),
    "mixed": lambda w: qml.Hermitian(hermitian(2), w[:2]) @ qml.Y(w[2]) + 0.5 * qml.H(w[3]),
    "bits": lambda w: qml.Projector(np.array([1, 0]), w[:2]),
    "vector": lambda w: qml.Projector(vector(2), w[:2]),
}
LINEAR = {
    **{f"expval {k}": lambda w, o=o: qml.expval(o(w)) for k, o in OBSERVABLES.items()},
    **{f"var {k}": lambda w, o=o: qml.var(o(w)) for k, o in OBSERVABLES.items()},
    "probs": lambda w: qml.probs(w[:2]),
    "wide probs": lambda w: qml.probs(w[:5]),
    "all probs": lambda w: qml.probs(),
}
EXACT = LINEAR | {"sparse": lambda w: qml.expval(sparse(w))}
OF_THE_STATE = {
    "state": lambda w: qml.state(),
    "density": lambda w: qml.density_matrix(w[:2]),
    "purity": lambda w: qml.purity(w[:2]),
    "entropy": lambda w: qml.vn_entropy(w[:2]),
}


def random_circuit(seed, measurements, batch=False):
    """Every gate and every measurement comes up in turn, among others drawn at random."""
    rng = np.random.default_rng(seed)
    labels = [list(range(N_WIRES)), ["b", 7, "a", 0, 2, -1]][seed % 2]

    def draw(table, more):
        names = list(table)
        return [
            table[names[index % len(names)]]
            for index in (seed, *rng.integers(len(names), size=more))
        ]

    def wires():
        return [labels[index] for index in rng.permutation(N_WIRES)]

    start, first = STARTS[seed % len(STARTS)], wires()
    gates = [
        (gate, wires(), rng.integers(N_ANGLES + 2), rng.integers(6)) for gate in draw(GATES, 5)
    ]
    measured = [(measure, wires()) for measure in draw(measurements, rng.integers(3))]

    def circuit(x):
        start(first)
        for index, wire in enumerate(first):
            qml.RY(x[index % N_ANGLES] * (np.array([1, 2]) if batch and index < 2 else 1), wire)
            qml.CNOT([first[index - 1], wire]), qml.RX(0.4 + index, wire)
        for gate, w, angle, modifier in gates:
            operation = gate(x[angle] if angle < N_ANGLES else 0.7, w)
            if modifier in (1, 3):
                operation = qml.adjoint(operation)
            if modifier in (2, 3):
                qml.ctrl(operation, w[-2:], [seed % 3 > 0, seed % 5 > 1])
        return tuple(measure(w) for measure, w in measured)

    wires = labels if seed % 3 == 0 else None
    ours, theirs = (qml.device(name, wires=wires, seed=seed) for name in ("qnn.simulator", DEFAULT))
    return qml.QNode(circuit, ours), qml.QNode(circuit, theirs), rng.normal(size=N_ANGLES)


def flattened(qnode):
    return lambda x: qml.math.concatenate([qml.math.reshape(part, (-1,)) for part in qnode(x)])


def difference(function, x, direction, step=1e-5):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


@pytest.mark.parametrize("seed", range(len(GATES)))
def test_values_and_gradients(seed):
    ours, theirs, x = random_circuit(seed, EXACT, batch=seed % 4 == 3)
    expected = theirs(x)
    assert_close(ours(x), expected)
    assert ours.device.last_route.device == LIGHTNING

    pullback, value = autograd.make_vjp(flattened(ours))(x)
    assert ours.device.last_route.device == LIGHTNING
    assert_close(value, flattened(lambda _: expected)(x))
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=N_ANGLES)
    derivatives = difference(flattened(theirs), x, direction)
    # The second single result makes the device take the whole Jacobian, which serves the rest.
    units = np.eye(len(value))[rng.integers(len(value), size=3)]
    for cotangent in (rng.normal(size=len(value)), *units, rng.normal(size=len(value))):
        assert pullback(cotangent) @ direction == pytest.approx(cotangent @ derivatives, abs=2e-6)


@pytest.mark.parametrize("seed", range(8))
def test_measurements_of_the_state(seed):
    ours, theirs, x = random_circuit(seed, OF_THE_STATE, batch=seed > 5)
    assert_close(ours(x), theirs(x))
    assert ours.device.last_route.device == LIGHTNING


@pytest.mark.parametrize("seed", range(0, len(GATES), 3))
def test_the_gradient_of_the_state_with_its_phase(seed):
    ours, theirs, x = random_circuit(seed, {"state": OF_THE_STATE["state"]}, batch=seed % 4 == 3)

    def overlap(qnode):
        return lambda x: qml.math.sum(qml.math.real(qnode(x)[0] * vector(N_WIRES)))

    direction = np.random.default_rng(seed).normal(size=N_ANGLES)
    expected = difference(overlap(theirs), x, direction)
    assert autograd.grad(overlap(ours))(x) @ direction == pytest.approx(expected, abs=1e-6)
    assert ours.device.last_route.device == LIGHTNING


@pytest.mark.parametrize("seed", range(len(LINEAR)))
def test_shots_follow_the_exact_results(seed):
    ours, theirs, x = random_circuit(seed, LINEAR, batch=seed % 4 == 3)
    sampled = qml.set_shots(ours, 100_000)(x)
    assert ours.device.last_route.device == LIGHTNING
    for mine, exact in zip(sampled, theirs(x), strict=True):
        assert_close(mine, exact, 0.005 if np.size(exact) > 2 else 0.05)
