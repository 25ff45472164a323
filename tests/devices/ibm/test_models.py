"""Every model on fake backends: right with noise off, and still useful under FakeFez's."""

import copy
import pickle

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qnn
from qnn.qaoa.sampler import Sampler

FEZ = "ibm:fake_fez"
BITS, OR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 1])


def quiet(seed=0):
    return qnn.IBMDevice(FEZ, noise=False, seed=seed)


def triangle(n_clusters):
    graph = nx.Graph()
    graph.add_weighted_edges_from([(0, 1, 8), (1, 2, 1), (0, 2, 2)])
    return qnn.Problem.from_graph(graph, n_clusters)


def two_weights():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(100, 2))
    return X, X @ [0.25, 0.75] + 0.05 * rng.normal(size=100)


def totals(jobs):
    pubs = [pub for pubs in jobs for pub in pubs]
    return len(jobs), sum(len(angles) * shots for _, angles, shots in pubs)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ([3, 2, 2], {}),
        ([3, 1], {"encoding": "basis"}),
        ([3, 1], {"encoding": "basis", "order": 2}),
        ([3, 2, 1], {"encoding": "basis"}),
        ([3, 2], {"coherent": True}),
        ([3, 1], {"tries": 2}),
    ],
)
def test_with_noise_off_a_network_and_its_gradient_are_the_simulators(jobs, sizes, options):
    exact = qnn.Network(sizes, **options)
    net = exact.replace(device=quiet(), shots=4000 if "tries" in options else 20_000)
    params = exact.init(seed=0) + np.random.default_rng(1).normal(0, 0.15, exact.n_params)
    rows = np.array([[1.0, 0, 0], [0, 1, 1]])

    def slope(model):
        return qml.grad(lambda p: (model(p, rows)[:, -1] * np.array([0.6, -0.4])).sum())(params)

    np.testing.assert_allclose(net(params, rows), exact(params, rows), atol=0.03)
    np.testing.assert_allclose(slope(net), slope(exact), atol=0.15)
    assert np.abs(slope(exact)).max() > 0.45
    assert [len(pubs) for pubs in jobs] == [1, 1]


@pytest.mark.parametrize(
    "problem", [triangle(2), triangle(3), qnn.Problem.from_qubo([[1, 0.7], [0, -2]])]
)
def test_with_noise_off_qaoa_is_the_simulators(problem):
    exact = qnn.QAOA(problem, depth=2)
    qaoa = qnn.QAOA(problem, depth=2, device=quiet(), shots=20_000)
    angles = exact.ramp() * [[1.3, 0.8], [0.7, 1.4]]
    found, expected = qaoa.evaluate(angles), exact.evaluate(angles)
    assert found.valid_share == 1
    assert found.p_optimum == pytest.approx(expected.p_optimum, abs=0.015)
    assert qaoa.energy(angles) == pytest.approx(exact.energy(angles), abs=0.03 * problem.scale)
    assert qaoa.qnode(angles) == pytest.approx(exact.energy(angles), abs=0.03 * problem.scale)


def test_qaoa_tunes_on_the_simulator_unless_asked(jobs):
    qaoa = qnn.QAOA(triangle(2), device=FEZ, seed=0)
    result = qaoa.solve()
    assert (result.cost, result.tuned_on, len(jobs)) == (1, "simulator", 1)
    assert result.valid_share == 1
    assert qaoa.solve(tune_on="device", max_steps=3).tuned_on == "device"
    assert len(jobs) == 1 + 3 + 1


@pytest.mark.parametrize("device", ["ibm:fake_manila", FakeManilaV2(), qnn.IBMDevice(FEZ)])
def test_a_models_seed_repeats_also_in_a_pickled_copy(device):
    def two_calls(net):
        return np.array([net(net.init(seed=0), BITS) for _ in range(2)])

    net = qnn.Network([2, 1], device=device, shots=200, seed=0)
    twin = pickle.loads(pickle.dumps(net))
    first, second = two_calls(net)
    np.testing.assert_array_equal(two_calls(twin), [first, second])
    assert (first != second).any()
    assert (first != two_calls(net.replace(seed=1))[0]).any()


@pytest.mark.parametrize("encoding", ["angle", "basis"])
@pytest.mark.parametrize("order", [1, 2])
def test_the_noisy_activation_is_within_three_hundredths(order, encoding):
    net = qnn.Network([2, 1], order, encoding=encoding, device=FEZ, shots=30_000, seed=0)
    for theta in np.linspace(0, np.pi / 2, 7):
        params = net.pack([([[0.4 * theta], [0.5 * theta]], [0.1 * theta])])
        assert net(params, [1, 1])[0] == pytest.approx(qnn.activation(theta, order), abs=0.03)


