import pickle

import joblib
import numpy as np
import pennylane as qml
import pytest
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qnn
from benchmarks.ablation import UniformSampler, without_couplings
from qnn.qaoa.angles import ramp
from qnn.qaoa.sampler import Budget, Sampler, Usage

BUDGET = Budget(qubits=24, depth=3, shots=32)
MATRIX = np.random.default_rng(0).normal(size=(7, 7))
PROBLEMS = [
    qnn.Problem.from_qubo(MATRIX, [[6, 0, 2], [3, 1]]),
    qnn.Problem.from_qubo(1e6 * MATRIX[:3, :3]),
    qnn.Problem.from_couplings(MATRIX[:3, :3] + MATRIX[:3, :3].T, 2, MATRIX[3:6, :2]),
    qnn.Problem.from_couplings(np.zeros((2, 2)), 2),
    qnn.Problem.from_arrays(MATRIX[:6, :6] + MATRIX[:6, :6].T, choose=2),
]


def frequencies(problem, levels):
    every = problem.encoding.unravel(np.arange(problem.n_states))
    return (levels[:, None] == every).all(axis=2).mean(axis=0)


@pytest.mark.parametrize("device", [None, "default.qubit", "qnn.simulator as an object"])
def test_samples_follow_the_qaoa_state(device):
    if device == "qnn.simulator as an object":
        device = qml.device("qnn.simulator", seed=0)
    sampler = Sampler(BUDGET, device, 0, shots=20_000)
    for problem, levels in zip(PROBLEMS, sampler.sample(PROBLEMS, ramp(3)), strict=True):
        expected = qnn.QAOA(problem).distribution(ramp(3) / (problem.scale, 1))[1]
        np.testing.assert_allclose(frequencies(problem, levels), expected, atol=0.015)
    assert sampler.usage == Usage(qubits=7, circuits=5, shots=100_000, valid_shots=100_000)


def test_a_batch_is_one_call_to_the_device():
    device = qml.device("default.qubit")
    with qml.Tracker(device) as tracker:
        Sampler(BUDGET, device).sample(PROBLEMS, ramp(1))
    assert (tracker.totals["batches"], tracker.totals["executions"]) == (1, 5)


@pytest.mark.parametrize(
    ("device", "options", "expected"),
    [
        (None, {}, (24, 3, 32)),
        ("lightning.qubit", {}, (12, 3, 32)),
        (qml.device("default.qubit", wires=7), {}, (7, 3, 32)),
        ("default.mixed", {}, (8, 1, 16)),
        ("ibm:fake_manila", {}, (5, 1, 16)),
        ("default.mixed", {"max_qubits": 10, "depth": 2, "shots": 9}, (10, 2, 9)),
    ],
)
def test_the_budget_suits_the_device(device, options, expected):
    sampler = Sampler(BUDGET, device, **options)
    assert (sampler.max_qubits, sampler.depth, sampler.shots) == expected


def test_tuned_angles_beat_the_ramp():
    problem, sampler = qnn.Problem.from_qubo(MATRIX), Sampler(BUDGET)
    qaoa, units = qnn.QAOA(problem, 3), (problem.scale, 1)
    tuned = qaoa.evaluate(sampler.tune(problem) / units)
    assert tuned.p_optimum > 1.1 * qaoa.evaluate(qaoa.ramp()).p_optimum


def test_map_gives_each_item_its_own_seed_and_adds_up_the_usage():
    def draw(sampler, problem):
        return problem and sampler.sample([problem], ramp(1))[0].tolist()

    serial, parallel = Sampler(BUDGET, seed=0), Sampler(BUDGET, seed=0)
    first, second = serial.map(draw, PROBLEMS[:1] * 2, 1)
    with joblib.parallel_config("threading"):
        assert parallel.map(draw, PROBLEMS[:1] * 2, 2) == [first, second]
    assert first != second
    # What one item draws does not depend on how much another drew before it.
    assert Sampler(BUDGET, seed=0).map(draw, [None, PROBLEMS[0]], 1)[1] == second
    assert serial.usage == parallel.usage == Usage(7, 2, 64, 64)


def test_the_baselines_take_away_what_they_say():
    problem = PROBLEMS[0]
    (levels,) = UniformSampler(BUDGET, seed=0, shots=20_000).sample([problem], ramp(3))
    np.testing.assert_allclose(frequencies(problem, levels), 1 / problem.n_states, atol=0.01)
    every = problem.encoding.unravel(np.arange(problem.n_states))
    full, plain = (p.costs(every).reshape(3, -1) for p in (problem, without_couplings(problem)))
    np.testing.assert_allclose(np.diff(plain.mean(axis=1)), np.diff(full.mean(axis=1)))
    np.testing.assert_allclose(np.ptp(np.diff(plain, axis=0), axis=1), 0, atol=1e-12)


def test_under_a_fake_machines_noise_invalid_shots_are_dropped_and_the_optimum_is_found():
    problem = qnn.Problem.from_qubo(np.diag([2.0, 0, 1]), [[0, 1, 2]])
    result = qnn.QAOA(problem, device="ibm:fake_manila", seed=0).solve()
    assert (result.cost, len(result.angles), result.tuned_on) == (0, 1, "simulator")
    assert 0.5 < result.valid_share < 1

    X = np.random.default_rng(0).uniform(size=(50, 2))
    model = qnn.QAOARegressor(levels=[0.25, 0.75], device=FakeManilaV2(), random_state=0)
    assert model.fit(X, X @ [0.25, 0.75]).coef_.tolist() == [0.25, 0.75]
    assert (model.max_qubits_, model.depth_, model.n_qubits_, model.valid_share_) == (5, 1, 2, 1)
    assert isinstance(pickle.loads(pickle.dumps(model)).device, qnn.IBMDevice)
