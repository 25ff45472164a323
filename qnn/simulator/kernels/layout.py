"""How a state is stored, and cut into groups of variables whose tiles fit the cache."""

import math
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from qnn.simulator.kernels import threads
from qnn.simulator.kernels.simd import LANES, vectorised

# Sizes in amplitudes. A small tile stays in the first cache. A large one may spill from the second
# into the third, which still costs less than one more pass over main memory.
_SMALL_TILE = 2**11
_LARGE_TILE = 2**17
# Main memory is read in runs of at least this length.
_RUN = 64
# A state of up to this size is in the cache anyway, so short runs do no harm.
_CACHED = 2**15
# Addresses a multiple of this many floats apart compete for one set of the cache. So planes are
# placed an odd number of vectors off such a multiple.
_CACHE_PERIOD, _PLANE_OFFSET = 512, 13 * LANES
# With fewer bits, the halves of a mirrored state are not whole vectors.
_FEWEST_MIRRORED = 8
# A table's ends are compared in batches, the least half that is mirrored, to a few roundings.
_BATCH, _ROUNDING = 2 ** (_FEWEST_MIRRORED - 1), 2e-15


def _cut(sizes: tuple[int, ...]) -> list[int]:
    """The bounds of at least two groups of about equal size, each fit for a large tile."""
    count = math.prod(sizes)
    # The fastest group is read in whole rows, so it needs no long runs, and may be larger.
    bonus = _RUN // LANES if count > _CACHED else 1
    groups = max(2, math.ceil(math.log(count / bonus, _LARGE_TILE / _RUN) - 1e-9))
    logs = np.log([1, *sizes]).cumsum()
    share = math.log(count / bonus) / groups
    return [0, *(int(np.abs(logs - share * g).argmin()) for g in range(1, groups)), len(sizes)]


def _cut_around(sizes: tuple[int, ...], sparse: tuple[int, ...]) -> list[tuple[int, int]]:
    """At least two groups that leave out the sparse variables. An empty one is for phases alone."""
    groups = [(0, 0)]
    for variable in range(len(sizes)):
        first, last = groups[-1]
        if variable in sparse:
            continue
        if last == variable and math.prod(sizes[first : last + 1]) <= _LARGE_TILE // _RUN:
            groups[-1] = first, variable + 1
        else:
            groups.append((variable, variable + 1))
    return groups if len(groups) > 1 else [*groups, (0, 0)]


class Group(NamedTuple):
    """Neighbouring variables that one pass mixes, and how the state is cut into tiles for it.

    Attributes:
        first: The slowest of the variables.
        stop: The variable after the fastest.
        rows: The number of their joint levels, all of which are in each tile.
        inner: The distance between those levels.
        blocks: The number of levels of the slower variables, unless those are the columns.
        columns: That of the faster variables, or of the slower ones if there is none faster.
        width: How many columns of one block a tile takes.
        width_in_place: The same for a tile that is not copied, and so needs no whole vectors.
        folded: Whether the second half of the rows is the mirror image of stored ones.
    """

    first: int
    stop: int
    rows: int
    inner: int
    blocks: int
    columns: int
    width: int
    width_in_place: int
    folded: bool


class Layout:
    """How a state over variables of these sizes is stored and tiled.

    A mirrored state is one of bits that is the same with every bit flipped. Only its first half
    is stored, and the first group, which holds the slowest bit, reads that half from both ends.

    The variables at the positions `sparse` have no matrices, and are in no group.
    """

    def __init__(
        self, sizes: tuple[int, ...], mirrored: bool, sparse: tuple[int, ...] = ()
    ) -> None:
        self.sizes, self.mirrored = sizes, mirrored
        self.count = math.prod(sizes)
        # How many amplitudes each stored one stands for.
        self.copies = 2 if mirrored else 1
        self.stored = self.count // self.copies
        self.chunks = threads.chunks(self.stored)
        dense = [0 if variable in sparse else size for variable, size in enumerate(sizes)]
        # Where each variable's matrix starts in a layer's row of matrices.
        self.offsets = [0, *accumulate(size * size for size in dense)]
        self.variables = np.array([dense, self.offsets[:-1]], dtype=np.int64).T.copy()
        self.transposed = np.concatenate(
            [start + np.arange(k * k).reshape(k, k).T.ravel() for k, start in self.variables]
        )
        self.bits = np.equal(sizes, 2)
        self._dual_weights = np.where(np.arange(self.offsets[-1]) > self.transposed, 1j, 1)
        bounds = _cut_around(sizes, sparse) if sparse else pairwise(_cut(sizes))
        self.groups = [self._group(first, stop) for first, stop in bounds]
        self.group_rows = np.array(self.groups, dtype=np.int64)
        # The distance between the planes of a tile. Transposing copies rows in whole vectors.
        largest = max((group.rows + LANES) * group.width for group in self.groups)
        self.pitch = math.ceil(largest / _CACHE_PERIOD) * _CACHE_PERIOD + _PLANE_OFFSET

    def _group(self, first: int, stop: int) -> Group:
        rows, inner = math.prod(self.sizes[first:stop]), math.prod(self.sizes[stop:])
        outer = self.count // rows // inner
        blocks, columns = (1, outer) if inner == 1 else (outer, inner)
        if self.mirrored:
            blocks, columns = (1, columns // 2) if blocks == 1 else (blocks // 2, columns)
        least = _RUN if inner > 1 and self.count > _CACHED else LANES
        widths = max(least, _SMALL_TILE // rows // LANES * LANES), max(1, _SMALL_TILE // rows)
        folded = self.mirrored and first == 0
        return Group(first, stop, rows, inner, blocks, columns, *widths, folded)

    def duals(self, overlaps: np.ndarray) -> np.ndarray:
        """Rows of overlaps, as matrices D with Im⟨λ|G|ψ⟩ = Re Σ G[a, b]·D[a, b] for Hermitian G."""
        return overlaps * self._dual_weights


def may_mirror(sizes: tuple[int, ...]) -> bool:
    """Whether a symmetric state of these sizes has halves that are whole vectors."""
    return len(sizes) >= _FEWEST_MIRRORED and set(sizes) == {2}


@vectorised
def is_palindrome(table: np.ndarray) -> bool:
    """Whether the table reads the same backwards, to the rounding of its first entries."""
    tolerance, last = 0.0, np.uint64(len(table) - 1)
    for j in range(_BATCH):
        tolerance = max(tolerance, _ROUNDING * abs(table[j]))
    for start in range(0, len(table) // 2, _BATCH):
        misses = 0
        for i in range(np.uint64(start), np.uint64(start + _BATCH)):
            misses += not abs(table[i] - table[last - i]) <= tolerance
        if misses:
            return False
    return True


layout_of = lru_cache(maxsize=256)(Layout)