def test_or_trains_under_noise_with_one_job_a_step(jobs):
    start = [([[0.1], [0.9]], [0.1])]
    model = qnn.RUSClassifier((), encoding="basis", device=FEZ, random_state=0)
    model.set_params(initial_weights=start, max_iter=12).fit(BITS, OR)
    assert len(jobs) == 12
    np.testing.assert_array_equal(model.predict(BITS), OR)


def test_a_model_moves_from_the_simulator_and_trains_on(jobs):
    model = qnn.RUSClassifier((), random_state=0, max_iter=3).fit(BITS, OR)
    before = model.predict_proba(BITS)
    model.set_params(device=FEZ, shots=4000, warm_start=True, max_iter=8)
    np.testing.assert_allclose(model.predict_proba(BITS), before, atol=0.06)
    model.fit(BITS, OR)
    assert len(jobs) == 1 + 8
    assert model.loss_curve_[-1] < model.loss_curve_[3] < model.loss_curve_[0]


def test_several_classes_at_order_2_survive_the_move():
    X, y = load_iris(return_X_y=True)
    model = qnn.RUSClassifier(order=2, random_state=0).fit(X[::2], y[::2])
    assert model.set_params(device=FEZ).score(X[1::6], y[1::6]) > 0.9


@pytest.fixture
def gains(monkeypatch):
    """For each sub-problem, by how many deviations its shots are cheaper than uniform draws."""
    found, sample = [], Sampler.sample

    def compare(sampler, problems, *arguments, **options):
        drawn = sample(sampler, problems, *arguments, **options)
        for problem, shots in zip(problems, drawn, strict=True):
            uniform = problem.costs(problem.encoding.uniform(1000, np.random.default_rng(0)))
            if len(shots) and uniform.std():
                found.append((uniform.mean() - problem.costs(shots).mean()) / uniform.std())
        return drawn

    monkeypatch.setattr(Sampler, "sample", compare)
    return found


def test_sub_problems_of_several_widths_share_a_job_under_noise(gains):
    X = load_iris().data[::15]
    model = qnn.QAOAClustering(3, device=FEZ, random_state=0, n_init=1).fit(X)
    assert model.cost_ == pytest.approx(qnn.QAOAClustering(3, random_state=0).fit(X).cost_)
    assert model.valid_share_ > 0.75
    assert np.mean(gains) > 0.2


@pytest.mark.parametrize(
    "grid", [{"levels": [0, 0.25, 0.5, 0.75]}, {"encoding": "binary", "precision": [0.5, 0.25]}]
)
def test_two_weights_regress_under_noise(gains, grid):
    model = qnn.QAOARegressor(fit_intercept=False, device=FEZ, random_state=0, **grid)
    np.testing.assert_allclose(model.fit(*two_weights()).coef_, [0.25, 0.75])
    assert model.valid_share_ > 0.4
    assert np.mean(gains) > 0.2


def test_refined_regression_reaches_least_squares_under_noise(gains):
    X, y = two_weights()
    model = qnn.QAOARegressor(fit_intercept=False, device=FEZ, random_state=0, tol=1e-7)
    np.testing.assert_allclose(model.fit(X, y).coef_, np.linalg.lstsq(X, y)[0], rtol=1e-5)
    assert np.mean(gains) > 0.2


@pytest.mark.parametrize(("order", "tries"), [(1, 3), (2, 2)])
def test_retries_keep_ibms_rules_for_dynamic_circuits(jobs, order, tries):
    exact = qnn.Network([2, 1], order, tries, encoding="basis")
    net = exact.replace(device=quiet(), shots=1500)
    params = net.pack([([[0.5], [0.2]], [0.45])])
    assert net(params, [1, 0]) == pytest.approx(exact(params, [1, 0]), abs=0.04)
    success = net.success_probability(params, [1, 0])
    assert success == pytest.approx(exact.success_probability(params, [1, 0]), abs=0.04)

    circuit = jobs[0][0][0]
    conditions = [step.operation for step in circuit.data if step.is_control_flow()]
    assert len(conditions) == {1: 2, 2: 6}[order]
    # Wires that are used only under a condition must lie beside the rest.
    assert qnn.dry_run(net, params, [1, 0]).qubits <= {1: 4, 2: 10}[order]
    assert {condition.name for condition in conditions} == {"if_else"}
    for condition in conditions:
        [body] = condition.blocks
        assert condition.condition[1] == 1
        assert set(body.count_ops()) <= {"cz", "rz", "sx", "x"}


