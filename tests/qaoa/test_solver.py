import copy
import itertools
import pickle
from pathlib import Path

import jax
import joblib
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import torch

import qnn

ANGLES = np.array([[0.31, -0.52], [0.74, -0.23]])
TRIANGLE = nx.Graph([(0, 1, {"weight": 8}), (1, 2, {"weight": 1}), (0, 2, {"weight": 2})])
TEN_NODES = qnn.Problem.from_graph(nx.gnm_random_graph(10, 30, seed=15), 2)


def random_problem(n_bits, groups=None, seed=0, unit=1.0):
    Q = np.random.default_rng(seed).normal(size=(n_bits, n_bits))
    return qnn.Problem.from_qubo(Q * unit, groups)


def brute_force(problem):
    strings = np.array(list(itertools.product((0, 1), repeat=problem.n_qubits)))
    for group in problem.encoding.groups:
        strings = strings[strings[:, list(group)].sum(axis=1) == 1]
    return np.einsum("si,ij,sj->s", strings, problem.matrix, strings) + problem.offset


def value_and_grad(function, angles=ANGLES):
    gradient = qml.grad(function)
    result = gradient(qml.numpy.array(angles))
    return np.append(gradient.forward, result)


class Recording(qml.devices.DefaultQubit):
    """Keeps the size of each batch, and can fail or damage what it runs."""

    def __init__(self, fail_at=None, damage=(), **options):
        super().__init__(seed=0, **options)
        self.batches, self.fail_at, self.damage = [], fail_at, list(damage)

    def execute(self, circuits, execution_config=None):
        if len(self.batches) == self.fail_at:
            raise KeyboardInterrupt
        self.batches.append(len(circuits))
        damaged = [tape.copy(operations=tape.operations + self.damage) for tape in circuits]
        return super().execute(damaged, execution_config)


@pytest.mark.parametrize(
    ("n_bits", "groups", "mixer"),
    [
        (4, None, "auto"),
        (6, [[0, 1, 2], [3, 4, 5]], "complete"),
        (8, [[7, 0, 3, 5], [2, 1], [6]], "ring"),
        (7, [[4, 0, 3, 5, 1]], "complete"),
        (6, [[0, 1, 2, 3, 4], [5]], "ring"),
        (4, [[0, 1], [2, 3]], "x"),
    ],
)
def test_kernels_equal_the_qnode_on_default_qubit(n_bits, groups, mixer):
    problem = random_problem(n_bits, groups, unit=1.7)
    oracle = qnn.QAOA(problem, 2, mixer, device="default.qubit")
    expected = value_and_grad(oracle.qnode)
    qaoa = qnn.QAOA(problem, 2, mixer)
    np.testing.assert_allclose(value_and_grad(qaoa.energy), expected, atol=1e-10)
    np.testing.assert_allclose(value_and_grad(qaoa.qnode), expected, atol=1e-10)
    assert qaoa.energy(ANGLES.tolist()) == pytest.approx(expected[0], abs=1e-10)
    assert vars(oracle.evaluate(ANGLES)) == pytest.approx(vars(qaoa.evaluate(ANGLES)), abs=1e-10)


@pytest.mark.parametrize(("mixer", "shape"), [("xy", nx.complete_graph), ("ring", nx.cycle_graph)])
def test_the_circuit_is_the_one_that_a_pennylane_user_would_write(mixer, shape):
    problem = random_problem(8, [range(4), range(4, 8)])
    mixing = qml.qaoa.xy_mixer(nx.union(shape(range(4)), shape(range(4, 8))))

    @qml.qnode(qml.device("default.qubit"))
    def by_hand():
        for group in (range(4), range(4, 8)):
            qml.StatePrep(np.isin(range(16), (1, 2, 4, 8)) / 2, wires=group)
        for gamma, beta in ANGLES:
            qml.qaoa.cost_layer(gamma, problem.hamiltonian())
            qml.qaoa.mixer_layer(beta, mixing)
        return qml.expval(problem.hamiltonian())

    assert qnn.QAOA(problem, 2, mixer).energy(ANGLES) == pytest.approx(by_hand(), abs=1e-10)


