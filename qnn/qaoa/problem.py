"""A quadratic cost on variables that each take one of a few levels."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import networkx as nx
import numpy as np
import pennylane as qml
from scipy import sparse

from qnn import _checks
from qnn.errors import TooLargeError
from qnn.qaoa.encoding import Encoding, Groups, moments

MAX_QUBITS = 5000

_encoding = lru_cache(maxsize=256)(Encoding)


class Problem:
    """Minimise C(x) = x·Qx + offset over bits x, where each one-hot group has one bit set.

    Build one with `from_qubo` or `from_graph`. Bit i is wire i. A *variable* is a one-hot group
    or a bit outside every group, and its *level* is the place of the set bit, or the bit's value.

    Attributes:
        matrix: The symmetric Q, of shape (n_qubits, n_qubits).
        offset: The constant term.
        encoding: Which wires hold which variable.
        nodes: A graph's nodes, one a variable; None for a QUBO.

    Example:
        >>> problem = qnn.Problem.from_qubo([[1, 0], [0, -2]])
        >>> problem.cost([0, 1])
        -2.0
    """

    def __init__(
        self,
        matrix: np.ndarray,
        groups: Groups = (),
        offset: float = 0.0,
        nodes: Sequence[Hashable] | None = None,
    ) -> None:
        self.matrix = matrix
        self.encoding = _encoding(len(matrix), groups)
        self.offset = offset
        self.nodes = nodes

    @classmethod
    def from_qubo(
        cls, Q: Any, one_hot: Iterable[Iterable[int]] | None = None, offset: float = 0.0
    ) -> "Problem":
        """Minimise x·Qx + offset. An assignment is the array x of zeros and ones.

        Args:
            Q: A square matrix, dense or sparse: triangular, symmetric or neither.
            one_hot: Disjoint groups of indices, of any sizes, each with exactly one bit set.
                Bits in no group are free.
            offset: A constant added to the cost.
        """
        if not sparse.issparse(Q):
            Q = np.asarray(Q)
        if Q.ndim != 2 or Q.shape[0] != Q.shape[1] or not Q.shape[0]:
            raise ValueError(f"Q must be a square matrix with at least one row; got {Q.shape}.")
        if Q.dtype.kind not in "biufO":
            raise ValueError(f"Q must hold real numbers; got {Q.dtype}.")
        _check_width(Q.shape[0])
        half = np.array(Q.toarray() if sparse.issparse(Q) else Q, dtype=float) / 2
        _checks.finite("Q", half)
        offset = _checks.number("offset", offset, -math.inf)
        return cls(half + half.T, _groups(one_hot, len(half)), offset)

    @classmethod
    def from_graph(
        cls, G: nx.Graph, n_clusters: int, edges: str = "distance", weight: str | None = "weight"
    ) -> "Problem":
        """Cluster a graph's nodes. An assignment is a dict from node to cluster.

        Node i of `G.nodes` is in cluster c when wire i·n_clusters + c is set.

        Args:
            G: An undirected networkx graph with any node labels. Parallel edges add up.
            n_clusters: The number of clusters, or of colours.
            edges: "distance" minimises the weight of the edges inside clusters (Max-k-Cut,
                graph colouring). "similarity" minimises minus Newman's modularity.
            weight: The edge attribute to read. Edges without it weigh 1.
        """
        weights = adjacency(G, weight)
        n_clusters = _checks.integer("n_clusters", n_clusters)
        _checks.choice("edges", edges, ("distance", "similarity"))
        _check_width(len(G) * n_clusters)
        couplings = weights.toarray()
        offset = float(np.trace(couplings))
        if edges == "similarity":
            couplings, offset = modularity_couplings(couplings)
        plain = cls.from_couplings(couplings, n_clusters)
        return cls(plain.matrix, plain.encoding.groups, offset, list(G))

    @classmethod
    def from_arrays(cls, matrix: np.ndarray, n_levels: int | None = None) -> "Problem":
        """Wrap a symmetric float matrix, unchecked and uncopied, for use in inner loops.

        Each run of `n_levels` bits is a one-hot group. With None, every bit is free.
        """
        return cls(matrix, _runs(len(matrix), n_levels) if n_levels else ())

    @classmethod
    def from_couplings(
        cls, couplings: np.ndarray, n_levels: int, fields: np.ndarray | None = None
    ) -> "Problem":
        """Minimise Σ_{i<j} couplings[i, j]·[lᵢ = lⱼ] + Σᵢ fields[i, lᵢ], unchecked.

        `couplings` is symmetric, of shape (n, n), and `fields` has shape (n, n_levels).
        """
        n_qubits = len(couplings) * n_levels
        matrix = np.zeros((n_qubits, n_qubits))
        half = couplings / 2
        for level in range(n_levels):
            matrix[level::n_levels, level::n_levels] = half
        matrix.ravel()[:: n_qubits + 1] = 0.0 if fields is None else fields.ravel()
        return cls.from_arrays(matrix, n_levels)

    @property
    def n_qubits(self) -> int:
        return self.encoding.n_qubits

    @property
    def n_variables(self) -> int:
        return len(self.encoding.sizes)

    @property
    def n_states(self) -> int:
        """The number of valid assignments."""
        return self.encoding.n_states

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The cost's mean and standard deviation over valid assignments, in closed form."""
        mean, deviation = moments(self.matrix, self.encoding.owners, self.encoding.shares)
        return mean + self.offset, deviation

    @property
    def scale(self) -> float:
        """The unit in which the cost has a standard deviation of √n_variables."""
        return self.moments[1] / math.sqrt(self.n_variables) or 1.0

    def cost(self, assignment: Any) -> float:
        """The cost of a QUBO's bits, or of a graph's clusters (a dict, or in node order)."""
        if self.nodes is None:
            bits = _integers(assignment, self.n_qubits, 2, "bit")
        else:
            if isinstance(assignment, Mapping):
                if missing := [node for node in self.nodes if node not in assignment]:
                    raise ValueError(f"assignment gives no cluster for the node {missing[0]!r}.")
                assignment = [assignment[node] for node in self.nodes]
            levels = _integers(assignment, self.n_variables, self.encoding.sizes[0], "node")
            bits = self.encoding.bits(levels)
        return float(self.bit_costs(bits))

    def bit_costs(self, bits: np.ndarray) -> np.ndarray:
        """The cost of each row of `bits`, whether it is one-hot or not."""
        return np.vecdot(bits @ self.matrix, bits) + self.offset

    def costs(self, levels: np.ndarray) -> np.ndarray:
        """The cost of each row of `levels`, which has shape (m, n_variables)."""
        return self.bit_costs(self.encoding.bits(levels))

    def assignment(self, bits: np.ndarray) -> Any:
        """Valid bits in the form that `cost` takes."""
        if self.nodes is None:
            return np.array(bits, dtype=int)
        return dict(zip(self.nodes, self.encoding.levels(bits).tolist(), strict=True))

    def ising(self) -> tuple[float, np.ndarray, np.ndarray]:
        """(c, h, J) with C = c + Σ hᵢZᵢ + Σ_{i<j} J_ij ZᵢZⱼ, for x = (1 − Z)/2. J is triangular."""
        constant = self.offset + (self.matrix.sum() + np.trace(self.matrix)) / 4
        return float(constant), -self.matrix.sum(axis=1) / 2, np.triu(self.matrix, 1) / 2

    def hamiltonian(self) -> qml.Hamiltonian:
        """The diagonal operator whose value on every bit string is its cost, constant included."""
        constant, fields, couplings = self.ising()
        pairs = np.argwhere(couplings).tolist()
        with qml.QueuingManager.stop_recording():
            # Zero fields stay, so that the operator has every wire, in order.
            terms = [qml.Identity(0), *map(qml.Z, range(self.n_qubits))]
            terms += [qml.Z(i) @ qml.Z(j) for i, j in pairs]
            weights = [constant, *fields.tolist(), *couplings[couplings != 0].tolist()]
            return qml.Hamiltonian(weights, terms)

    def penalised(self, penalty: float | None = None) -> "Problem":
        """The same cost on free bits, plus penalty·(Σx − 1)² for each one-hot group.

        The default is just above what one bit can change the cost by, so the optimum is valid.
        """
        if penalty is None:
            linear = self.matrix.diagonal()
            pairs = 2 * (self.matrix - np.diag(linear))
            rise, fall = linear + pairs.clip(min=0).sum(1), linear + pairs.clip(max=0).sum(1)
            penalty = 1.05 * max(rise.max(), -fall.min()) or 1.0
        matrix = self.matrix.copy()
        for group in self.encoding.groups:
            matrix[np.ix_(group, group)] += penalty * (1 - 2 * np.eye(len(group)))
        offset = self.offset + penalty * len(self.encoding.groups)
        return Problem(matrix, (), offset)

    def get_params(self) -> dict[str, Any]:
        """The plain data from which `Problem(**params)` rebuilds this problem."""
        groups = self.encoding.groups
        return {"matrix": self.matrix, "groups": groups, "offset": self.offset, "nodes": self.nodes}

    def __repr__(self) -> str:
        return f"<Problem: {self.n_variables} variables on {self.n_qubits} qubits>"


