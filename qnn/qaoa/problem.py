"""A cost on bits, with the constraints that a QAOA circuit keeps by construction."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import networkx as nx
import numpy as np
import pennylane as qml
from scipy import sparse

from qnn import _checks
from qnn.qaoa import inputs
from qnn.qaoa.circuit import hamiltonian
from qnn.qaoa.encoding import Choices, Encoding, Groups, shared_encoding
from qnn.qaoa.moments import moments
from qnn.qaoa.polynomial import Polynomial, Terms

OneHot = Iterable[Iterable[Any]] | None
Choose = int | Iterable[tuple[Iterable[Any], int]] | None
# The default penalty is this much more than it has to be.
_PENALTY_MARGIN = 1.05


class Problem:
    """Minimise a polynomial C(x) over bits x, of which some groups have a fixed number set.

    Build one with `from_qubo`, `from_graph`, `from_terms` or `from_hamiltonian`. Bit i is wire i. A
    *variable* is a one-hot group or any other bit, and its *level* is the place of the set bit, or
    the bit's value. A problem never changes, so nothing that was worked out from it goes stale.

    Attributes:
        polynomial: The cost.
        encoding: The constraints, and which wires hold which variable.

    Example:
        >>> problem = qnn.Problem.from_qubo([[1, 0], [0, -2]])
        >>> problem.cost([0, 1])
        -2.0
    """

    polynomial: Polynomial
    encoding: Encoding
    _nodes: tuple[Hashable, ...] | None
    _labels: tuple[Hashable, ...] | None

    def __init__(
        self,
        matrix: Any,
        groups: OneHot = (),
        offset: float = 0.0,
        nodes: Sequence[Hashable] | None = None,
        choose: Choose = (),
        higher: Terms | None = None,
        spin: bool = False,
        labels: Sequence[Hashable] | None = None,
    ) -> None:
        matrix = inputs.symmetric(inputs.unpacked(matrix))
        cost = Polynomial(matrix, _checks.number("offset", offset, -math.inf), higher, spin)
        listed = inputs.list_constraints(groups, choose)
        constraints = inputs.checked_constraints(*listed, cost.n_bits)
        vars(self).update(vars(self.from_polynomial(cost, *constraints, labels, nodes)))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"A Problem does not change, so its {name} cannot be set. Build another, and assign "
            "that to qaoa.problem."
        )

    @classmethod
    def from_qubo(
        cls, Q: Any, one_hot: OneHot = None, offset: float = 0.0, choose: Choose = None
    ) -> Problem:
        """Minimise x·Qx + offset. An assignment is the array x of zeros and ones.

        Args:
            Q: A square matrix, dense or sparse: triangular, symmetric or neither.
            one_hot: Groups of indices, of any sizes, each with exactly one bit set.
            offset: A constant added to the cost.
            choose: k, for exactly k of all bits; or a list of (indices, k). No two groups of either
                kind may share a bit, and bits in no group are free.

        Example:
            >>> qnn.Problem.from_qubo(np.eye(16), choose=5).n_states
            4368
        """
        return cls(Q, one_hot, offset, choose=choose)

    @classmethod
    def from_terms(
        cls,
        terms: Mapping[tuple[int, ...], float],
        spin: bool = False,
        one_hot: OneHot = None,
        choose: Choose = None,
        n_bits: int | None = None,
    ) -> Problem:
        """Minimise a sum of products of any degree. An assignment is the array x of bits.

        Args:
            terms: The weight of each product, by its indices. `()` is the constant.
            spin: Whether these are products of the spins Zᵢ = 1 − 2xᵢ, and not of the bits.
            one_hot: As for `from_qubo`.
            choose: As for `from_qubo`.
            n_bits: By default, one more than the highest index named.

        Example:
            >>> qnn.Problem.from_terms({(0, 1, 2): 1.5, (): 3}, spin=True).cost([1, 0, 0])
            1.5
        """
        spin = _checks.choice("spin", spin, (False, True))
        listed = inputs.list_constraints(one_hot, choose)
        products, n_bits = inputs.checked_terms(terms, spin, listed, n_bits)
        constraints = inputs.checked_constraints(*listed, n_bits)
        return cls.from_polynomial(Polynomial.from_terms(n_bits, products, spin), *constraints)

    @classmethod
    def from_hamiltonian(
        cls, H: qml.operation.Operator, one_hot: OneHot = None, choose: Choose = None
    ) -> Problem:
        """Minimise a diagonal operator, such as a cost Hamiltonian of `qml.qaoa`.

        If the wires are 0 to n − 1, an assignment is the array of their bits. With any other labels
        it is a dict from label to bit, and the circuit numbers them in the order of `labels`.

        Args:
            H: Products of Z, projectors and diagonal matrices, or any sum of them.
            one_hot: As for `from_qubo`, with wire labels for indices. A label that H lacks adds
                a bit that costs nothing.
            choose: Likewise.

        Example:
            >>> cost, _ = qml.qaoa.maxcut(networkx.cycle_graph(4))
            >>> qnn.Problem.from_hamiltonian(cost, choose=2).cost([0, 1, 0, 1])
            -4.0
        """
        terms, listed, labels = inputs.numbered(H, inputs.list_constraints(one_hot, choose))
        return cls.from_polynomial(
            Polynomial.from_terms(len(labels), terms, spin=True),
            *inputs.checked_constraints(*listed, len(labels)),
            labels=None if labels == list(range(len(labels))) else labels,
        )

    @classmethod
    def from_graph(
        cls, G: nx.Graph, n_clusters: int, edges: str = "distance", weight: str | None = "weight"
    ) -> Problem:
        """Cluster a graph's nodes. An assignment is a dict from node to cluster.

        Node i of `G.nodes` is in cluster c when wire i·n_clusters + c is set.

        Args:
            G: An undirected networkx graph with any node labels. Parallel edges add up.
            n_clusters: The number of clusters, or of colours.
            edges: "distance" minimises the weight of the edges inside clusters (Max-k-Cut,
                graph colouring). "similarity" minimises minus Newman's modularity.
            weight: The edge attribute to read. Edges without it weigh 1.
        """
        weights = inputs.adjacency(G, weight)
        n_clusters = _checks.integer("n_clusters", n_clusters)
        _checks.choice("edges", edges, ("distance", "similarity"))
        inputs.check_width(n_clusters, dense=True)
        inputs.check_width(len(G) * n_clusters, dense=edges == "similarity")
        if edges == "similarity":
            shares, _ = modularity_shares(weights)
            degrees = shares.sum(axis=1)
            excess = np.outer(degrees, degrees) - shares.toarray()
            offset = float(excess.trace())
            matrix = cls.from_couplings(2 * excess, n_clusters).polynomial.matrix
        else:
            offset = float(weights.trace())
            halves = (weights - sparse.diags_array(weights.diagonal())) / 2
            matrix = sparse.csr_array(sparse.kron(halves, sparse.eye_array(n_clusters), "csr"))
        groups = _runs(len(G) * n_clusters, n_clusters)
        return cls.from_polynomial(Polynomial(matrix, offset), groups, nodes=list(G))

    @classmethod
    def from_polynomial(
        cls,
        cost: Polynomial,
        groups: Groups = (),
        choose: Choices = (),
        labels: Sequence[Hashable] | None = None,
        nodes: Sequence[Hashable] | None = None,
    ) -> Problem:
        """Wrap a cost object, unchecked."""
        problem = cls.__new__(cls)
        vars(problem).update(
            polynomial=cost,
            encoding=shared_encoding(cost.n_bits, groups, choose),
            _nodes=None if nodes is None else tuple(nodes),
            _labels=None if labels is None else tuple(labels),
        )
        return problem

    @classmethod
    def from_arrays(
        cls, matrix: np.ndarray, n_levels: int | None = None, choose: int | Choices = ()
    ) -> Problem:
        """Wrap a symmetric float matrix, unchecked and uncopied, for use in inner loops.

        Each run of `n_levels` bits is a one-hot group. Or `choose` is k, for k of all bits, or a
        tuple of (tuple of indices, k). With neither, every bit is free.
        """
        width = len(matrix)
        if not isinstance(choose, tuple):
            choose = () if choose is None else ((_runs(width, width)[0], int(choose)),)
        groups = _runs(width, n_levels) if n_levels else ()
        return cls.from_polynomial(Polynomial(matrix), groups, choose)

    @classmethod
    def from_couplings(
        cls, couplings: np.ndarray, n_levels: int, fields: np.ndarray | None = None
    ) -> Problem:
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
    def matrix(self) -> np.ndarray:
        """The symmetric Q of a quadratic cost x·Qx + offset, as a dense, read-only array."""
        if self.polynomial.higher:
            raise ValueError("A cost with terms above degree 2 has no matrix; see hamiltonian().")
        inputs.check_width(self.n_qubits, dense=True)
        matrix = self.polynomial.matrix
        matrix = matrix.view() if isinstance(matrix, np.ndarray) else matrix.toarray()
        matrix.flags.writeable = False
        return matrix

    @property
    def offset(self) -> float:
        """The constant term, once terms up to degree 2 are written in bits."""
        return self.polynomial.offset

    @property
    def nodes(self) -> list[Hashable] | None:
        """A graph's nodes, one a variable; else None."""
        return None if self._nodes is None else list(self._nodes)

    @property
    def labels(self) -> list[Hashable] | None:
        """The operator's label of each wire, if those were not 0 to n − 1; else None."""
        return None if self._labels is None else list(self._labels)

    @property
    def n_qubits(self) -> int:
        return self.encoding.n_qubits

    @property
    def n_variables(self) -> int:
        return self.encoding.n_variables

    @property
    def n_states(self) -> int:
        """The number of valid assignments."""
        return self.encoding.n_states

    @cached_property
    def moments_less_offset(self) -> tuple[float, float]:
        """`moments` without the offset, which could swallow the mean's digits."""
        return moments(self.polynomial, self.encoding)

    @property
    def moments(self) -> tuple[float, float]:
        """The cost's mean and standard deviation over valid assignments.

        They are exact, but for a cost above degree 2 with over 2²⁰ states, where 2,048 fixed draws
        estimate them.
        """
        mean, deviation = self.moments_less_offset
        return mean + self.offset, deviation

    @property
    def scale(self) -> float:
        """The unit in which the cost has a variance of 1 for each free bit and one-hot group.

        A group with k of n bits set counts as min(k, n − k) of those.
        """
        scale = self.moments_less_offset[1] / math.sqrt(self.encoding.n_decisions)
        # Draws can miss a long product altogether, which does not make the cost a constant.
        return scale or max(map(abs, self.polynomial.higher.values()), default=1.0)

    @cached_property
    def neighbours(self) -> sparse.csr_array:
        """For each two blocks of the encoding that share a term, the total size of those terms."""
        members = self.encoding.membership()
        links = members @ self.polynomial.links() @ members.T
        return sparse.csr_array(links - sparse.diags_array(links.diagonal())).sorted_indices()

    def cost(self, assignment: Any) -> float:
        """The cost of bits, or of a graph's clusters: in order, or a dict by node or label."""
        keys = self._nodes or self._labels or range(self.n_qubits)
        unit, bound = ("node", self.encoding.sizes[0]) if self._nodes else ("bit", 2)
        if isinstance(assignment, Mapping):
            if missing := [key for key in keys if key not in assignment]:
                raise ValueError(f"assignment gives no value for the {unit} {missing[0]!r}.")
            assignment = [assignment[key] for key in keys]
        values = inputs.checked_assignment(assignment, len(keys), bound, unit)
        return float(self.costs(values) if self._nodes else self.bit_costs(values))

    def bit_costs(self, bits: np.ndarray) -> np.ndarray:
        """The cost of each row of `bits`, whether it is valid or not."""
        return self.polynomial.values(bits) + self.offset

    def costs(self, levels: np.ndarray) -> np.ndarray:
        """The cost of each row of `levels`, which has shape (m, n_variables)."""
        return self.bit_costs(self.encoding.bits(levels))

    def assignment(self, bits: np.ndarray) -> Any:
        """Valid bits in the form that `cost` takes."""
        if self._nodes:
            return dict(zip(self._nodes, self.encoding.levels(bits).tolist(), strict=True))
        values = np.array(bits, dtype=int)
        return dict(zip(self._labels, values.tolist(), strict=True)) if self._labels else values

    def ising(self) -> tuple[float, np.ndarray, np.ndarray]:
        """(c, h, J) with C = c + Σ hᵢZᵢ + Σ_{i<j} J_ij ZᵢZⱼ, for x = (1 − Z)/2. J is triangular."""
        matrix = self.matrix
        constant = self.offset + (matrix.sum() + np.trace(matrix)) / 4
        return float(constant), -matrix.sum(axis=1) / 2, np.triu(matrix, 1) / 2

    def hamiltonian(self) -> qml.Hamiltonian:
        """The diagonal operator whose value on every bit string is its cost, constant included."""
        # Zero fields stay, so that the operator has every wire, in order.
        return hamiltonian(self.polynomial.z_terms())

    def penalised(self, penalty: float | None = None) -> Problem:
        """The same cost on free bits, plus penalty·(Σx − k)² for each group with k bits set.

        The default is just above what one bit can change the cost by, so the optimum is valid.
        """
        if penalty is None:
            penalty = _PENALTY_MARGIN * self.polynomial.largest_flip() or 1.0
        penalty = _checks.number("penalty", penalty)
        encoding, n_groups = self.encoding, len(self.encoding.constraints)
        members, weights = encoding.membership()[:n_groups], encoding.weights[:n_groups]
        squares = members.T @ members - sparse.diags_array(2 * weights @ members)
        matrix = self.polynomial.matrix + penalty * sparse.csr_array(squares)
        offset = self.offset + penalty * float(weights @ weights)
        return self.from_polynomial(
            self.polynomial.with_matrix(matrix, offset), labels=self._labels
        )

    def get_params(self) -> dict[str, Any]:
        """The plain data from which `Problem(**params)` rebuilds this problem.

        A sparse matrix is the tuple (entries, rows, columns, width).
        """
        cost = self.polynomial
        if isinstance(cost.matrix, np.ndarray):
            matrix: Any = cost.matrix.copy()
        else:
            entries = cost.matrix.tocoo(copy=True)
            matrix = (entries.data, entries.row, entries.col, self.n_qubits)
        return {
            "matrix": matrix,
            "groups": self.encoding.groups,
            "offset": cost.offset,
            "nodes": self.nodes,
            "choose": self.encoding.choose,
            "higher": dict(cost.higher),
            "spin": cost.spin,
            "labels": self.labels,
        }

    def __repr__(self) -> str:
        return f"<Problem: {self.n_variables} variables on {self.n_qubits} qubits>"


def modularity_shares(weights: Any) -> tuple[sparse.csr_array, float]:
    """Symmetric similarities as shares that add up to 1, and the sum that they were divided by."""
    weights = sparse.csr_array(weights)
    if weights.min() < 0 or not weights.max():
        raise ValueError(
            "Modularity needs similarities of at least 0, and one above 0; got weights from "
            f"{weights.min():g} to {weights.max():g}."
        )
    # A loop meets its node twice.
    ends = (weights + sparse.diags_array(weights.diagonal())).tocsr()
    volume = float(ends.sum())
    return ends / volume, volume


@cache
def _runs(n_qubits: int, length: int) -> Groups:
    return tuple(map(tuple, np.arange(n_qubits).reshape(-1, length).tolist()))
