"""Clustering by QAOA, as a scikit-learn estimator."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import networkx as nx
import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from qnn import _checks
from qnn._training import Callback, Step, progress_bar
from qnn.clustering import inputs, kernels
from qnn.clustering.bounds import Bounds, checked_bounds
from qnn.clustering.criteria import Criterion, Graph, Points
from qnn.clustering.rounds import Rounds
from qnn.qaoa.estimator import QAOAEstimator
from qnn.qaoa.inputs import adjacency
from qnn.qaoa.sampler import NOISY_BUDGET, Budget

BUDGET = Budget(qubits=24, depth=6, shots=32)
MAX_ROUNDS = 50
# Bounds the memory of `predict`, to 32 MiB an array.
DISTANCES_AT_ONCE = 2**22


class QAOAClustering(ClusterMixin, TransformerMixin, QAOAEstimator):
    """Cluster points, a distance matrix or a graph by QAOA under XY mixers.

    The cost is one of, over clusters c,

        "sum"         Σ_c Σ_{i<j in c} d_ij, which is Max-k-Cut and favours equal sizes
        "variance"    Σ_c Σ_{i<j in c} d_ij² / |c|, which for Euclidean points is k-means' cost
        "modularity"  −Σ_c Σ_{i,j in c} (A_ij − k_i·k_j/2m) / 2m, minus Newman's modularity

    A quadratic cost with n·n_clusters ≤ `max_qubits` is one QAOA run. Anything else is a series
    of sub-problems, each of which re-splits two clusters. Points change clusters only as a shot
    says, or when two clusters merge. The mixers are those of Wang et al., arXiv 1904.09314.
    Bounds on the sizes hold by construction: the mixer conserves the size of each side.

    Args:
        n_clusters: The number of clusters. Under modularity, or with negative edges, the most.
        objective: "auto" is "variance" for Euclidean points, "modularity" for similarities, and
            otherwise "sum".
        metric: Any metric of `sklearn.metrics.pairwise_distances`, or "precomputed" for a
            symmetric matrix. A sparse one is a graph, where a missing edge costs nothing.
        device: None for the built-in simulator, a PennyLane device or its name, a Qiskit backend,
            or "ibm:NAME".
        random_state: Seeds the shots and the choice of groups.
        size_min: The fewest rows that a cluster may have. Equal bounds give the balanced
            clustering of Arthur and Date, arXiv 2008.04419.
        size_max: The most rows. Both bounds count rows, whatever their weights.
        edges: Whether a graph or matrix holds a "distance" or a "similarity" for each pair. None
            is "similarity" under `objective="modularity"`, and otherwise "distance".
        weight: The edge attribute to read from a networkx graph. With None, edges weigh 1.
        metric_params: Keyword arguments for the metric.
        max_qubits: The widest circuit. None is 24 on the built-in simulator, and suits any other
            device, as it does for the next two.
        depth: The QAOA layers of a circuit. None is 6.
        shots: The shots of a circuit. None is 32.
        mixer: "complete" or "ring". They differ under bounds on the sizes, and in a single run
            with four clusters or more.
        n_init: Independent tries in each round. The best is kept.
        patience: Stop after this many rounds in a row that gain less than 0.05%.
        max_iter: The most rounds. None is 50, or on a noisy device 1.
        n_jobs: Run each round's tries through joblib. The result does not depend on it.
        callback: Called after each round with a `qnn.Step` of the cost and the labels.
        progress: Show a progress bar.

    Attributes:
        labels_: Each row's or node's cluster, of shape (n,). Clusters of points are numbered in
            the order of their centres, and those of a matrix or a graph by first appearance.
        cost_, cluster_costs_: The cost, and each cluster's share of it.
        cluster_centers_: The means, of shape (k, n_features). None for a matrix or a graph.
        objective_: The objective that applied.
        history_, n_iter_: The cost after each round, and the number of rounds.
        X_fit_, sample_weight_, metric_params_, cluster_degrees_: What `predict` needs besides.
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
        size_min: int | None = None,
        size_max: int | None = None,
        edges: str | None = None,
        weight: str | None = "weight",
        metric_params: dict[str, Any] | None = None,
        max_qubits: int | None = None,
        depth: int | None = None,
        shots: int | None = None,
        mixer: str = "complete",
        n_init: int = 4,
        patience: int = 3,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.objective = objective
        self.metric = metric
        self.device = device
        self.random_state = random_state
        self.size_min = size_min
        self.size_max = size_max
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, or the nodes of a networkx graph. `y` is ignored.

        A row of weight w costs as much as w copies of it that stay together.
        """
        n_clusters = _checks.integer("n_clusters", self.n_clusters)
        pairwise = isinstance(X, nx.Graph) or self.metric == "precomputed"
        name = inputs.resolve(self.objective, self.metric, self.edges, pairwise)
        X = self._validate(self._as_matrix(X), pairwise, reset=True)
        bounded = self.size_min is not None or self.size_max is not None
        weights = _checks.sample_weights(sample_weight, X.shape[0])
        weights = inputs.searched_weights(weights, bounded)
        if (n_rows := int(np.count_nonzero(weights))) < n_clusters:
            raise ValueError(
                f"There are more clusters than points: n_clusters={n_clusters} and "
                f"n_samples={n_rows}{'' if weights.all() else ' with a weight above 0'}. Ask for "
                "fewer clusters."
            )
        may_merge = name == "modularity" or (sparse.issparse(X) and X.min() < 0)
        bounds = checked_bounds(self.size_min, self.size_max, n_clusters, n_rows, may_merge)
        if pairwise:
            parameters = {}
            criterion, unit = inputs.from_matrix(X, weights, name)
        else:
            parameters = inputs.metric_parameters(X, self.metric, self.metric_params)
            criterion, unit = inputs.from_points(X, weights, name, self.metric, parameters)
        rounds = self._rounds(criterion, n_clusters, bounds)
        history: list[float] = []
        kept: np.ndarray | None = None
        with progress_bar(self.progress, "Clustering", unit="round") as bar:
            # Each round leaves a whole model, in case a later one is interrupted.
            for labels in map(_by_first_appearance, rounds):
                if kept is None or not np.array_equal(labels, kept):
                    kept = labels
                    self.objective_, self.metric_params_ = name, parameters
                    self._keep(labels, criterion, unit, X, weights, pairwise)
                history.append(self.cost_)
                self.history_, self.n_iter_ = np.array(history), len(history)
                self._report(rounds.sampler)
                bar.set_postfix(cost=self.cost_, circuits=self.n_circuits_, refresh=False)
                bar.update()
                step = Step(self.n_iter_, self.cost_, self.labels_.copy(), self)
                if self.callback is not None and self.callback(step):
                    break
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The cluster that suits each new row best, whatever its size. No circuit is run.

        That is the nearest centre for "variance", the least total distance for "sum", and the
        largest gain for "modularity". After fitting a matrix or a graph, X holds the distances
        or similarities to the fitted nodes, in shape (n_new, n_fitted).
        """
        return self._cheapest(self._new_rows(X))

    def transform(self, X: Any) -> np.ndarray:
        """How far each row is from each cluster, of shape (n, k). `predict` picks the least.

        For "variance" that is the distance to the centre, as in `KMeans`. For the other objectives
        it is the cost that the row would have there. X is as for `predict`.
        """
        costs = np.concatenate(list(self._costs_of_joining(self._new_rows(X))))
        if self.objective_ == "variance":
            # Under a metric that is not Euclidean, a squared distance to a centre can be negative.
            return np.sign(costs) * np.sqrt(np.abs(costs))
        return costs

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """`fit`, and then `transform` of the same rows or nodes."""
        return self.fit(X, sample_weight=sample_weight).transform(self._as_matrix(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the cost of the rows of X, each in its predicted cluster. Higher is better."""
        batches = self._costs_of_joining(self._new_rows(X))
        least = np.concatenate([costs.min(axis=1) for costs in batches])
        return -float(_checks.sample_weights(sample_weight, len(least)) @ least)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`: "qaoaclustering0" and so on."""
        # For its check that the model is fitted, and that `input_features` are the fitted ones.
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{c}" for c in range(len(self.cluster_costs_))], dtype=object)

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

    def _as_matrix(self, X: Any) -> Any:
        return adjacency(X, self.weight) if isinstance(X, nx.Graph) else X

    def _rounds(self, criterion: Criterion, n_clusters: int, bounds: Bounds | None) -> Rounds:
        n_init = _checks.integer("n_init", self.n_init)
        patience = _checks.integer("patience", self.patience, 0)
        sampler = self._sampler(BUDGET)
        _checks.integer("max_qubits", sampler.max_qubits, 2)
        default = 1 if sampler.noisy else MAX_ROUNDS
        max_iter = _checks.integer("max_iter", default if self.max_iter is None else self.max_iter)
        rounds = Rounds(
            criterion, n_clusters, bounds, sampler, n_init, patience, max_iter, self.n_jobs
        )
        default_shots = BUDGET.shots, NOISY_BUDGET.shots
        if rounds.one_run and self.shots is None and sampler.shots in default_shots:
            # A single circuit has no later round to make up for a miss.
            sampler.shots = max(128, 2 * math.isqrt(n_clusters ** len(criterion)))
        return rounds

    def _keep(
        self,
        labels: np.ndarray,
        criterion: Criterion,
        unit: float,
        X: Any,
        weights: np.ndarray,
        pairwise: bool,
    ) -> None:
        """Become the model with these labels for the rows that have a weight."""
        weighed = weights > 0
        self.labels_ = np.zeros(len(weights), dtype=np.int64)
        self.labels_[weighed] = labels
        self.cluster_centers_ = self.X_fit_ = self.sample_weight_ = self.cluster_degrees_ = None
        if not pairwise:
            # Numbers that follow the centres do not depend on the order of the rows.
            centres = _means(X, self.labels_, weights)
            order = np.lexsort(centres.T[::-1])
            self.cluster_centers_, self.labels_ = centres[order], np.argsort(order)[self.labels_]
            labels = self.labels_[weighed]
        self.cluster_costs_ = criterion.costs(labels) * unit
        self.cost_ = float(self.cluster_costs_.sum())
        if isinstance(criterion, Graph) and self.objective_ == "modularity":
            self.cluster_degrees_ = np.bincount(labels, criterion.degrees) * criterion.volume
        if not isinstance(criterion, Points):
            self.X_fit_, self.sample_weight_ = None if pairwise else X.copy(), weights
        if not weighed.all():
            self.labels_[~weighed] = self._cheapest(X[~weighed])

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self, "labels_")
        if isinstance(X, nx.Graph):
            raise ValueError(
                "A graph's clusters are in labels_. For new nodes, pass their edge weights to "
                f"the fitted nodes, of shape (n_new, {len(self.labels_)})."
            )
        return self._validate(X, self.cluster_centers_ is None, reset=False)

    def _cheapest(self, X: Any) -> np.ndarray:
        return np.concatenate([costs.argmin(axis=1) for costs in self._costs_of_joining(X)])

    def _costs_of_joining(self, X: Any) -> Iterator[np.ndarray]:
        """Each row's cost in each cluster, for a few rows at a time."""
        pairwise, centred = self.cluster_centers_ is None, self.sample_weight_ is None
        sizes = np.bincount(self.labels_, self.sample_weight_)
        if not centred:
            places = np.arange(len(self.labels_)), self.labels_
            members = sparse.csr_array((self.sample_weight_, places))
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
                expected = np.outer(rows @ self.sample_weight_, self.cluster_degrees_ / volume)
                yield (expected - rows @ members) / volume


def _means(X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    means = kernels.means(X, labels, weights)
    # Under "nan_euclidean", a centre is the mean of the cells that are there.
    for cluster in np.flatnonzero(np.isnan(means).any(axis=1)):
        cells = np.ma.masked_invalid(X[labels == cluster])
        means[cluster] = np.ma.filled(np.ma.average(cells, 0, weights[labels == cluster]), np.nan)
    return means


def _by_first_appearance(labels: np.ndarray) -> np.ndarray:
    firsts = np.full(labels.max() + 1, len(labels))
    np.minimum.at(firsts, labels, np.arange(len(labels)))
    return np.argsort(np.argsort(firsts))[labels]