def adjacency(G: nx.Graph, weight: str | None) -> sparse.csr_array:
    """A graph's checked edge weights, in the order of its nodes. Parallel edges add up."""
    if not isinstance(G, nx.Graph) or G.is_directed() or not len(G):
        raise ValueError(
            "G must be an undirected networkx graph with at least one node (see "
            f"G.to_undirected() and networkx.from_numpy_array); got {G!s:.60}."
        )
    try:
        matrix = nx.to_scipy_sparse_array(G, weight=weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The edges' {weight!r} must be real numbers: {error}.") from None
    _checks.finite(f"The edges' {weight!r}", matrix.data)
    return matrix


def modularity_couplings(weights: np.ndarray) -> tuple[np.ndarray, float]:
    """(W, offset) with −modularity = offset + Σ_{i<j} W_ij·[lᵢ = lⱼ]."""
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            "Modularity needs similarities of at least 0, and one above 0; got weights from "
            f"{weights.min():g} to {weights.max():g}."
        )
    # A loop meets its node twice.
    shares = weights + np.diag(weights.diagonal())
    shares /= shares.sum()
    degrees = shares.sum(axis=1)
    excess = np.outer(degrees, degrees) - shares
    return 2 * excess, float(np.trace(excess))


@cache
def _runs(n_qubits: int, length: int) -> Groups:
    return tuple(map(tuple, np.arange(n_qubits).reshape(-1, length).tolist()))