@pytest.mark.parametrize("shots", [None, 20_000])
def test_shifted_gradients_equal_the_adjoint_with_three_levels(shots):
    problem, device = random_problem(6, [[0, 1, 2], [3, 4]]), Recording()
    expected = np.append(*qnn.QAOA(problem).value_and_grad(ANGLES[:1]))
    qaoa = qnn.QAOA(problem, device=device, shots=shots)
    found = np.append(*qaoa.value_and_grad(ANGLES[:1]))
    np.testing.assert_allclose(found, expected, atol=0.15 if shots else 1e-10)
    assert np.abs(expected).min() > 0.5
    assert len(device.batches) == 1


def test_under_noise_the_gradient_is_that_of_the_mean_over_valid_shots():
    # Damping makes the valid share depend on the angles, so the order of the division shows.
    damping = qml.noise.partial_wires(qml.AmplitudeDamping, 0.2)
    model = qml.NoiseModel({qml.noise.op_eq(qml.RZ) & qml.noise.wires_in([1, 2]): damping})
    device = qml.noise.add_noise(qml.device("default.mixed"), model)
    qaoa = qnn.QAOA(random_problem(4, [[0, 1, 2]]), device=device)
    steps = 1e-5 * np.eye(4).reshape(4, 2, 2)
    differences = [
        (qaoa.energy(ANGLES + step) - qaoa.energy(ANGLES - step)) / 2e-5 for step in steps
    ]
    np.testing.assert_allclose(value_and_grad(qaoa.energy)[1:], differences, atol=1e-7)
    assert qaoa.evaluate(ANGLES).valid_share < 0.9
    assert qaoa.depth == 1


@pytest.mark.parametrize("shots", [None, 50_000])
def test_energy_differentiates_under_torch(shots):
    problem, angles = random_problem(3, [[0, 1]]), torch.tensor(ANGLES, requires_grad=True)
    energy = qnn.QAOA(problem, shots=shots, seed=0).energy(angles)
    energy.backward()
    expected = np.append(*qnn.QAOA(problem).value_and_grad(ANGLES))
    found = np.append(energy.item(), angles.grad.numpy())
    np.testing.assert_allclose(found, expected, atol=0.05 if shots else 1e-10)


def test_second_derivatives_are_right_or_refused_under_autograd_jax_and_torch():
    qaoa, angles = qnn.QAOA(random_problem(3, [[0, 1]])), qml.numpy.array(ANGLES[:1])
    above, below = (qaoa.value_and_grad(angles + np.array([step, 0]))[1] for step in (1e-5, -1e-5))
    hessian = qml.jacobian(qml.grad(qaoa.energy))(angles)
    np.testing.assert_allclose(hessian[0, 0], (above - below) / 2e-5, atol=1e-7)
    sampled = qaoa.set_params(shots=10).energy
    for hessian in (
        lambda: qml.jacobian(qml.grad(sampled))(angles),
        lambda: torch.autograd.functional.hessian(sampled, torch.tensor(ANGLES)),
        lambda: jax.hessian(sampled)(jax.numpy.asarray(ANGLES)),
    ):
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            hessian()


def test_a_sampled_energy_compiles_and_maps_under_jax():
    problem, batch = qnn.Problem.from_graph(nx.cycle_graph(4), 2), np.stack([ANGLES, -ANGLES / 2])
    sampled = qnn.QAOA(problem, shots=200_000, seed=0).energy
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(sampled)))(jax.numpy.asarray(batch))
    for angles, value, gradient in zip(batch, values, gradients, strict=True):
        expected = qnn.QAOA(problem).value_and_grad(angles)
        np.testing.assert_allclose(np.append(value, gradient), np.append(*expected), atol=0.05)


def test_a_slow_ramp_lowers_the_cost_with_no_optimiser():
    for problem in (TEN_NODES, random_problem(8), random_problem(12, [range(5), range(5, 9)])):
        qaoa = qnn.QAOA(problem, depth=30)
        assert qaoa.energy(qaoa.ramp()) < problem.moments[0] - problem.moments[1]


