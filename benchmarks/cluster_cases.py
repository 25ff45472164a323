"""Data and exact answers for the clustering benchmark and tests."""

from functools import cache

import numpy as np
from sklearn.datasets import make_blobs


@cache
def _cluster_masks(n_points: int, n_clusters: int) -> np.ndarray:
    """Each cluster's members as a bit mask, for every labelling with point 0 in cluster 0."""
    labels = np.indices((1,) + (n_clusters,) * (n_points - 1)).reshape(n_points, -1).T
    return (labels[:, None] == np.arange(n_clusters)[:, None]) @ (1 << np.arange(n_points))


def brute_force(
    distances: np.ndarray, n_clusters: int, objective: str, sizes: range | None = None
) -> float:
    """The least "sum" or "variance" cost of any labelling, or of those with these `sizes`."""
    size = len(distances)
    subsets = (np.arange(1 << size)[:, None] >> np.arange(size)) & 1
    pairs = distances**2 if objective == "variance" else distances
    costs = np.vecdot(subsets @ pairs, subsets) / 2
    if objective == "variance":
        costs /= np.maximum(subsets.sum(axis=1), 1)
    if sizes is not None:
        costs[~np.isin(subsets.sum(axis=1), sizes)] = np.inf
    return float(costs[_cluster_masks(size, n_clusters)].sum(axis=1).min())


def random_points(n_points: int, seed: int) -> np.ndarray:
    """Uniform or normal points in 2 to 6 dimensions."""
    rng = np.random.default_rng(seed)
    shape = n_points, rng.integers(2, 7)
    return rng.random(shape) if seed % 2 else rng.normal(size=shape)


def seven_blobs() -> tuple[np.ndarray, np.ndarray]:
    """212 points laid out like Ultsch's Hepta: a tight blob, and six at ±3 on each axis."""
    centres = np.vstack([np.zeros(3), 3 * np.eye(3), -3 * np.eye(3)])
    spreads = [0.05] + [0.45] * 6
    return make_blobs([32] + [30] * 6, centers=centres, cluster_std=spreads, random_state=0)


def unequal_blobs(seed: int) -> tuple[np.ndarray, np.ndarray]:
    return make_blobs([200, 30, 10], centers=[[0, 0], [12, 0], [0, 12]], random_state=seed)


def bounded_blobs(seed):
    """Very uneven blobs, a number of clusters near theirs, and bounds of four kinds in turn."""
    rng = np.random.default_rng(seed)
    k = int(rng.integers(5, 13))
    count = k + int(rng.integers(-2, 3))
    sizes = np.maximum((rng.dirichlet(np.ones(count)) * rng.integers(400, 1000)).astype(int), 5)
    columns, spreads = int(rng.choice([2, 2, 5])), rng.uniform(0.4, 1.5, count)
    X = make_blobs(sizes.tolist(), columns, cluster_std=spreads, random_state=seed)[0]
    least, most = [(1, 1), (0.7, 1.3), (0.5, 2), (0, 1.3)][seed % 4]
    return X, k, max(1, int(least * len(X) / k)), int(np.ceil(most * len(X) / k))