def _check_width(n_qubits: int) -> None:
    if n_qubits > MAX_QUBITS:
        raise TooLargeError(
            f"The problem needs {n_qubits:,} qubits, and the limit is {MAX_QUBITS:,}. "
            "QAOAClustering and QAOARegressor split large problems into small ones."
        )


def _groups(one_hot: Any, n_bits: int) -> Groups:
    expected = f"one_hot must list disjoint, non-empty groups of indices from 0 to {n_bits - 1}"
    try:
        groups = () if one_hot is None else tuple(tuple(group) for group in one_hot)
    except TypeError:
        raise ValueError(f"{expected}, such as [[0, 1], [2, 3]]; got {one_hot!r}.") from None
    groups = tuple(
        tuple(_checks.integer("Each index in one_hot", index, 0) for index in group)
        for group in groups
    )
    used = [index for group in groups for index in group]
    if not all(groups) or len(set(used)) < len(used) or max(used, default=0) >= n_bits:
        raise ValueError(f"{expected}; got {[list(group) for group in groups]!s:.200}.")
    return groups


def _integers(assignment: Any, length: int, bound: int, unit: str) -> np.ndarray:
    values = np.asarray(assignment)
    if values.shape != (length,) or not np.isin(values, range(bound)).all():
        raise ValueError(
            f"assignment must hold {length} integers from 0 to {bound - 1}, one for each {unit}; "
            f"got {assignment!r:.200}."
        )
    return values.astype(int)
