"""A state over variables of mixed sizes: its evolution, its measurement and its adjoint."""

from collections.abc import Callable

import numpy as np

from qnn.simulator.kernels import passes, threads
from qnn.simulator.kernels.layout import Layout
from qnn.simulator.kernels.simd import LANES, compiled, take_ticket
from qnn.simulator.memory import require_memory

Hook = Callable[[int], None]
# Sampling searches among the totals of runs of this length, and then inside one run.
_RUN = 32
_NO_SUMS = {chunks: np.empty((chunks, 0, 0)) for chunks in (1, threads.CHUNKS)}


def aligned(count: int) -> np.ndarray:
    """Empty floats that start on a cache line."""
    spacious = np.empty(count + LANES)
    start = -(spacious.ctypes.data // 8) % LANES
    return spacious[start : start + count]


def _planes(count: int) -> np.ndarray:
    # The margin keeps the two planes out of each other's cache sets.
    return aligned(2 * (count // LANES + 19) * LANES).reshape(2, -1)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that one compiled kernel serves arrays of both kinds."""
    view = array.view()
    view.flags.writeable = False
    return view


class Amplitudes:
    """The uniform state after layers of exp(−iγ·table) and a matrix along each variable.

    Every table, observable and list of probabilities here has one entry for each stored amplitude.

    Args:
        layout: The variables' sizes, and whether the state is mirrored.
        table: The diagonal that the phases turn by.
        gammas: The angle of each layer.
        matrices: A row for each layer, with each variable's unitary at `layout.offsets`.
        x_only: For each layer and variable, whether the matrix is a rotation of a bit about X
            and only that rotation's derivative is wanted.
        before: Called with a layer's index before its phase is applied or undone. It may rewrite
            `table` and `gammas[layer]` in place.
    """

    def __init__(
        self,
        layout: Layout,
        table: np.ndarray,
        gammas: np.ndarray,
        matrices: np.ndarray,
        x_only: np.ndarray,
        before: Hook | None = None,
    ) -> None:
        self.layout, self._table, self._before = layout, table, before
        self._gammas, self._matrices, self._x_only = gammas, matrices, x_only
        require_memory((layout.stored,), 16)
        self._planes: np.ndarray | None = _planes(layout.stored)
        self._sweep(self._planes, self._planes, matrices, _NO_SUMS[layout.chunks], self._table)

    @property
    def planes(self) -> np.ndarray:
        """The real and imaginary parts, each followed by some padding."""
        if self._planes is None:
            raise RuntimeError("The gradient used up this state. Take the gradient last.")
        return self._planes

    def _sweep(
        self,
        psi: np.ndarray,
        back: np.ndarray,
        matrices: np.ndarray,
        sums: np.ndarray,
        first_table: np.ndarray,
        after: Hook | None = None,
    ) -> None:
        layout, backward = self.layout, back is not psi
        shape = len(layout.groups), len(matrices), backward
        work = passes.plan(*shape, after is not None)
        if layout.chunks == 1 and self._before is None and len(work) > 1:
            skip = first_table is not self._table
            work = [*work[:skip], (None, passes.joined_plan(*shape, skip))]
        table = first_table
        for layer, steps in work:
            if layer is not None and self._before:
                self._before(layer)
            threads.share(
                passes.run,
                layout.stored,
                *(steps, layout.groups, layout.variables, layout.pitch, psi, back),
                *(frozen(table), self._gammas, matrices, self._x_only, sums, 1 + backward),
            )
            table = self._table
            if layer is not None and after:
                after(layer)

    def overlaps(self, observable: np.ndarray, after: Hook | None = None) -> np.ndarray:
        """Run back from ψ and λ = observable·ψ, which uses up the state.

        Row l holds, for each variable, what `kernels.overlap` sums at the end of layer l, and last
        Im⟨λ|table|ψ⟩ at its phase. With `after`, the table is overwritten by Im(conj(λ)·ψ) at each
        phase, and `after` is then called with the layer. The observable is read before any hook.
        """
        layout, psi = self.layout, self.planes
        require_memory((layout.stored,), 16)
        self._planes = None
        sums = np.zeros((layout.chunks, len(self._matrices), layout.offsets[-1] + 1))
        inverses = self._matrices.take(layout.transposed, axis=1).conj()
        self._sweep(psi, _planes(layout.stored), inverses, sums, observable, after)
        return (sums[0] if layout.chunks == 1 else sums.sum(axis=0)) * (1 + layout.mirrored)

    def expectation(self, observable: np.ndarray) -> float:
        """Σ observable·|ψ|²."""
        sums = np.empty(self.layout.chunks)
        threads.share(_weigh, self.layout.stored, self.planes, frozen(observable), sums)
        return float(sums[0] if len(sums) == 1 else sums.sum()) * (1 + self.layout.mirrored)

    def probabilities(self) -> np.ndarray:
        """|ψ|² for every assignment, stored or not."""
        layout = self.layout
        require_memory((layout.count,), 8)
        out = np.empty(layout.count)
        threads.share(_square, layout.stored, self.planes, layout.stored, layout.chunks, out)
        return out

    def sample(self, shots: int, rng: np.random.Generator) -> np.ndarray:
        """The flat indices of independent draws."""
        return _draw(self.planes, self.layout.stored, self.layout.mirrored, rng.random(shots))


# Unsigned indices spare numba its test for negative ones, which would stop a loop vectorising.
@compiled
def _weigh(counter: np.ndarray, planes: np.ndarray, table: np.ndarray, sums: np.ndarray) -> None:
    count, chunks = len(table), len(sums)
    chunk = take_ticket(counter)
    while chunk < chunks:
        total = 0.0
        for i in range(
            np.uint64(chunk * count // chunks), np.uint64((chunk + 1) * count // chunks)
        ):
            total += table[i] * (planes[0, i] * planes[0, i] + planes[1, i] * planes[1, i])
        sums[chunk] = total
        chunk = take_ticket(counter)


@compiled
def _square(
    counter: np.ndarray, planes: np.ndarray, count: int, chunks: int, out: np.ndarray
) -> None:
    chunk = take_ticket(counter)
    while chunk < chunks:
        start, stop = np.uint64(chunk * count // chunks), np.uint64((chunk + 1) * count // chunks)
        for i in range(start, stop):
            out[i] = planes[0, i] * planes[0, i] + planes[1, i] * planes[1, i]
        if len(out) > count:
            for i in range(start, stop):
                out[np.uint64(len(out) - 1) - i] = out[i]
        chunk = take_ticket(counter)


@compiled
def _draw(planes: np.ndarray, count: int, mirrored: bool, uniforms: np.ndarray) -> np.ndarray:
    runs = (count + _RUN - 1) // _RUN
    below = np.empty(runs + 1)
    below[0] = 0.0
    for run in range(runs):
        total = 0.0
        for i in range(np.uint64(run * _RUN), np.uint64(min(count, (run + 1) * _RUN))):
            total += planes[0, i] * planes[0, i] + planes[1, i] * planes[1, i]
        below[run + 1] = below[run] + total
    if not below[runs] > 0:
        raise ValueError("The state is not finite. Remove NaN and infinity from angles and costs.")
    drawn = np.empty(len(uniforms), dtype=np.int64)
    for shot in range(len(uniforms)):
        flipped = mirrored and uniforms[shot] >= 0.5
        target = (uniforms[shot] * (1 + mirrored) - flipped) * below[runs]
        run, span = 0, runs
        while span > 1:
            run += span // 2 * (below[run + span // 2] <= target)
            span -= span // 2
        left, index = target - below[run], run * _RUN
        for j in range(run * _RUN, min(count, (run + 1) * _RUN)):
            probability = planes[0, j] * planes[0, j] + planes[1, j] * planes[1, j]
            # Rounding may leave a little over; it must not land on an impossible outcome.
            index = j if probability > 0 else index
            left -= probability
            if left < 0:
                break
        drawn[shot] = 2 * count - 1 - index if flipped else index
    return drawn
