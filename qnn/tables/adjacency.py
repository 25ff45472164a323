"""A graph from a table that has a row and a column for each node."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qnn.tables import columns, numeric
from qnn.tables.table import Table
from qnn.tables.wording import count

# A table of this many columns, or fewer, could also be a list of edges.
_EDGE_COLUMNS = 3
# Mirrored cells may differ by this share of the largest, as computed distances do.
_ROUNDING = 1e-9


class Matrix(NamedTuple):
    """A square table of numbers. `named` says whether its rows carry the nodes' names."""

    nodes: list[str]
    weights: np.ndarray
    named: bool

    @property
    def mismatches(self) -> np.ndarray:
        """The row and column of each cell that differs from its mirror image."""
        weights = self.weights
        return np.argwhere(np.abs(weights - weights.T) > _ROUNDING * np.abs(weights).max())


def find_matrix(table: Table, excluded: Sequence[str]) -> Matrix | None:
    """The table as a square matrix of numbers, if it is one. A missing cell is 0."""
    unwanted = table.find_all(excluded)
    names = [name for name in table.names if name not in unwanted]
    # Headings that are numbers may have been taken for one more row.
    if not 2 <= table.n_rows <= len(names) + 1:
        return None
    nodes = _row_names(table, names)
    names = nodes or [name for name in names if name not in table.index and _filled(table, name)]
    if not names or not all(_holds_numbers(table, name) for name in names):
        return None
    weights = np.nan_to_num(np.column_stack([columns.numbers(table, name) for name in names]))
    if table.has_header:
        return Matrix(names, weights, bool(nodes)) if len(weights) == len(names) else None
    first = 0
    # pandas and R head unnamed columns with their numbers, which look like one more row.
    if len(weights) > len(names) and weights[0, 0] in (0, 1) and (np.diff(weights[0]) == 1).all():
        first, weights = int(weights[0, 0]), weights[1:]
    nodes = [str(first + place) for place in range(len(names))]
    return Matrix(nodes, weights, named=False) if len(weights) == len(nodes) else None


def _row_names(table: Table, names: list[str]) -> list[str]:
    """The cells of the column that gives each row the name of another column, if one does."""
    headings = set(names)
    for name in names:
        rows = table.text(name).tolist()
        if len(headings.intersection(rows) - {name}) == len(rows):
            # Other columns of numbers would be nodes that have no row.
            others = headings - {name, *rows, *table.index}
            filled = (other for other in others if _filled(table, other))
            return [] if any(_holds_numbers(table, other) for other in filled) else rows
    return []


def _holds_numbers(table: Table, name: str) -> bool:
    if name in table.categorical:
        return False
    if table.stores_numbers(name) or not _filled(table, name):
        return True
    return numeric.Written(table, name).mostly_numbers()


def _filled(table: Table, name: str) -> bool:
    return bool((table.text(name) != "").any())


def looks_like_matrix(table: Table, excluded: Sequence[str]) -> bool:
    """Whether a table that was given as points is symmetric, as a graph's matrix is."""
    matrix = find_matrix(table, excluded)
    if matrix is None or len(matrix.mismatches):
        return False
    return matrix.named or len(matrix.nodes) > _EDGE_COLUMNS


def read_graph(table: Table, excluded: Sequence[str]) -> Any:
    """The graph whose matrix the table is, with no edge for a 0. None if it is no matrix."""
    import networkx as nx

    if (matrix := find_matrix(table, excluded)) is None:
        return None
    nodes, weights, named = matrix
    mismatches = matrix.mismatches
    if not named and len(nodes) <= _EDGE_COLUMNS:
        # "0 1, 1 2" is symmetric too, but it is a path.
        if not weights.diagonal().any() or (len(nodes) == _EDGE_COLUMNS and not len(mismatches)):
            raise ValueError(
                f"The table may be a list of edges or the matrix of {count(len(nodes), 'node')}. "
                "For edges, name their columns with --features NODE,NODE,WEIGHT. For a matrix, "
                "put the nodes' names above its columns and before its rows."
            )
        return None
    if not np.triu(weights, 1).any() or not np.tril(weights, -1).any():
        weights = weights + weights.T - np.diag(weights.diagonal())
    elif len(mismatches):
        i, j = mismatches[0]
        raise ValueError(
            f"The graph is undirected, but its matrix has {weights[i, j]:g} from {nodes[i]!r} to "
            f"{nodes[j]!r} and {weights[j, i]:g} back. Make it symmetric; or, if the rows are "
            "edges, name their columns with --features NODE,NODE,WEIGHT."
        )
    graph = nx.from_numpy_array(np.triu(weights), nodelist=nodes)
    table.notes.append(
        f"Read a matrix of {count(len(graph), 'node')}, and "
        f"{count(graph.number_of_edges(), 'edge')}; a cell that is 0 or missing is no edge."
    )
    return graph
