"""Compiled loops over nodes. Each takes one pass, and builds no table of nodes by clusters."""

import numpy as np

from qnn._compiled import compiled

# Sums may be reordered, so that they vectorise. Infinities keep their meaning.
kernel = compiled(fastmath={"reassoc", "contract"})


@kernel
def totals(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of the rows that have each label."""
    sums = np.zeros((labels.max() + 1, rows.shape[1]))
    for i in range(len(rows)):
        label, weight = labels[i], weights[i]
        for j in range(rows.shape[1]):
            sums[label, j] += weight * rows[i, j]
    return sums


@kernel
def means(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each label's weighted mean. It is summed about one member, so equal values stay exact."""
    count = labels.max() + 1
    sums, sizes = np.zeros((count, rows.shape[1])), np.zeros(count)
    anchors = np.zeros(count, dtype=np.int64)
    for i in range(len(rows)):
        label, weight = labels[i], weights[i]
        if sizes[label] == 0:
            anchors[label] = i
        sizes[label] += weight
        anchor = anchors[label]
        for j in range(rows.shape[1]):
            sums[label, j] += weight * (rows[i, j] - rows[anchor, j])
    for label in range(count):
        for j in range(rows.shape[1]):
            sums[label, j] = rows[anchors[label], j] + sums[label, j] / sizes[label]
    return sums


@kernel
def block(matrix: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The members' rows and columns of a dense matrix."""
    taken = np.empty((len(members), len(members)))
    for i in range(len(members)):
        row = matrix[members[i]]
        for j in range(len(members)):
            taken[i, j] = row[members[j]]
    return taken


@kernel
def sparse_block(
    starts: np.ndarray, ends: np.ndarray, values: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `block`, from and to the three arrays of a matrix in compressed rows."""
    places, room = np.full(len(starts) - 1, -1), 0
    for place, node in enumerate(members):
        places[node] = place
        room += starts[node + 1] - starts[node]
    new_starts = np.zeros(len(members) + 1, dtype=np.int64)
    new_ends, new_values, used = np.empty(room, dtype=np.int64), np.empty(room), 0
    for place, node in enumerate(members):
        for edge in range(starts[node], starts[node + 1]):
            if places[ends[edge]] >= 0:
                new_ends[used], new_values[used] = places[ends[edge]], values[edge]
                used += 1
        new_starts[place + 1] = used
    return new_starts, new_ends[:used], new_values[:used]


@kernel
def sparse_gram(
    starts: np.ndarray, ends: np.ndarray, values: np.ndarray, groups: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Σ signs[i]·A[i, j]·signs[j] for each two groups."""
    gram = np.zeros((groups.max() + 1, groups.max() + 1))
    for i in range(len(groups)):
        for edge in range(starts[i], starts[i + 1]):
            gram[groups[i], groups[ends[edge]]] += signs[i] * values[edge] * signs[ends[edge]]
    return gram


@kernel
def squared_distance(points: np.ndarray, i: int, others: np.ndarray, j: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        total += (points[i, axis] - others[j, axis]) ** 2
    return total


@kernel
def squared_offsets(points: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    offsets = np.empty(len(points))
    for i in range(len(points)):
        offsets[i] = squared_distance(points, i, centres, labels[i])
    return offsets


@kernel
def point_moves(
    points: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`Criterion.moves` for points, given each cluster's mean and weight."""
    targets, gains = np.zeros(len(points), dtype=np.int64), np.empty(len(points))
    columns, squares = centres.T.copy(), np.empty(len(centres))
    for i in range(len(points)):
        weight, own = weights[i], labels[i]
        # The longer loop goes innermost, where it vectorises.
        if points.shape[1] > len(centres):
            for c in range(len(centres)):
                squares[c] = squared_distance(points, i, centres, c)
        else:
            squares[:] = 0.0
            for axis in range(points.shape[1]):
                coordinate = points[i, axis]
                for c in range(len(centres)):
                    squares[c] += (coordinate - columns[axis, c]) ** 2
        saved = squares[own] * sizes[own] / max(sizes[own] - weight, 1.0)
        target, least = 0, np.inf
        for c in range(len(centres)):
            if squares[c] * sizes[c] < least * (sizes[c] + weight) and c != own:
                target, least = c, squares[c] * sizes[c] / (sizes[c] + weight)
        targets[i], gains[i] = target, weight * (saved - least)
    return targets, gains


@kernel
def graph_moves(
    starts: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
    degrees: np.ndarray,
    labels: np.ndarray,
    volumes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`Criterion.moves` for a graph, given each cluster's total degree."""
    targets, gains = np.zeros(len(labels), dtype=np.int64), np.empty(len(labels))
    links = np.empty(len(volumes))
    for i in range(len(labels)):
        for c in range(len(volumes)):
            links[c] = degrees[i] * volumes[c]
        for edge in range(starts[i], starts[i + 1]):
            if ends[edge] != i:
                links[labels[ends[edge]]] += values[edge]
        saved, links[labels[i]] = links[labels[i]] - degrees[i] ** 2, np.inf
        target = 0
        for c in range(len(volumes)):
            if links[c] < links[target]:
                target = c
        targets[i], gains[i] = target, 2 * (saved - links[target])
    return targets, gains


@kernel
def sparse_times(
    starts: np.ndarray, ends: np.ndarray, values: np.ndarray, vector: np.ndarray
) -> np.ndarray:
    product = np.zeros(len(vector))
    for i in range(len(vector)):
        for edge in range(starts[i], starts[i + 1]):
            product[i] += values[edge] * vector[ends[edge]]
    return product
