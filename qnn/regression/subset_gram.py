"""The parts of [X y]ᵀ[X y] that a search for a subset asks for."""

import numpy as np

from qnn.regression.scaled_table import ScaledTable
from qnn.regression.subset_losses import RIDGE

# Up to this many columns, one product for the whole matrix is quicker than a pass for each row.
# So it is for a table with twice as many rows as columns.
WHOLE_COLUMNS = 1000
ROWS_A_BLOCK = 2048


class SubsetGram(ScaledTable):
    """The scaled [X y]ᵀ[X y] + α + `RIDGE`, over the columns that vary, with y's entries last.

    A search needs only the rows of the columns that it chooses. A wide table's are computed when
    they are first asked for, so that time and memory grow with the columns, not with their square.

    Attributes:
        diagonal, target: The matrix's diagonal, and its last row.
    """

    def __init__(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, alpha: float, fit_intercept: bool
    ) -> None:
        super().__init__(X, y, weights, alpha, fit_intercept)
        self._whole: np.ndarray | None = None
        if X.shape[1] <= max(WHOLE_COLUMNS, len(self._y) // 2):
            self._multiply_all()
        else:
            self._keep_columns()
        self.target = self.rows(np.array([len(self.varying)]))[0]

    def rows(self, columns: np.ndarray) -> np.ndarray:
        """The matrix's rows for these columns."""
        if self._whole is not None:
            return self._whole[columns]
        known, wanted = self._known_rows, columns.tolist()
        if new := [column for column in wanted if column not in known]:
            products = self._columns[new] @ self._columns.T
            products[np.arange(len(new)), new] = self.diagonal[new]
            known.update(zip(new, map(np.copy, products), strict=True))
        for column in wanted:
            known[column] = known.pop(column)
        rows = np.array([known[column] for column in wanted]).reshape(-1, len(self.diagonal))
        # The rows longest unused go first, so that those kept take no more room than the table.
        while len(known) > len(self._y):
            del known[next(iter(known))]
        return rows

    def among(self, columns: np.ndarray) -> np.ndarray:
        """The square part of the matrix for these columns, and then y."""
        kept = np.append(columns, len(self.varying))
        if self._whole is not None:
            return self._whole[kept[:, None], kept]
        chosen = self._columns[kept]
        square = chosen @ chosen.T
        np.fill_diagonal(square, self.diagonal[kept])
        return square

    def _multiply_all(self) -> None:
        whole = np.zeros((len(self._ridge), len(self._ridge)))
        for first in range(0, len(self._y), ROWS_A_BLOCK):
            block = self._block(slice(first, first + ROWS_A_BLOCK))
            whole += block.T @ block
        kept, norms = self._scale(whole.diagonal())
        self._whole = whole[np.ix_(kept, kept)] / np.outer(norms, norms)
        np.fill_diagonal(self._whole, self.diagonal)

    def _keep_columns(self) -> None:
        columns = self._block(slice(None)).T
        kept, norms = self._scale(np.einsum("ij,ij->i", columns, columns))
        self._columns = np.ascontiguousarray(columns[kept])
        self._columns /= norms[:, None]
        self._known_rows: dict[int, np.ndarray] = {}

    def _scale(self, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Set the units and `diagonal`. Returns the places of the kept columns, and their norms."""
        squares = squares + self._ridge
        norms = self._normalise(squares)
        kept = np.append(self.varying, len(squares) - 1)
        self.diagonal = (squares / norms**2)[kept]
        self.diagonal[:-1] += RIDGE
        return kept, norms[kept]
