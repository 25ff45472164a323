"""A state over variables of mixed sizes: its evolution, its measurement and its adjoint."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from qnn.simulator.kernels import passes, plan, threads
from qnn.simulator.kernels.buffers import frozen, new_planes
from qnn.simulator.kernels.layout import Layout
from qnn.simulator.kernels.simd import vectorised
from qnn.simulator.kernels.sparse import SparseMixer
from qnn.simulator.kernels.threads import Queue, next_chunk
from qnn.simulator.memory import TABLE_BYTES, require_bytes, require_memory

Hook = Callable[[int], None]
# Sampling searches among the totals of runs of this length, and then inside one run.
_RUN = 32
# A uniform number and an index.
_SHOT_BYTES = 16
_NO_PRODUCTS = np.empty(0)
_NO_SUMS = {chunks: np.empty((chunks, 0, 0)) for chunks in (1, threads.CHUNKS)}


class SparseVariable(NamedTuple):
    """A variable whose layers are lists of gates, not matrices.

    Attributes:
        position: Its place among the variables.
        layers: For each layer, its mixer and the angle of each of that mixer's gates.
        start: Its first state, or None for the uniform one.
    """

    position: int
    layers: Sequence[tuple[SparseMixer, np.ndarray]]
    start: np.ndarray | None = None


class Overlaps(NamedTuple):
    """Half the derivatives of an observable's mean: Im⟨λ|G|ψ⟩ for each generator G.

    Attributes:
        phases: For the table, in each layer.
        duals: For each layer, a matrix D for each variable, laid out as the unitaries are. For a
            generator G that acts at the end of the layer, the overlap is Re Σ G[a, b]·D[a, b].
        gates: For each sparse variable and layer, those of the mixer's gates.
    """

    phases: np.ndarray
    duals: np.ndarray
    gates: list[list[np.ndarray]]


class Amplitudes:
    """The uniform state after layers of exp(−iγ·table) and a unitary along each variable.

    Every table, observable and list of probabilities here has one entry for each stored amplitude.

    Args:
        layout: The variables' sizes, and whether the state is mirrored.
        table: The diagonal that the phases turn by.
        gammas: The angle of each layer.
        matrices: A row for each layer, with each variable's unitary at `layout.offsets`.
        x_only: For each layer and variable, whether the matrix is a rotation of a bit about X
            and only that rotation's derivative is wanted.
        sparse: The variables that have no matrices.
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
        sparse: Sequence[SparseVariable] = (),
        before: Hook | None = None,
    ) -> None:
        self.layout, self._table, self._before = layout, table, before
        self._gammas, self._matrices, self._x_only = gammas, matrices, x_only.tobytes()
        self._sparse = sparse
        psi = new_planes(layout.stored)
        given = any(variable.start is not None for variable in sparse)
        if given:
            self._write_start(psi)
        self._planes: np.ndarray | None = psi
        for layer, program in self._passes(False, given):
            self._run(layer, program, psi, psi, table, matrices, _NO_SUMS[layout.chunks])
            if layer is not None:
                self._turn_sparse(layer, psi, None)

    def _write_start(self, psi: np.ndarray) -> None:
        """Write the product of the variables' first states."""
        starts = {v.position: v.start for v in self._sparse if v.start is not None}
        sizes = self.layout.sizes
        factors = [starts[v] if v in starts else np.full(k, k**-0.5) for v, k in enumerate(sizes)]
        product = reduce(np.multiply.outer, factors).ravel()
        psi[0, : len(product)], psi[1, : len(product)] = product.real, product.imag

    @property
    def planes(self) -> np.ndarray:
        """The real and imaginary parts, each followed by some padding."""
        if self._planes is None:
            raise RuntimeError("The gradient used up this state. Take the gradient last.")
        return self._planes

    def _passes(self, backward: bool, given: bool, keep_products: bool = False) -> list[plan.Pass]:
        # With nothing to do between passes, one call can run several.
        joined = not (self.layout.chunks > 1 or self._before or self._sparse)
        return plan.plan(self.layout, self._x_only, backward, given, keep_products, joined)

    def _run(
        self,
        layer: int | None,
        program: np.ndarray,
        psi: np.ndarray,
        back: np.ndarray,
        table: np.ndarray,
        matrices: np.ndarray,
        sums: np.ndarray,
        products: np.ndarray = _NO_PRODUCTS,
    ) -> None:
        layout, states = self.layout, 1 if back is psi else 2
        if layer is not None and self._before:
            self._before(layer)
        threads.share(
            passes.run,
            layout.stored,
            *(program, layout.group_rows, layout.variables, layout.pitch, psi, back),
            *(frozen(table), products, self._gammas, matrices, sums, states),
        )

    def _turn_sparse(
        self, layer: int, psi: np.ndarray, back: np.ndarray | None
    ) -> list[np.ndarray]:
        overlaps, sizes = [], self.layout.sizes
        for position, layers, _ in self._sparse:
            mixer, angles = layers[layer]
            outer, inner = math.prod(sizes[:position]), math.prod(sizes[position + 1 :])
            overlaps.append(mixer.turn(psi, back, outer, inner, angles))
        return overlaps

    def overlaps(
        self, observed: np.ndarray, products: np.ndarray = _NO_PRODUCTS, after: Hook | None = None
    ) -> Overlaps:
        """Run back from ψ and λ = observable·ψ, which uses up the state.

        Args:
            observed: The observable's table, which is read before any hook, or the planes of λ.
            products: Gets Im(conj(λ)·ψ) as each phase is undone. It may be the table itself.
            after: Called with a layer's index once its products are there.
        """
        layout, psi, given = self.layout, self.planes, observed.ndim == 2
        back = observed if given else new_planes(layout.stored)
        self._planes = None
        sums = np.zeros((layout.chunks, len(self._matrices), layout.offsets[-1] + 1))
        inverses = self._matrices.take(layout.transposed, axis=1).conj()
        table, gates = self._table if given else observed, []
        for layer, program in self._passes(True, given, len(products) > 0):
            if layer is not None:
                gates.append(self._turn_sparse(layer, psi, back))
            self._run(layer, program, psi, back, table, inverses, sums, products)
            table = self._table
            if layer is not None and after:
                after(layer)
        totals = (sums[0] if layout.chunks == 1 else sums.sum(axis=0)) * layout.copies
        by_variable = [[layer[v] for layer in gates[::-1]] for v in range(len(self._sparse))]
        return Overlaps(totals[:, -1], layout.duals(totals[:, :-1]), by_variable)

    def expectation(self, observable: np.ndarray) -> float:
        """Σ observable·|ψ|²."""
        sums = np.empty(self.layout.chunks)
        threads.share(_weigh, self.layout.stored, self.planes, frozen(observable), sums)
        return float(sums[0] if len(sums) == 1 else sums.sum()) * self.layout.copies

    def probabilities(self) -> np.ndarray:
        """|ψ|² for every assignment, stored or not."""
        layout = self.layout
        require_memory((layout.count,), TABLE_BYTES)
        out = np.empty(layout.count)
        threads.share(_square, layout.stored, self.planes, layout.stored, layout.chunks, out)
        return out

    def sample(self, shots: int, rng: np.random.Generator) -> np.ndarray:
        """The flat indices of independent draws."""
        require_bytes(shots * _SHOT_BYTES, f"Drawing {shots:,} shots", "Use fewer shots.")
        return _draw(self.planes, self.layout.stored, self.layout.mirrored, rng.random(shots))