def test_a_dry_run_counts_what_a_fit_then_sends_and_changes_nothing(jobs):
    steps = []
    model = qnn.RUSClassifier((), encoding="basis", device=FEZ, random_state=0, max_iter=3)
    pipeline = make_pipeline("passthrough", model.set_params(callback=steps.append))
    plan = qnn.dry_run(pipeline, BITS, OR)
    assert not jobs and not steps and not hasattr(model, "params_")
    model.fit(BITS, OR)
    assert (plan.jobs, plan.shots) == totals(jobs)
    circuit = jobs[0][0][0]
    assert plan.two_qubit_gates == circuit.count_ops()["cz"] / plan.side_by_side == 5
    assert (plan.backend, plan.qubits, plan.complete) == ("fake_fez", 4, True)
    # IBM's rule: two seconds a job, and for each shot a delay of 250 µs and the circuit.
    length = circuit.estimate_duration(qnn.IBMDevice(FEZ).backend.target)
    assert plan.seconds == pytest.approx(2 * 3 + plan.shots * (250e-6 + length))
    assert qnn.dry_run(model.predict, BITS).circuits == 4


def test_a_dry_run_leaves_seeds_alone_and_expects_the_neurons_survivors():
    net = qnn.Network([2, 1], 2, encoding="basis", device=FEZ, shots=4000, seed=0)
    twin, params = copy.deepcopy(net), net.init(seed=0)
    plan = qnn.dry_run(net, params, BITS)
    success = net.success_probability(params, BITS)
    np.testing.assert_array_equal(success, twin.success_probability(params, BITS))
    assert plan.surviving_share == pytest.approx(success.mean(), abs=0.02)


@pytest.mark.parametrize(("nodes", "clusters"), [(4, 2), (3, 3)])
def test_a_dry_run_expects_the_one_hot_share(nodes, clusters):
    problem = qnn.Problem.from_graph(nx.complete_graph(nodes), clusters)
    qaoa, steps = qnn.QAOA(problem, device=FEZ, seed=0), []
    plan = qnn.dry_run(qaoa, callback=steps.append)
    assert qaoa.angles_ is None and not steps
    assert plan.surviving_share == pytest.approx(qaoa.solve().valid_share, abs=0.08)


def test_a_dry_run_takes_circuits_too_wide_for_a_state_vector():
    qaoa = qnn.QAOA(qnn.Problem.from_graph(nx.path_graph(60), 2), depth=1, device=quiet())
    plan = qnn.dry_run(qaoa)
    assert plan.qubits >= 60 and (plan.circuits, plan.surviving_share) == (1, 1)


def test_a_dry_run_prices_more_shots_than_could_be_simulated():
    net = qnn.Network([1, 1], device=FEZ, shots=10**6)
    params, rows = np.array([1.0, 0.0]), np.linspace(0, 1.5, 100_000)[:, None]
    plan = qnn.dry_run(net, params, rows)
    assert plan.shots == 10**11 / plan.side_by_side and plan.complete and not plan.within_cap
    exact = qnn.Network([1, 1]).success_probability(params, rows).mean()
    assert plan.surviving_share == pytest.approx(exact, abs=0.01)
    with pytest.raises(qnn.TooLargeError, match="100,000 circuits of 1,000,000 shots"):
        net(params, rows)


def test_a_dry_run_prices_a_batch_whose_shots_it_cannot_draw():
    ops = [qml.RY(np.linspace(0, 1, 10_000), 0)]
    tape = qml.tape.QuantumScript(ops, [qml.expval(qml.Z(0))], shots=10**6)
    plan = qnn.dry_run(qml.execute, [tape], qnn.IBMDevice("ibm:fake_manila", pack=False))
    assert (plan.shots, plan.complete, plan.within_cap) == (10**10, False, False)


def test_a_dry_run_that_is_cut_short_says_so():
    model = make_pipeline(StandardScaler(), qnn.RUSClassifier(device=FEZ, max_iter=10**9))
    plan = qnn.dry_run(model.fit, BITS, OR, time_limit=0)
    assert (plan.jobs, plan.complete) == (1, False)
    assert "at least" in str(plan)


def test_a_dry_run_needs_an_ibm_device_and_something_to_call():
    with pytest.raises(ValueError, match="device='ibm:NAME'"):
        qnn.dry_run(qnn.RUSClassifier(max_iter=1), BITS, OR)
    with pytest.raises(ValueError, match="work must be"):
        qnn.dry_run("fit")


def test_the_noise_and_shots_example(run_example, tmp_path):
    found = run_example("noise_and_shots.py")
    by_shots, by_noise = found["by_shots"], found["by_noise"]
    for order in (1, 2):
        assert by_noise[order][0] > 0.95 and by_noise[order][-1] < by_noise[order][0] - 0.05
    # Order 2 has more gates to err and keeps fewer shots, so it is the one that needs more.
    assert by_noise[2][-1] < by_noise[1][-1]
    assert by_shots[2][-1] > by_shots[2][0] + 0.05
    assert (tmp_path / "noise_and_shots.png").stat().st_size > 10_000