def test_the_ten_node_graph():
    qaoa = qnn.QAOA(TEN_NODES, seed=0)
    result = qaoa.solve()
    assert result.cost == TEN_NODES.cost(result.assignment) == 10
    assert TEN_NODES.cost(result.most_frequent) == 10
    assert sum(result.counts.values()) == result.shots == 128
    assert (result.valid_share, result.tuned_on, result.angles.shape) == (1, "simulator", (10, 2))
    quality = qaoa.evaluate(result.angles)
    assert quality.p_optimum >= 0.9
    assert (quality.optimum, quality.uniform_p_optimum) == (10, 18 / 1024)


@pytest.mark.parametrize("unit", [1e-150, 1e-6, 1.0, 1e9, 1e150])
@pytest.mark.parametrize("groups", [None, [range(5), [5, 7, 9], [6, 8]]])
def test_defaults_find_the_optimum_at_any_scale(unit, groups):
    problem = random_problem(12, groups, seed=int(np.log10(unit)) % 7, unit=unit)
    assert qnn.QAOA(problem, seed=0).solve().cost / brute_force(problem).min() == pytest.approx(1)


@pytest.mark.parametrize(
    "device",
    [None, "lightning.qubit", "default.mixed", qml.device("default.qubit", wires=list("fedcba"))],
)
def test_bit_order_on_every_device(device):
    triangle = qnn.QAOA(qnn.Problem.from_graph(TRIANGLE, 2), 2, device=device, seed=0).solve()
    assert triangle.assignment[0] != triangle.assignment[1] == triangle.assignment[2]
    assert triangle.cost == 1
    qaoa = qnn.QAOA(qnn.Problem.from_qubo([[1, 0], [0, -2]]), 2, device=device, seed=0)
    result = qaoa.solve()
    assert result.assignment.tolist() == result.most_frequent.tolist() == [0, 1]
    assert next(iter(result.counts)) == "01"
    assert qaoa.qnode(result.angles) == pytest.approx(-2, abs=0.05)


def test_the_answer_is_a_sample():
    results = [
        qnn.QAOA(TEN_NODES, 1, shots=1, seed=s).solve([[0, 0]], max_steps=0) for s in range(9)
    ]
    assert len({result.cost for result in results}) > 2
    for result in results:
        (string,) = result.counts
        assert list(result.assignment.values()) == [int(bit) for bit in string[1::2]]
        assert result.tuned_on is None


@pytest.mark.parametrize("objective", ["mean", "gibbs", "cvar"])
def test_each_objective_is_reported_in_the_costs_units_and_reaches_a_minimum(objective):
    qaoa = qnn.QAOA(random_problem(8, unit=40), depth=2, seed=0)
    result = qaoa.solve(objective=objective, alpha=0.3, eta=2, tol=1e-12)

    def loss(angles):
        costs, p = qaoa.distribution(angles)
        if objective == "cvar":
            order = costs.argsort()
            return np.diff(p[order].cumsum().clip(max=0.3), prepend=0) @ costs[order] / 0.3
        eta = 2 / qaoa.problem.scale
        return p @ costs if objective == "mean" else -np.log(p @ np.exp(-eta * costs)) / eta

    assert result.history[-1] == pytest.approx(loss(result.angles))
    for nudge in np.random.default_rng(0).normal(1, 0.01, (8, 2, 2)):
        assert loss(result.angles * nudge) > result.history[-1]


def test_the_penalty_form_drops_invalid_shots_and_does_worse():
    problem = qnn.Problem.from_graph(nx.cycle_graph(4), 3)
    xy, x = qnn.QAOA(problem, 2, seed=0), qnn.QAOA(problem, 2, penalty=1, shots=2000, seed=0)
    xy.solve()
    result, quality = x.solve(), x.evaluate()
    assert result.valid_share == pytest.approx(quality.valid_share, abs=0.04)
    assert all(key[i : i + 3].count("1") == 1 for key in result.counts for i in (0, 3, 6, 9))
    assert quality.uniform_valid_share == 3**4 / 2**12
    assert quality.uniform_p_optimum == pytest.approx(18 / 2**12)
    assert xy.evaluate().valid_share == pytest.approx(1)
    assert xy.evaluate().p_optimum > quality.p_optimum > quality.uniform_p_optimum


