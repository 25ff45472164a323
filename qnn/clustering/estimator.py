"""Clustering by QAOA, as a scikit-learn estimator."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import networkx as nx
import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from qnn import _checks
from qnn._training import Callback, Step, progress_bar
from qnn.clustering import inputs, kernels
from qnn.clustering.criteria import Criterion, Graph, Points
from qnn.clustering.rounds import Rounds
from qnn.qaoa.estimator import QAOAEstimator
from qnn.qaoa.problem import adjacency
from qnn.qaoa.sampler import Budget

BUDGET = Budget(qubits=24, depth=6, shots=32)
# Bounds the memory of `predict`, to 32 MiB an array.
DISTANCES_AT_ONCE = 2**22


class QAOAClustering(ClusterMixin, QAOAEstimator):
    """Cluster points, a distance matrix or a graph by QAOA under XY mixers.

    The cost is one of, over clusters c,

        "sum"         Σ_c Σ_{i<j in c} d_ij, which is Max-k-Cut and favours equal sizes
        "variance"    Σ_c Σ_{i<j in c} d_ij² / |c|, which for Euclidean points is k-means' cost
        "modularity"  −Σ_c Σ_{i,j in c} (A_ij − k_i·k_j/2m) / 2m, minus Newman's modularity

    A quadratic cost with n·n_clusters ≤ `max_qubits` is one QAOA run. Anything else is a series
    of sub-problems, each of which re-splits two clusters. Points change clusters only as a shot
    says, or when two clusters merge. The mixers are those of Wang et al., arXiv 1904.09314.

    Args:
        n_clusters: The number of clusters. Under modularity, or with negative edges, the most.
        objective: "auto" is "variance" for Euclidean points, "modularity" for similarities, and
            otherwise "sum".
        metric: Any metric of `sklearn.metrics.pairwise_distances`, or "precomputed" for a
            symmetric matrix. A sparse one is a graph, where a missing edge costs nothing.
        device: None for the built-in simulator, a PennyLane device or its name, a Qiskit backend,
            or "ibm:NAME".
        random_state: Seeds the shots and the choice of groups.
        edges: Whether a graph or matrix holds a "distance" or a "similarity" for each pair. None
            is "similarity" under `objective="modularity"`, and otherwise "distance".
        weight: The edge attribute to read from a networkx graph. With None, edges weigh 1.
        metric_params: Keyword arguments for the metric.
        max_qubits, depth, shots: The size of one circuit. None is 24, 6 and 32 on the built-in
            simulator, and suits any other device.
        mixer: "complete" or "ring". They differ only in a single run with four clusters or more.
        n_init: Independent tries in each round. The best is kept.
        patience: Stop after this many rounds in a row that gain less than 0.05%.
        max_iter: The most rounds.
        n_jobs: Run each round's tries through joblib. The result does not depend on it.
        callback: Called after each round with a `qnn.Step` of the cost and the labels.
        progress: Show a progress bar.

    Attributes:
        labels_: Each row's or node's cluster, of shape (n,), numbered by first appearance.
        cost_, cluster_costs_: The cost, and each cluster's share of it.
        cluster_centers_: The means, of shape (k, n_features). None for a matrix or a graph.
        objective_: The objective that applied.
        history_, n_iter_: The cost after each round, and the number of rounds.
        X_fit_, metric_params_, cluster_degrees_: What `predict` needs besides, if anything.
        n_qubits_, n_circuits_, n_shots_: The widest circuit, and the circuits and shots in all.

    Example:
        >>> X = [[0.0, 0.0], [0.2, 0.1], [3.0, 3.0], [3.1, 2.8]]
        >>> qnn.QAOAClustering(2, random_state=0).fit_predict(X)
        array([0, 0, 1, 1])
    """

    def __init__(
        self,
        n_clusters: int = 2,
        objective: str = "auto",
        metric: str | Callable[..., float] = "euclidean",
        device: Any = None,
        random_state: _checks.Seed = None,
        *,
        edges: str | None = None,
        weight: str | None = "weight",
        metric_params: dict[str, Any] | None = None,
        max_qubits: int | None = None,
        depth: int | None = None,
        shots: int | None = None,
        mixer: str = "complete",
        n_init: int = 4,
        patience: int = 3,
        max_iter: int = 50,
        n_jobs: int | None = None,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.objective = objective
        self.metric = metric
        self.device = device
        self.random_state = random_state
        self.edges = edges
        self.weight = weight
        self.metric_params = metric_params
        self.max_qubits = max_qubits
        self.depth = depth
        self.shots = shots
        self.mixer = mixer
        self.n_init = n_init
        self.patience = patience
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.callback = callback
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X, or the nodes of a networkx graph. `y` is ignored."""
        n_clusters = _checks.integer("n_clusters", self.n_clusters)
        n_init = _checks.integer("n_init", self.n_init)
        patience = _checks.integer("patience", self.patience, 0)
        max_iter = _checks.integer("max_iter", self.max_iter)
        pairwise = isinstance(X, nx.Graph) or self.metric == "precomputed"
        name = inputs.resolve(self.objective, self.metric, self.edges, pairwise)
        if isinstance(X, nx.Graph):
            X = adjacency(X, self.weight)
        X = self._validate(X, pairwise, reset=True)
        if X.shape[0] < n_clusters:
            raise ValueError(
                f"There are more clusters than points: n_clusters={n_clusters} and "
                f"n_samples={X.shape[0]}. Ask for fewer clusters."
            )
        sampler = self._sampler(BUDGET)
        _checks.integer("max_qubits", sampler.max_qubits, 2)
        if pairwise:
            parameters = {}
            criterion, unit = inputs.from_matrix(X, name)
        else:
            parameters = inputs.metric_parameters(X, self.metric, self.metric_params)
            criterion, unit = inputs.from_points(X, name, self.metric, parameters)
        rounds = Rounds(criterion, n_clusters, sampler, n_init, patience, max_iter, self.n_jobs)
        if rounds.one_run and self.shots is None and sampler.shots == BUDGET.shots:
            # A single circuit has no later round to make up for a miss.
            sampler.shots = max(128, 2 * math.isqrt(n_clusters ** len(criterion)))
        history: list[float] = []
        with progress_bar(self.progress, "Clustering", unit="round") as bar:
            # Each round leaves a whole model, in case a later one is interrupted.
            for labels in map(_by_first_appearance, rounds):
                if not history or not np.array_equal(labels, self.labels_):
                    self.objective_, self.metric_params_ = name, parameters
                    self._keep(labels, criterion, unit, None if pairwise else X)
                history.append(self.cost_)
                self.history_, self.n_iter_ = np.array(history), len(history)
                self._report(sampler)
                bar.set_postfix(cost=self.cost_, circuits=self.n_circuits_, refresh=False)
                bar.update()
                step = Step(self.n_iter_, self.cost_, labels.copy(), self)
                if self.callback is not None and self.callback(step):
                    break
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The cluster that suits each new row best. No circuit is run.

        That is the nearest centre for "variance", the least total distance for "sum", and the
        largest gain for "modularity". After fitting a matrix or a graph, X holds the distances
        or similarities to the fitted nodes, in shape (n_new, n_fitted).
        """
        return np.concatenate([costs.argmin(axis=1) for costs in self._costs_of_joining(X)])

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the cost of the rows of X, each in its predicted cluster. Higher is better."""
        return -float(sum(costs.min(axis=1).sum() for costs in self._costs_of_joining(X)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        takes.pairwise = takes.sparse = takes.positive_only = self.metric == "precomputed"
        takes.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _validate(self, X: Any, pairwise: bool, reset: bool) -> Any:
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr" if pairwise else False,
            dtype=np.float64,
            order="C",
            ensure_all_finite="allow-nan" if self.metric == "nan_euclidean" else True,
        )

    def _keep(
        self, labels: np.ndarray, criterion: Criterion, unit: float, X: np.ndarray | None
    ) -> None:
        self.labels_ = labels
        self.cluster_costs_ = criterion.costs(labels) * unit
        self.cost_ = float(self.cluster_costs_.sum())
        self.cluster_centers_ = self.X_fit_ = self.cluster_degrees_ = None
        if isinstance(criterion, Graph) and self.objective_ == "modularity":
            self.cluster_degrees_ = np.bincount(labels, criterion.degrees) * criterion.volume
        if X is not None:
            self.cluster_centers_ = _means(X, labels)
            if not isinstance(criterion, Points):
                self.X_fit_ = X.copy()

    def _costs_of_joining(self, X: Any) -> Iterator[np.ndarray]:
        """Each row's cost in each cluster, for a few rows at a time."""
        check_is_fitted(self, "labels_")
        if isinstance(X, nx.Graph):
            raise ValueError(
                "A graph's clusters are in labels_. For new nodes, pass their edge weights to "
                f"the fitted nodes, of shape (n_new, {len(self.labels_)})."
            )
        pairwise = self.cluster_centers_ is None
        X = self._validate(X, pairwise, reset=False)
        centred = not pairwise and self.X_fit_ is None
        sizes = np.bincount(self.labels_)
        members = None if centred else sparse.eye_array(len(sizes), format="csr")[self.labels_]
        width = len(sizes) if centred else len(self.labels_)
        for batch in gen_batches(X.shape[0], 1 + DISTANCES_AT_ONCE // width):
            rows = X[batch]
            if not pairwise:
                others = self.cluster_centers_ if centred else self.X_fit_
                rows = inputs.distances(rows, others, self.metric, self.metric_params_)
            if centred:
                yield rows**2
                continue
            rows = rows.toarray() if sparse.issparse(rows) else rows
            if self.objective_ == "variance":
                yield (rows**2 @ members - self.cluster_costs_) / sizes
            elif self.cluster_degrees_ is None:
                yield rows @ members / 2
            else:
                volume = self.cluster_degrees_.sum()
                expected = np.outer(rows.sum(axis=1), self.cluster_degrees_ / volume)
                yield (expected - rows @ members) / volume


def _means(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    means = kernels.means(X, labels, np.ones(len(X)))
    # Under "nan_euclidean", a centre is the mean of the cells that are there.
    for cluster in np.flatnonzero(np.isnan(means).any(axis=1)):
        means[cluster] = np.ma.masked_invalid(X[labels == cluster]).mean(axis=0).filled(np.nan)
    return means


def _by_first_appearance(labels: np.ndarray) -> np.ndarray:
    firsts = np.full(labels.max() + 1, len(labels))
    np.minimum.at(firsts, labels, np.arange(len(labels)))
    return np.argsort(np.argsort(firsts))[labels]
