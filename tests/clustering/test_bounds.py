"""Clusters of bounded sizes: against brute force and known costs, and by construction."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn import datasets

from benchmarks.ablation import uniform
from benchmarks.cluster_cases import bounded_blobs, brute_force, random_points, unequal_blobs
from qnn import QAOAClustering
from qnn.clustering.bounded_splits import BoundedSplit
from qnn.clustering.bounds import Bounds, EqualCells
from qnn.clustering.criteria import Points
from qnn.clustering.splits import Settings
from qnn.qaoa.sampler import Sampler

IRIS = datasets.load_iris().data


def fit(X, k, least, most, kind=QAOAClustering, seed=0, weights=None, **options):
    """A fitted model, every round of which kept the bounds."""

    def check(step):
        sizes = np.bincount(step.params, minlength=k)
        assert len(sizes) == k
        assert (least or 0) <= sizes.min() <= sizes.max() <= (most or np.inf)

    model = kind(k, size_min=least, size_max=most, random_state=seed, callback=check, **options)
    return model.fit(X, sample_weight=weights)


@pytest.mark.parametrize("objective", ["sum", "variance"])
@pytest.mark.parametrize(("k", "least", "most"), [(2, 6, 6), (3, 4, 4), (3, 3, 5), (3, 1, 5)])
def test_twelve_points_reach_the_brute_force_optimum(k, least, most, objective):
    for seed in range(2):
        X = random_points(12, seed)
        best = brute_force(cdist(X, X), k, objective, range(least, most + 1))
        assert fit(X, k, least, most, seed=seed, objective=objective).cost_ == pytest.approx(best)


@pytest.mark.parametrize(("least", "most"), [(4, 4), (3, 6), (None, 5)])
def test_modularity_reaches_the_brute_force_optimum(least, most):
    graph = nx.gnm_random_graph(12, 24, seed=0)
    excess = -nx.modularity_matrix(graph) / graph.size()
    best = brute_force(np.asarray(excess), 3, "sum", range(least or 0, most + 1))
    assert fit(graph, 3, least, most, objective="modularity").cost_ == pytest.approx(best)


def test_iris_in_three_clusters_of_fifty():
    assert fit(IRIS, 3, 50, 50).cost_ == pytest.approx(81.2778)
    matrix = fit(cdist(IRIS, IRIS), 3, None, 50, objective="variance", metric="precomputed")
    assert matrix.cost_ == pytest.approx(81.2778)


def test_no_other_balanced_assignment_to_the_centres_is_much_better():
    # Swaps between two clusters cannot reach this: points have to pass round cycles.
    X = np.random.default_rng(0).random((480, 2))
    model = fit(X, 12, 40, 40, n_init=1, max_iter=1)
    squares = cdist(X, model.cluster_centers_, "sqeuclidean").repeat(40, axis=1)
    assert model.cost_ <= 1.002 * squares[linear_sum_assignment(squares)].sum()


def test_a_cluster_moves_from_one_blob_to_another():
    # The cost is that of k-means-constrained. With four clusters in the largest blob it is 1018.
    assert fit(*bounded_blobs(3)).cost_ < 1.005 * 955.48


def test_a_split_can_be_drawn_to_need_fewer_clusters():
    bounds = Bounds(1, 80, 4)
    allowed = bounds.first_sides(np.array([190]), 0)
    runs = [bounds.sides_like(first, allowed) for first in (10, 50, 100)]
    assert runs == [range(1, 30), range(30, 81), range(81, 110)]


def test_a_small_side_leaves_far_more_states_than_shots():
    part = Points(random_points(200, 0), np.ones(200)).part(np.arange(200))
    split = BoundedSplit(part, np.repeat([1.0, -1.0], [12, 188]), Settings(24), range(12, 13))
    for procedure in split.draw(np.arange(200)), split.improve(), split.transfer(4):
        ((problem, _),) = next(procedure)
        assert problem.n_states >= 495


def test_loose_bounds_leave_the_free_answer():
    X = unequal_blobs(0)[0]
    assert sorted(np.bincount(fit(X, 3, 5, 210).labels_)) == [10, 30, 200]
    karate = fit(nx.karate_club_graph(), 8, None, 15, edges="similarity", weight=None)
    assert (karate.labels_.max(), -karate.cost_) == (3, pytest.approx(0.4198, abs=1e-4))


def test_a_graph_is_cut_in_equal_parts():
    graph = nx.planted_partition_graph(4, 40, 0.3, 0.02, seed=0)
    assert fit(graph, 4, 40, 40, edges="similarity").labels_.tolist() == sorted([0, 1, 2, 3] * 40)
    assert fit(nx.grid_2d_graph(8, 8), 2, 32, 32).cost_ == 0


def test_many_rows_that_cells_do_not_divide():
    X, y = datasets.make_blobs([1201, 1201, 1202], 3, cluster_std=0.3, random_state=1)
    assert len(set(zip(fit(X, 3, 1201, 1202).labels_, y, strict=True))) == 3


@pytest.mark.parametrize("seed", range(25))
def test_the_bounds_hold_whatever_the_shots(seed):
    rng = np.random.default_rng(seed)
    k = rng.integers(2, 7)
    n = rng.integers(k, 80)
    least, most = rng.integers(1, n // k + 1), rng.integers(-(-n // k), 2 * n // k + 1)
    X, weights = rng.integers(4, size=(n, 2)), np.append(rng.integers(3, size=n - 1), 1)
    options = {"max_qubits": rng.choice([2, 5, 24]), "shots": 2, "n_init": 1, "max_iter": 3}
    objective = rng.choice(["sum", "variance"]).item()
    fit(X, k, least, most, uniform(QAOAClustering), seed, weights, objective=objective, **options)


@pytest.mark.parametrize(("least", "most"), [(1, 400), (333, 334), (95, 707), (329, 1000)])
def test_every_allowed_labelling_of_cells_leaves_room_for_the_spare_rows(least, most):
    cells = EqualCells(np.arange(1000), 30, Bounds(least, most, 3), np.random.default_rng(0))
    count = len(cells.criterion(Points(np.zeros((1000, 1)), np.ones(1000))))
    allowed = range(cells.bounds.least, cells.bounds.most + 1)
    choices = [sizes for sizes in itertools.product(allowed, repeat=3) if sum(sizes) == count]
    assert choices
    for sizes in choices:
        rows = np.bincount(cells.to_rows(np.arange(3).repeat(sizes)))
        assert least <= rows.min() <= rows.max() <= most


@pytest.mark.parametrize("allowed", [range(20, 21), range(16, 25), range(20, 27)])
def test_every_state_of_a_circuit_keeps_the_bounds_and_has_the_right_sign(allowed):
    part = Points(random_points(40, 0), np.ones(40)).part(np.arange(40))
    split = BoundedSplit(part, np.tile([1.0, -1.0], 20), Settings(24), allowed)
    window = split._border(split.flip_gains(), 40)
    procedure = split._sample(window)
    ((problem, _),) = next(procedure)
    states = problem.encoding.unravel(np.arange(problem.n_states))
    with pytest.raises(StopIteration) as finished:
        procedure.send([states])
    flips, costs = finished.value.value
    sizes = 20 - flips[:, window.groups] @ split.signs[window.rows]
    assert set(sizes) <= set(allowed)
    assert (len(set(sizes)) > 1) == (len(allowed) > 1)
    quadratic = problem.costs(states) - problem.costs(window.sides[None])
    np.testing.assert_allclose(
        quadratic, sizes * (40 - sizes) / 40 * (costs - split.cost), atol=1e-9
    )


def test_qaoa_beats_uniform_draws():
    X = np.random.default_rng(0).random((240, 2))
    ours, theirs = (
        np.mean([fit(X, 6, 40, 40, kind, seed, n_init=1, max_iter=1).cost_ for seed in range(4)])
        for kind in (QAOAClustering, uniform(QAOAClustering))
    )
    assert ours < 0.98 * theirs


def test_on_a_pennylane_device():
    X = random_points(8, 0)
    model = fit(X, 2, 4, 4, device="lightning.qubit", depth=2, n_init=2, patience=1)
    assert model.cost_ == pytest.approx(brute_force(cdist(X, X), 2, "variance", range(4, 5)))
    assert model.valid_share_ == 1


def test_the_bounds_hold_when_noise_leaves_a_circuit_no_shot(monkeypatch):
    draw = Sampler.sample

    def lossy(self, problems, angles, shots=None):
        return [each[: self.rng.choice([0, 8])] for each in draw(self, problems, angles, shots)]

    monkeypatch.setattr(Sampler, "sample", lossy)
    assert fit(IRIS, 5, 30, 30).n_iter_ > 1