def test_warm_starts_continue_and_change_depth():
    shallow = qnn.QAOA(TEN_NODES, 3).solve(objective="mean", tol=1e-9)
    again = qnn.QAOA(TEN_NODES, 3).solve(shallow.angles, objective="mean")
    np.testing.assert_allclose(again.angles, shallow.angles, atol=1e-3)
    deeper = qnn.QAOA(TEN_NODES, 5).solve(shallow.angles, objective="mean")
    assert deeper.angles.shape == (5, 2)
    assert deeper.history[-1] < shallow.history[-1]


@pytest.mark.parametrize("stop_at", [None, 25])
def test_restarts_do_not_depend_on_n_jobs(stop_at):
    def solve(n_jobs):
        qaoa = qnn.QAOA(random_problem(7), 3, seed=4)
        return qaoa.solve(restarts=3, n_jobs=n_jobs, callback=lambda step: step.index == stop_at)

    with joblib.parallel_config("threading"):
        serial, parallel = solve(1), solve(2)
    assert (serial.history, serial.counts) == (parallel.history, parallel.counts)
    np.testing.assert_array_equal(serial.angles, parallel.angles)
    assert stop_at in (None, len(serial.history))


def test_restarts_escape_a_poor_start():
    qaoa, poor = qnn.QAOA(TEN_NODES, 1, seed=0), [[2.0, -0.4]]
    alone = qaoa.energy(qaoa.solve(poor, objective="mean").angles)
    assert qaoa.energy(qaoa.solve(poor, objective="mean", restarts=8).angles) < alone - 1


@pytest.mark.parametrize("seed", range(3))
def test_restarts_reach_optima_that_are_far_from_the_ramp(seed):
    qaoa = qnn.QAOA(qnn.Problem.from_graph(nx.star_graph(5), 2), 2, seed=seed)
    alone = 5 - qaoa.energy(qaoa.solve(objective="mean").angles)
    best = 5 - qaoa.energy(qaoa.solve(objective="mean", restarts=20).angles)
    assert (alone, best) == pytest.approx((4.1983, 4.5567), abs=1e-4)


def test_restarts_keep_the_smooth_schedule_unless_they_beat_it():
    qaoa = qnn.QAOA(qnn.Problem.from_graph(nx.cycle_graph(6), 2), 1, seed=0)
    found = qaoa.tune(objective="mean", restarts=20)
    np.testing.assert_allclose(found.angles, [[np.pi / 4, -np.pi / 8]], atol=1e-4)


@pytest.mark.parametrize(("gradient", "steps"), [("parameter-shift", 6), ("spsa", 25)])
def test_tuning_on_a_device_learns_in_one_batch_a_step(gradient, steps):
    problem, device, seen = qnn.Problem.from_graph(TRIANGLE, 2), Recording(), []
    start, exact = np.array([[0.03, -0.1]]), qnn.QAOA(problem)
    qaoa = qnn.QAOA(problem, 1, device=device, shots=500, seed=0)
    result = qaoa.solve(start, gradient=gradient, max_steps=steps, callback=seen.append)
    assert len(device.batches) == steps + 1
    assert [(step.index, step.loss) for step in seen] == list(enumerate(result.history, 1))
    assert result.tuned_on == "device"
    assert exact.energy(result.angles) < exact.energy(start) - 1.5


def test_by_default_a_device_runs_one_circuit():
    device = Recording()
    result = qnn.QAOA(qnn.Problem.from_graph(TRIANGLE, 2), 2, device=device).solve()
    assert (device.batches, result.tuned_on) == ([1], "simulator")


def test_an_interrupt_leaves_the_last_finished_step():
    seen, problem = [], qnn.Problem.from_graph(TRIANGLE, 2)
    qaoa = qnn.QAOA(problem, 2, device=Recording(fail_at=3), shots=100, seed=0)
    with pytest.raises(KeyboardInterrupt):
        qaoa.solve(tune_on="device", callback=seen.append)
    assert len(seen) == 3
    np.testing.assert_array_equal(qaoa.angles_, seen[-1].params)
    assert qaoa.set_params(device=None).solve(qaoa.angles_).cost == 1


def test_steps_report_usable_angles_while_the_depth_grows(capsys):
    seen, qaoa = [], qnn.QAOA(TEN_NODES, 6)
    qaoa.solve(objective="mean", callback=seen.append, progress=True)
    assert [qaoa.energy(step.params) for step in seen] == pytest.approx([s.loss for s in seen])
    assert "QAOA" in capsys.readouterr().err


