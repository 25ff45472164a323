"""The sub-problems are right, the answer comes from their shots, and any device runs them."""

import itertools

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from benchmarks.ablation import uniform
from benchmarks.cluster_cases import brute_force, random_points, seven_blobs
from qnn import NoSurvivorsError, QAOAClustering
from qnn.clustering import inputs
from qnn.clustering.batching import together
from qnn.clustering.splits import Settings, Split, Window
from qnn.devices.executor import DeviceExecutor
from qnn.qaoa.inputs import adjacency
from qnn.qaoa.sampler import Sampler

IRIS = load_iris().data
FOUR = np.array([[0, 0], [3, 3], [0.2, 0.1], [3.1, 2.8]])
POINTS = random_points(30, 0)
EDGES = adjacency(nx.gnm_random_graph(30, 90, seed=0), None)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 3, 30)
CELLS = np.arange(30) % 18


@pytest.fixture(
    params=[
        inputs.from_points(POINTS, WEIGHTS, "variance", "euclidean", {}),
        inputs.from_points(POINTS, WEIGHTS, "variance", "manhattan", {}),
        inputs.from_points(POINTS, WEIGHTS, "sum", "euclidean", {}),
        inputs.from_matrix(EDGES, WEIGHTS, "sum"),
        inputs.from_matrix(EDGES, WEIGHTS, "modularity"),
    ],
    ids=["points", "variance matrix", "sum matrix", "cut", "modularity"],
)
def objective(request):
    """Each kind of objective, on nodes of unequal weights."""
    return request.param[0].merged(CELLS)


def total(objective, labels):
    return objective.costs(np.asarray(labels, dtype=np.int64)).sum()


def test_gains_of_moves_and_losses_of_merges_are_differences_of_costs(objective):
    labels = np.arange(18) % 3
    now, (targets, gains) = total(objective, labels), objective.moves(labels)
    for node in range(18):
        others = {0, 1, 2} - {labels[node]}
        after = {c: total(objective, np.where(np.arange(18) == node, c, labels)) for c in others}
        assert now - gains[node] == pytest.approx(min(after.values()))
        assert now - gains[node] == pytest.approx(after[targets[node]])
    merged = total(objective, np.minimum(labels, 1))
    assert objective.merge_losses(labels)[1, 2] == pytest.approx(merged - now)


def test_the_table_of_gains_is_exact_or_with_centres_held_still(objective):
    labels = np.arange(18) % 3
    table, (targets, gains) = objective.gains(labels), objective.moves(labels)
    if not objective.ratio:
        np.testing.assert_allclose(table.max(axis=1), gains)
        np.testing.assert_array_equal(table.argmax(axis=1), targets)
        return
    matrix = objective.blocks(np.arange(18))
    for node, target in enumerate(targets):
        shares = objective.weights * (labels == [[labels[node]], [target]])
        offsets = np.eye(18)[node] - shares / shares.sum(axis=1, keepdims=True)
        offsets /= objective.weights
        squares = -np.vecdot(offsets @ matrix, offsets) * objective.weights[node]
        assert table[node, target] == pytest.approx(squares[0] - squares[1])


@pytest.mark.parametrize("one_hot", [True, False])
def test_a_sub_problem_orders_flips_as_the_true_cost_does(objective, one_hot):
    part, signs = objective.part(np.arange(18)), np.where(np.arange(18) % 3, 1.0, -1.0)
    rows, groups = np.arange(9), np.arange(9) % 5
    flips = np.array(list(itertools.product((0, 1), repeat=5)))
    task = Split(part, signs, Settings(10, one_hot))._sample(Window(rows, groups))
    ((problem, _),) = next(task)
    with pytest.raises(StopIteration) as finished:
        task.send([flips])
    sides = np.tile(signs < 0, (32, 1))
    sides[:, rows] ^= flips[:, groups] == 1
    true = np.array([total(objective, side) - total(objective, [0] * 18) for side in sides])
    np.testing.assert_allclose(finished.value.value[1], true, atol=1e-10)
    quadratic = problem.costs(flips) - problem.costs(flips)[0]
    # Dinkelbach's quadratic is the change of the ratio, times a positive factor.
    imbalances = (1 - 2 * sides) @ part.weights
    weight = part.weights.sum()
    factor = (weight**2 - imbalances**2) / weight / 4 if part.ratio else 1 / 2
    np.testing.assert_allclose(quadratic, factor * (true - true[0]), atol=1e-10)


