"""Of all the weights that fit equally well, reach those of least norm, still only by samples.

Those are the ones in the span of the rows. A table with few rows is searched in that span. Any
other is searched freely, and then *probed*: the same rounds shrink Xv from a random v. If v does
not vanish with it, the fit is flat along v, and the term (v·w)² joins the loss. That term is zero
at the least norm, so it picks among the best fits and biases none.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np

from qnn.qaoa.sampler import Sampler
from qnn.regression import compensated
from qnn.regression.least_squares import LeastSquares
from qnn.regression.refinement import Refinement

# A probe this short has vanished. It is also about the chance of missing a flat direction.
VANISHED = 1e-4
# Along a flat direction ‖Xv‖ / ‖v‖ is within the columns' own rounding, taken between these.
FLAT = 1e-13, 4e-10
# After this many flat directions, a search among some rows may be quicker than further probes.
MANY = 4
# The most rounds of a probe: this many, and twice as many more as the fit itself took.
PROBE_ROUNDS = 300
# Of a flat direction, entries below this share of the largest are error.
NEGLIGIBLE = 1e-8
# A flat direction is left open if its cosine with the term that would close it is below this.
LEAST_COSINE = 1e-6


class LeastNorm:
    """The whole refinement, in the scaled units of `table`.

    Attributes:
        weights, loss: The best fit so far. Probes leave them as they are.
        converged: Whether they are a least-squares fit, and none of less norm is known to exist.
    """

    def __init__(self, table: LeastSquares, sampler: Sampler, one_hot: bool, tol: float) -> None:
        self._table, self._sampler, self._one_hot, self._tol = table, sampler, one_hot, tol
        self.converged = False
        self._probe_rounds = PROBE_ROUNDS

    def rounds(self, start: np.ndarray, max_iter: int) -> Iterator[None]:
        """Yield after each round, and end once converged."""
        table = self._table
        if table.wide and not table.ridged:
            # Columns of very unlike scales make the rows too nearly parallel to finish with.
            yield from self._fit(self._among_rows(), max_iter // 2)
            if self.converged:
                return
            start = self.weights
        state = Refinement(table, self._sampler, self._one_hot, start, self._tol)
        yield from self._fit(state)
        # Probes take hundreds of rounds, which on a noisy device are as many jobs.
        if not table.ridged and self.weights.any() and not self._sampler.noisy:
            yield from self._shorten(state, max_iter)

    def _among_rows(self) -> Refinement:
        table = self._table
        span = self._unscaled(table.rows[table.rows.any(axis=1)], -2)
        start = np.zeros(len(table.units))
        return Refinement(table, self._sampler, self._one_hot, start, self._tol, span)

    def _fit(self, state: Refinement, most: float = math.inf) -> Iterator[None]:
        """Report every round's weights."""
        self.weights, self.loss, self.converged = state.weights, state.loss, state.converged
        for _ in _advance(state, most):
            self.loss, self.converged = state.loss, state.converged
            self._probe_rounds += 2
            yield

    def _refit(self, state: Refinement, most: float = math.inf) -> Iterator[None]:
        """Keep the present weights until the new ones fit as well."""
        for _ in _advance(state, most):
            if state.converged:
                self.weights, self.converged = state.weights, True
            yield

    def _shorten(self, state: Refinement, max_iter: int) -> Iterator[None]:
        """Close every flat direction, and then fit again."""
        table, closed = self._table, 0
        gram = table.gram.copy()
        while (flat := (yield from self._probe(state, gram))) is not None:
            # What is left on the other features is error, which their units could magnify.
            flat = np.where(np.abs(flat) < NEGLIGIBLE * np.abs(flat).max(), 0.0, flat)
            (normal,) = self._unscaled(flat[None], 2)
            # Closing this one would take weights so large that predictions lost their digits.
            if normal @ flat < LEAST_COSINE * math.sqrt(flat @ flat):
                break
            compensated.add_outer(gram, normal)
            self.converged, closed = False, closed + 1
            state.add_row(gram, normal)
            if closed == MANY and table.rows.any() and not table.wide:
                among = self._among_rows()
                for _ in self._refit(among, max_iter // 8):
                    yield
                    if among.gradient_leaves_span:
                        break
                if self.converged:
                    return
        if closed:
            state.restart(gram, self.weights)
            yield from self._refit(state)

    def _probe(
        self, state: Refinement, gram: np.ndarray
    ) -> Generator[None, None, np.ndarray | None]:
        """A direction along which the loss is flat, if there is one."""
        varying = self._table.varying
        plain = gram[0][np.ix_(varying, varying)]
        # Gershgorin's theorem spares nearly uncorrelated features the search.
        if (1.99 * plain.diagonal() > np.abs(plain).sum(axis=1)).all():
            return None
        targetless, start = gram.copy(), np.zeros(len(self.weights))
        targetless[:, -1] = targetless[:, :, -1] = 0.0
        start[varying] = self._sampler.rng.normal(size=len(varying))
        state.restart(targetless, start)
        noise = self._table.noise.clip(*FLAT)
        for _ in range(self._probe_rounds):
            vector = state.weights
            if vector @ vector < VANISHED**2:
                break
            if state.loss <= (least := np.sum((vector * noise) ** 2)):
                # The running loss drifts by rounding, far more than this test can bear.
                state.restart(targetless, vector)
                if state.loss <= least:
                    return vector
            state.advance()
            yield
        return None

    def _unscaled(self, vectors: np.ndarray, power: int) -> np.ndarray:
        """Each row times units^power, at length 1, with no overflow. Units are powers of two.

        The norm to minimise is that of the weights in the features' own units.
        """
        mantissas, exponents = np.frexp(vectors)
        exponents += power * np.frexp(self._table.units)[1]
        largest = exponents.max(axis=1, keepdims=True, where=vectors != 0, initial=-(2**20))
        vectors = np.ldexp(mantissas, exponents - largest)
        return vectors / np.sqrt(np.vecdot(vectors, vectors))[:, None]


def _advance(state: Refinement, most: float) -> Iterator[None]:
    while most > 0 and not state.converged:
        state.advance()
        most -= 1
        yield
