"""Choose pairs of clusters: those worth a sub-problem, and those to merge."""

from collections.abc import Iterable, Iterator

import numpy as np

from qnn.clustering.criteria import Criterion

Pair = tuple[int, int]


def compact(labels: np.ndarray) -> np.ndarray:
    """The same labelling, with no number left unused."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def neighbours(criterion: Criterion, labels: np.ndarray) -> dict[Pair, float]:
    """The pairs that are some node's own and next best cluster, the most promising first.

    A pair's promise is the sum of what its nodes would each gain by moving alone.
    """
    count = labels.max() + 1
    if count == 1:
        return {}
    targets, gains = criterion.moves(labels)
    keys = np.minimum(labels, targets) * count + np.maximum(labels, targets)
    promises = np.bincount(keys, np.maximum(gains, 0))
    closest = np.full(len(promises), -np.inf)
    np.maximum.at(closest, keys, gains)
    keys = np.flatnonzero(closest > -np.inf)
    keys = keys[np.lexsort((-closest[keys], -promises[keys]))]
    pairs = zip((keys // count).tolist(), (keys % count).tolist(), strict=True)
    return dict(zip(pairs, promises[keys].tolist(), strict=True))


def disjoint(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    """The pairs in batches, with no cluster twice in a batch."""
    while pairs:
        batch, later, taken = [], [], set[int]()
        for pair in pairs:
            if taken.isdisjoint(pair):
                taken.update(pair)
                batch.append(pair)
            else:
                later.append(pair)
        yield batch
        pairs = later


def merge_cheapest(
    criterion: Criterion,
    labels: np.ndarray,
    n_clusters: int,
    barred: list[Pair],
    rng: np.random.Generator,
) -> np.ndarray:
    """Merge cheap pairs, other than those `barred`, until at most `n_clusters` are left.

    Where fewer clusters may be better, merges that gain are made too.
    """
    while True:
        surplus = labels.max() + 1 - n_clusters
        losses = criterion.merge_losses(labels)
        # Without noise, every try from one labelling would pick the same pairs.
        losses += np.abs(losses) * rng.random(losses.shape) * rng.random()
        losses[np.tril_indices_from(losses)] = np.inf
        for pair in barred:
            losses[pair] = np.inf
        into, barred = np.arange(len(losses)), []
        while (least := losses.min()) < np.inf and (
            surplus > 0 or (criterion.may_merge and least < 0)
        ):
            a, b = divmod(losses.argmin(), len(losses))
            into[b], surplus = a, surplus - 1
            losses[[a, b]] = losses[:, [a, b]] = np.inf
        labels = compact(into[labels])
        if surplus <= 0:
            return labels