def test_shots_that_are_not_one_hot_are_dropped_or_named():
    problem = qnn.Problem.from_graph(TRIANGLE, 2)
    half = qnn.QAOA(problem, 1, device=Recording(damage=[qml.RX(np.pi / 2, 0)]), shots=1000).solve()
    assert half.valid_share == sum(half.counts.values()) / 1000 == pytest.approx(0.5, abs=0.06)
    broken = qnn.QAOA(problem, 2, device=Recording(damage=[qml.X(0)]), shots=50)
    for call in (broken.solve, broken.energy, broken.evaluate):
        with pytest.raises(qnn.NoSurvivorsError, match="50 shots"):
            call(ANGLES)


@pytest.mark.parametrize("device", [None, "default.qubit"])
def test_seeds_repeat_and_copies_are_independent(device):
    def fresh(seed):
        return qnn.QAOA(random_problem(6), 2, device=device, shots=100, seed=seed)

    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert fresh(1).solve().counts == fresh(1).solve().counts != fresh(2).solve().counts
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    used = fresh(1)
    used.qnode(used.solve().angles)
    twins = [copy.deepcopy(used), pickle.loads(pickle.dumps(used)), used]
    assert len({twin.energy(ANGLES) for twin in twins}) == 1


@pytest.mark.parametrize("device", [None, "default.qubit"])
@pytest.mark.parametrize(
    "problem",
    [
        qnn.Problem.from_qubo(np.zeros((3, 3))),
        qnn.Problem.from_qubo([[2.0]], [[0]]),
        qnn.Problem.from_graph(nx.path_graph(3), 1),
        qnn.Problem.from_graph(nx.empty_graph(2), 3),
    ],
)
def test_constant_costs(problem, device):
    qaoa = qnn.QAOA(problem, 2, device=device)
    assert qaoa.solve().cost == brute_force(problem).min() == pytest.approx(qaoa.energy(ANGLES))
    assert qaoa.evaluate().p_optimum == pytest.approx(1)


