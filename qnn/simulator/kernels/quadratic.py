"""Tables of a quadratic cost, constant + linear·z + z·pairwise·z, from its dense matrix."""

import numpy as np

from qnn.simulator.kernels.simd import vectorised

# The fast variables are the fewest that have this many joint levels.
_FAST = 64


@vectorised
def fill_one_hot(
    table: np.ndarray, sizes: np.ndarray, linear: np.ndarray, pairwise: np.ndarray, constant: float
) -> None:
    """The table over one-hot variables, in a few additions an entry.

    They are taken in one at a time, from the fastest.
    What a level of the new variable adds is a sum with one term for each old variable. So it is
    the outer sum of two short lists, one over the fast variables and one over the slow.
    """
    table[0], done, end = constant, 1, len(linear)
    fields = np.empty((2, min(len(table), max(len(table) // _FAST, _FAST * end))))
    for new in range(len(sizes) - 1, -1, -1):
        end -= sizes[new]
        for level in range(sizes[new] - 1, -1, -1):
            z, other = end + level, len(linear)
            fields[0, 0], fields[1, 0] = linear[z] + pairwise[z, z], 0.0
            fast = slow = 1
            for old in range(len(sizes) - 1, new, -1):
                other -= sizes[old]
                side = 0 if fast < _FAST else 1
                known = slow if side else fast
                for b in range(sizes[old] - 1, -1, -1):
                    coupling = pairwise[z, other + b] + pairwise[other + b, z]
                    for i in range(known):
                        fields[side, b * known + i] = fields[side, i] + coupling
                fast, slow = (fast, slow * sizes[old]) if side else (fast * sizes[old], slow)
            for row in range(slow):
                source, target = np.uint64(row * fast), np.uint64(level * done + row * fast)
                field = fields[1, row]
                if level:
                    for j in range(np.uint64(fast)):
                        table[target + j] = table[source + j] + (fields[0, j] + field)
                else:
                    for j in range(np.uint64(fast)):
                        table[source + j] += fields[0, j] + field
        done *= sizes[new]


@vectorised
def fill_fixed_weight(
    table: np.ndarray, picks: np.ndarray, linear: np.ndarray, pairwise: np.ndarray, constant: float
) -> None:
    """The table over variables of any weights, by a depth-first walk over where the ones are.

    Each row of `picks` is for one of the ones: the first place that it may take, and the first
    that it may not. It also comes after the one before. `fields[d, j]` is what a one at j would
    add to the first d, whose cost is `costs[d]`.
    """
    last, total, done = len(picks) - 1, np.uint64(len(linear)), np.uint64(0)
    if last < 0:
        table[0] = constant
        return
    fields, costs = np.empty((last + 1, len(linear))), np.empty(last + 1)
    places = np.empty(last + 1, dtype=np.int64)
    for j in range(total):
        fields[0, j] = linear[j] + pairwise[j, j]
    depth, costs[0], places[0] = 0, constant, picks[0, 0]
    while depth >= 0:
        place = places[depth]
        if depth == last:
            for j in range(np.uint64(place), np.uint64(picks[depth, 1])):
                table[done] = costs[depth] + fields[depth, j]
                done += np.uint64(1)
            depth -= 1
        elif place == picks[depth, 1]:
            depth -= 1
        else:
            first = max(place + 1, picks[depth + 1, 0])
            for j in range(np.uint64(first), total):
                fields[depth + 1, j] = fields[depth, j] + (pairwise[place, j] + pairwise[j, place])
            costs[depth + 1] = costs[depth] + fields[depth, place]
            places[depth], places[depth + 1] = place + 1, first
            depth += 1