def test_tasks_of_unequal_length_share_their_batches():
    def task(name, steps):
        answers = []
        for step in range(steps):
            answers += yield [f"{name}{step}"]
        return answers

    joint = together([task("a", 2), task("b", 0), task("c", 1)])
    assert next(joint) == ["a0", "c0"]
    assert joint.send(["A0", "C0"]) == ["a1"]
    with pytest.raises(StopIteration) as finished:
        joint.send(["A1"])
    assert finished.value.value == [["A0", "A1"], [], ["C0"]]


def with_draw(draw):
    sampler = type("Rigged", (Sampler,), {"_draw": draw})
    return type("Rigged", (QAOAClustering,), {"_sampler_type": sampler})


def test_nothing_moves_unless_a_shot_says_so():
    def never_flip(self, problems, angles, shots):
        return [np.zeros((shots, problem.n_variables), dtype=np.int64) for problem in problems]

    with pytest.raises(NoSurvivorsError, match="No shot held a split"):
        with_draw(never_flip)(3).fit(IRIS)


def test_one_run_returns_its_shot_however_poor():
    def alternate(self, problems, angles, shots):
        return [np.tile([0, 0, 1, 1], (shots, 1))]

    assert with_draw(alternate)(2, "sum").fit(FOUR).labels_.tolist() == [0, 0, 1, 1]


def test_qaoa_beats_uniform_draws():
    X = seven_blobs()[0]
    ours, theirs = (
        kind(7, random_state=0).fit(X) for kind in (QAOAClustering, uniform(QAOAClustering))
    )
    assert ours.history_[0] < 0.95 * theirs.history_[0]
    assert ours.n_circuits_ < theirs.n_circuits_ / 2


def test_a_quadratic_problem_within_the_budget_is_one_circuit():
    X = random_points(8, 0)
    model = QAOAClustering(3, "sum", random_state=0).fit(X)
    assert (model.n_circuits_, model.n_qubits_) == (1, 24)
    assert model.n_shots_ < 3**8 / 20
    assert model.set_params(shots=50).fit(X).n_shots_ == 50
    assert model.set_params(max_qubits=23).fit(X).n_circuits_ > 1


@pytest.mark.parametrize("max_qubits", [2, 7, 24])
def test_the_budget_holds_and_use_is_reported(max_qubits):
    seen = []

    def record(self, problems, angles, shots):
        seen.extend(problems)
        return Sampler._draw(self, problems, angles, shots)

    model = with_draw(record)(3, max_qubits=max_qubits, random_state=0).fit(IRIS)
    assert model.cost_ == pytest.approx(78.851441)
    assert model.n_qubits_ == max(problem.n_qubits for problem in seen) == max_qubits // 2 * 2
    assert (model.n_circuits_, model.n_shots_) == (len(seen), 32 * len(seen))
    assert all(len(problem.encoding.groups) == problem.n_variables for problem in seen)


@pytest.fixture
def batches(monkeypatch):
    sizes, run = [], DeviceExecutor.run

    def counted(self, tapes, **options):
        sizes.append(len(tapes))
        return run(self, tapes, **options)

    monkeypatch.setattr(DeviceExecutor, "run", counted)
    return sizes


def test_a_pennylane_device_gets_independent_sub_problems_together(batches):
    X, device = IRIS[::20], qml.device("default.qubit", wires=list("abcdef"), seed=0)
    model = QAOAClustering(3, device=device, depth=2, patience=1, random_state=0).fit(X)
    assert model.cost_ == pytest.approx(brute_force(cdist(X, X), 3, "variance"))
    assert model.n_qubits_ == 6
    assert sum(batches) == model.n_circuits_ > 3 * len(batches)


@pytest.mark.parametrize(("objective", "most_jobs"), [("variance", 3), ("sum", 1)])
def test_four_points_on_a_noisy_device(objective, most_jobs, batches):
    model = QAOAClustering(2, objective, device="ibm:fake_fez", random_state=0).fit(FOUR)
    assert model.labels_.tolist() == [0, 1, 0, 1]
    assert 1 <= len(batches) <= most_jobs
    # A two-level variable is one qubit there, so no shot is lost.
    assert model.valid_share_ == 1


def test_iris_on_a_noisy_device_takes_few_jobs_and_few_shots(batches):
    model = QAOAClustering(3, device="ibm:fake_fez", random_state=0).fit(IRIS)
    assert model.cost_ <= 1.01 * 78.851441
    assert len(batches) <= 26
    assert model.shots_ <= 2**model.n_qubits_ / 16


def test_qaoa_beats_uniform_draws_under_noise():
    X = seven_blobs()[0]
    ours, theirs = (
        kind(7, device="ibm:fake_fez", random_state=0).fit(X).cost_
        for kind in (QAOAClustering, uniform(QAOAClustering))
    )
    assert ours == pytest.approx(QAOAClustering(7, random_state=0).fit(X).cost_, rel=0.01)
    assert ours < 0.98 * theirs