# Unsigned indices spare numba its test for negative ones, which would stop a loop vectorising.
@vectorised
def _weigh(queue: Queue, planes: np.ndarray, table: np.ndarray, sums: np.ndarray) -> None:
    count, chunks = len(table), len(sums)
    chunk = next_chunk(queue, chunks)
    while chunk < chunks:
        total = 0.0
        for i in range(
            np.uint64(chunk * count // chunks), np.uint64((chunk + 1) * count // chunks)
        ):
            total += table[i] * (planes[0, i] * planes[0, i] + planes[1, i] * planes[1, i])
        sums[chunk] = total
        chunk = next_chunk(queue, chunks)


@vectorised
def _square(queue: Queue, planes: np.ndarray, count: int, chunks: int, out: np.ndarray) -> None:
    chunk = next_chunk(queue, chunks)
    while chunk < chunks:
        start, stop = np.uint64(chunk * count // chunks), np.uint64((chunk + 1) * count // chunks)
        for i in range(start, stop):
            out[i] = planes[0, i] * planes[0, i] + planes[1, i] * planes[1, i]
        if len(out) > count:
            for i in range(start, stop):
                out[np.uint64(len(out) - 1) - i] = out[i]
        chunk = next_chunk(queue, chunks)


@vectorised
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
        target = (2 * uniforms[shot] % 1 if mirrored else uniforms[shot]) * below[runs]
        run, span = 0, runs
        while span > 1:
            # A binary search with no branch, since its turns cannot be predicted.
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