def test_too_large_is_refused_before_any_work():
    qaoa = qnn.QAOA(qnn.Problem.from_graph(nx.complete_graph(70), 3))
    for call in (qaoa.solve, qaoa.energy, qaoa.evaluate):
        with pytest.raises(qnn.TooLargeError):
            call(ANGLES)
    with pytest.raises(qnn.TooLargeError, match="20 wires"):
        qnn.QAOA(TEN_NODES, device=Recording(wires=4)).solve(callback=pytest.fail)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qnn.QAOA(np.eye(2)), "from_qubo"),
        (lambda: qnn.QAOA(TEN_NODES, depth=0), "depth"),
        (lambda: qnn.QAOA(TEN_NODES, mixer="grover"), "mixer must be one of"),
        (lambda: qnn.QAOA(TEN_NODES, mixer="ring", penalty=2), "goes with mixer='x'"),
        (lambda: qnn.QAOA(TEN_NODES, penalty=-1), "penalty"),
        (lambda: qnn.QAOA(random_problem(4), mixer="ring"), "choose="),
        (lambda: qnn.QAOA(random_problem(4), mixer="xy"), "choose="),
        (lambda: qnn.QAOA(TEN_NODES, shots=0), "shots"),
        (lambda: qnn.QAOA(TEN_NODES, 3).energy(np.zeros((2, 3))), r"shape \(3, 2\)"),
        (lambda: qnn.QAOA(TEN_NODES, 1).energy([[np.nan, 0]]), "NaN"),
        (lambda: qnn.QAOA(TEN_NODES).evaluate(), "no angles yet"),
        (lambda: qnn.QAOA(TEN_NODES).solve(objective="max"), "objective"),
        (lambda: qnn.QAOA(TEN_NODES).solve(alpha=2), "alpha"),
        (lambda: qnn.QAOA(TEN_NODES).solve(gradient="spsa", tune_on="simulator"), "tune_on"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("shape", [(2, 3), (2, 2), (3, 3), (6,)])
def test_the_qnode_refuses_angles_of_another_shape(shape):
    qaoa = qnn.QAOA(qnn.Problem.from_graph(nx.path_graph(3), 2), depth=3)
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        qaoa.qnode(np.ones(shape))


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit", "default.mixed"])
def test_a_general_simulator_is_not_sent_more_than_memory_holds(device):
    graph, angles = nx.cycle_graph(8), np.ones((1, 2))
    qaoa = qnn.QAOA(qnn.Problem.from_graph(graph, 6), 1, device=device)
    for call in (qaoa.solve, qaoa.energy, qaoa.value_and_grad, qaoa.evaluate):
        with pytest.raises(qnn.TooLargeError, match="all 48 qubits"):
            call(angles)
    with pytest.raises(qnn.TooLargeError, match="general simulator holds every state"):
        qnn.QAOAClustering(2, device=device, max_qubits=48).fit(np.arange(25.0)[:, None])


@pytest.mark.parametrize("device", [None, "default.qubit"])
def test_an_offset_makes_no_other_state_optimal(device):
    problem = qnn.Problem.from_qubo(np.diag([1.0, -2.0, 1.0]), offset=1e15)
    found = qnn.QAOA(problem, device=device).evaluate(np.zeros((1, 2)))
    assert (found.p_optimum, found.uniform_p_optimum) == pytest.approx((1 / 8, 1 / 8))
    assert found.optimum == 1e15 - 2


def test_assigning_to_an_argument_applies_it():
    problem, device = qnn.Problem.from_graph(TRIANGLE, 2), Recording()
    qaoa = qnn.QAOA(problem, 2, seed=0)
    angles = qaoa.solve().angles
    qaoa.qnode(angles)
    qaoa.device = device
    assert qaoa.qnode.device is device
    assert (qaoa.solve().tuned_on, device.batches) == ("simulator", [1])
    qaoa.device, qaoa.mixer = None, "x"
    assert qaoa.evaluate(angles) == qnn.QAOA(problem, 2, "x").evaluate(angles)
    qaoa.problem, qaoa.depth, qaoa.shots = TEN_NODES, 1, 50
    qaoa.mixer = "auto"
    result = qaoa.solve()
    assert (len(result.assignment), len(result.angles), result.shots) == (10, 1, 50)
    with pytest.raises(ValueError, match="mixer must be one of"):
        qaoa.mixer = "grover"
    assert qaoa.get_params()["mixer"] == "auto"


def test_every_circuit_that_a_device_runs_comes_from_pennylanes_layers(monkeypatch):
    problem = random_problem(5, [[0, 1, 2]])
    expected = qnn.QAOA(problem).value_and_grad(ANGLES * (2, 3))
    cost_layer, mixer_layer = qml.qaoa.cost_layer, qml.qaoa.mixer_layer
    monkeypatch.setattr(qml.qaoa, "cost_layer", lambda gamma, H: cost_layer(2 * gamma, H))
    monkeypatch.setattr(qml.qaoa, "mixer_layer", lambda beta, H: mixer_layer(3 * beta, H))
    value, gradient = qnn.QAOA(problem, device="default.qubit").value_and_grad(ANGLES)
    assert value == pytest.approx(expected[0], abs=1e-10)
    np.testing.assert_allclose(gradient, expected[1] * (2, 3), atol=1e-10)


def test_a_format_1_file_that_named_a_ring_for_free_bits_opens_with_the_mixer_that_it_ran():
    qaoa = qnn.load(Path(__file__).with_name("format_1_ring_on_free_bits.qnn"))
    assert (qaoa.mixer, qaoa.energy(qaoa.angles_)) == ("auto", pytest.approx(-1.917904613463481))


@pytest.mark.parametrize("method", ["energy", "value_and_grad", "evaluate", "solve", "qnode"])
def test_complex_angles_are_refused(method):
    qaoa = qnn.QAOA(qnn.Problem.from_qubo(np.eye(2)), 1)
    with pytest.raises(ValueError, match="real numbers"):
        getattr(qaoa, method)(np.array([[1j, 1]]))


def test_solve_says_where_the_constructors_arguments_go():
    with pytest.raises(TypeError, match=r"shots is an argument of qnn\.QAOA"):
        qnn.QAOA(qnn.Problem.from_qubo(np.eye(2))).solve(shots=100)
