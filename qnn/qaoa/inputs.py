"""Check what users give `Problem`: matrices, graphs, terms, operators and constraints."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import reduce
from itertools import compress
from numbers import Integral
from operator import matmul
from typing import Any

import networkx as nx
import numpy as np
import pennylane as qml
from pennylane.pauli import PauliSentence, PauliWord
from scipy import sparse

from qnn import _checks
from qnn.errors import TooLargeError
from qnn.qaoa.encoding import Choices, Groups
from qnn.qaoa.polynomial import MAX_EXPANSION, Terms, product

MAX_DENSE_QUBITS, MAX_SPARSE_QUBITS = 5000, 100_000
# An operator that is no sum of Pauli words is read from its matrix, which has 4^wires entries.
_MAX_MATRIX_WIRES = 12
# A higher power of even two words has more than `MAX_EXPANSION` products.
_MAX_POWER = MAX_EXPANSION.bit_length()
# Below this share of the largest, a coefficient is what rounding leaves of zero.
_ROUNDING = 1e-14
# Groups as the user named them, and their weights. None stands for all bits.
Listed = list[tuple[tuple[Any, ...] | None, Any]]


def check_width(n_qubits: int, *, dense: bool) -> None:
    if n_qubits > (MAX_DENSE_QUBITS if dense else MAX_SPARSE_QUBITS):
        raise TooLargeError(
            f"The problem needs {n_qubits:,} qubits. The limit is {MAX_DENSE_QUBITS:,} for a dense "
            f"cost or one group, and {MAX_SPARSE_QUBITS:,} for a sparse cost. QAOAClustering and "
            "QAOARegressor split large problems into small ones."
        )


def unpacked(matrix: Any) -> Any:
    """The sparse matrix that (entries, rows, columns, width) stands for, or any other as it is."""
    if not (isinstance(matrix, tuple) and len(matrix) == 4 and isinstance(matrix[-1], Integral)):
        return matrix
    entries, rows, columns, width = matrix
    check_width(width, dense=False)
    return sparse.csr_array((entries, (rows, columns)), shape=(width, width))


def symmetric(Q: Any) -> Any:
    """A checked, symmetric copy of Q with the same x·Qx. A sparse one stays sparse."""
    if isinstance(Q, Mapping):
        raise ValueError("Q must be a square matrix. Give a dict of terms to Problem.from_terms.")
    dense = not sparse.issparse(Q)
    if dense:
        Q = np.asarray(Q)
    if Q.ndim != 2 or Q.shape[0] != Q.shape[1] or not Q.shape[0]:
        raise ValueError(f"Q must be a square matrix with at least one row; got {Q.shape}.")
    if Q.dtype.kind not in "biufO":
        raise ValueError(f"Q must hold real numbers; got {Q.dtype}.")
    check_width(Q.shape[0], dense=dense)
    half = (np.array(Q, dtype=float) if dense else sparse.csr_array(Q.astype(float))) / 2
    _checks.finite("Q", half if dense else half.data)
    return half + half.T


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


def checked_terms(
    terms: Any, spin: bool, constraints: tuple[Listed, Listed], n_bits: int | None
) -> tuple[Terms, int]:
    """The terms with sorted, distinct indices, and `n_bits`, which by default holds all named."""
    expected = "terms must map tuples of indices to numbers, such as {(0, 1, 2): 1.5, (): 3}"
    if not isinstance(terms, Mapping):
        raise ValueError(f"{expected}; got {terms!r:.200}.")
    total: Terms = defaultdict(float)
    least = 0
    for key, weight in terms.items():
        if not isinstance(key, tuple | frozenset | range):
            raise ValueError(f"{expected}; got the key {key!r}.")
        wires = [_checks.integer("Each index in terms", index, 0) for index in key]
        total[product(wires, spin)] += _checks.number("Each weight in terms", weight, -math.inf)
        least = max(least, max(wires, default=-1) + 1)
    _checks.finite("The sum of like terms", list(total.values()))
    if n_bits is None:
        named = [int(bit) + 1 for bit in _named_bits(constraints) if isinstance(bit, Integral)]
        if not (n_bits := max([least, *named])):
            raise ValueError(f"The cost must name at least one bit; got {terms!r}.")
    n_bits = _checks.integer("n_bits", n_bits, max(least, 1))
    check_width(n_bits, dense=False)
    return dict(total), n_bits


def numbered(
    H: Any, constraints: tuple[Listed, Listed]
) -> tuple[Terms, tuple[Listed, Listed], list[Any]]:
    """An operator's Z terms and the constraints on the wires from 0 up, and each wire's label."""
    words = _z_words(H)
    named = _named_bits(constraints)
    if wrong := [label for label in named if not isinstance(label, Hashable)]:
        raise ValueError(f"one_hot and choose must group wire labels; got {wrong[0]!r:.200}.")
    if repeated := [label for label, count in Counter(named).items() if count > 1]:
        raise ValueError(f"The groups must be disjoint, and name the wire {repeated[0]!r} twice.")
    labels = list(dict.fromkeys([*H.wires, *named]))
    if all(isinstance(label, Integral) for label in labels):
        labels.sort()
    check_width(_checks.integer("The number of wires of H", len(labels)), dense=False)
    index = {label: place for place, label in enumerate(labels)}
    terms = {tuple(sorted(index[label] for label in word)): w for word, w in words.items()}
    groups, choose = (
        [(group and tuple(index[label] for label in group), k) for group, k in listed]
        for listed in constraints
    )
    return terms, (groups, choose), labels


def _z_words(H: Any) -> dict[frozenset[Hashable], float]:
    """A diagonal operator as products of Z, each given by its wires."""
    if not isinstance(H, qml.operation.Operator):
        raise ValueError(
            "H must be a PennyLane operator, such as the first of the two that qml.qaoa.maxcut "
            f"returns; got {type(H).__name__}."
        )
    words: dict[Any, complex] = defaultdict(complex)
    for word, weight in _pauli_words(H).items():
        words[frozenset(word.items())] += complex(qml.math.toarray(weight))
    _checks.finite("H", list(words.values()))
    negligible = _ROUNDING * max(map(abs, words.values()), default=0.0)
    diagonal = {}
    for letters, weight in words.items():
        if all(letter == "Z" for _, letter in letters) and abs(weight.imag) <= negligible:
            diagonal[frozenset(wire for wire, _ in letters)] = weight.real
        elif abs(weight) > negligible:
            term = PauliWord(dict(letters))
            raise ValueError(f"H must be real and diagonal; it has the term {weight:g} * {term}.")
    return diagonal


def _pauli_words(op: Any) -> PauliSentence:
    """An operator as a sum of Pauli words, from its parts where it is too wide for a matrix."""
    if op.pauli_rep is not None:
        return op.pauli_rep
    if isinstance(op, qml.ops.Sum):
        total = PauliSentence()
        for summand in op.operands:
            total += _pauli_words(summand)
        return total
    if isinstance(op, qml.ops.SProd):
        return _pauli_words(op.base) * op.scalar
    if len(op.wires) <= _MAX_MATRIX_WIRES:
        return _diagonal_words(op)
    if isinstance(op, qml.ops.Pow) and op.z in range(1, _MAX_POWER):
        factors = [_pauli_words(op.base)] * int(op.z)
    else:
        factors = list(map(_pauli_words, op.operands)) if isinstance(op, qml.ops.Prod) else []
    if not factors or math.prod(map(len, factors)) > MAX_EXPANSION:
        raise TooLargeError(
            f"H holds a term on {len(op.wires)} wires that is too large to multiply out "
            f"({op.name}). Write it with qml.Z, or use Problem.from_terms."
        )
    return reduce(matmul, factors)


def _diagonal_words(op: Any) -> PauliSentence:
    matrix = qml.math.toarray(qml.matrix(op))
    weights = matrix.diagonal()
    if abs(matrix - np.diag(weights)).max() > _ROUNDING * abs(weights).max():
        raise ValueError(f"H must be real and diagonal; its {op.name} on {op.wires} is not.")
    # The Walsh–Hadamard transform takes a diagonal to the weights of its Z words.
    weights = weights.reshape((2,) * len(op.wires))
    for axis in range(weights.ndim):
        unset, set_ = np.split(weights, 2, axis)
        weights = np.concatenate([unset + set_, unset - set_], axis) / 2
    return PauliSentence(
        (PauliWord(dict.fromkeys(compress(op.wires, bits), "Z")), weight)
        for bits, weight in np.ndenumerate(weights)
        if weight
    )


def list_constraints(one_hot: Any, choose: Any) -> tuple[Listed, Listed]:
    """The arguments `one_hot` and `choose` as lists, whose members are not checked yet."""
    try:
        groups: Listed = [] if one_hot is None else [(tuple(group), 1) for group in one_hot]
    except TypeError:
        raise ValueError(
            f"one_hot must list groups of indices, such as [[0, 1], [2, 3]]; got {one_hot!r}."
        ) from None
    if choose is None or isinstance(choose, Integral):
        return groups, [] if choose is None else [(None, choose)]
    try:
        return groups, [(tuple(group), weight) for group, weight in choose]
    except TypeError, ValueError:
        raise ValueError(
            "choose must be how many of all bits are set, or a list of (indices, k), such as "
            f"[([0, 1, 2], 2)]; got {choose!r:.200}."
        ) from None


def _named_bits(constraints: Iterable[Listed]) -> list[Any]:
    """Every bit that the constraints name."""
    return [bit for listed in constraints for group, _ in listed for bit in group or ()]


def checked_constraints(groups: Listed, choose: Listed, n_bits: int) -> tuple[Groups, Choices]:
    """Disjoint groups of indices below `n_bits`, with weights that they can have."""
    if groups and choose and choose[0][0] is None:
        raise ValueError(
            "A number as choose counts all bits, which leaves none for one_hot. Give "
            "choose=[(indices, k)] with indices outside the one-hot groups."
        )
    used: set[int] = set()

    def checked(name: str, group: Any, weight: Any) -> tuple[tuple[int, ...], int]:
        indices = range(n_bits) if group is None else group
        wires = tuple(_checks.integer(f"Each index in {name}", index, 0) for index in indices)
        n_before = len(used)
        used.update(wires)
        if not wires or len(used) < n_before + len(wires) or max(wires) >= n_bits:
            raise ValueError(
                f"{name} must list disjoint, non-empty groups of indices from 0 to {n_bits - 1}; "
                f"got the group {list(wires)!s:.200}."
            )
        check_width(len(wires), dense=True)
        if _checks.integer(f"The k of {name}", weight, 0) > len(wires):
            raise ValueError(f"choose cannot set {weight} of {len(wires)} bits.")
        return wires, int(weight)

    one_hot = tuple(checked("one_hot", *group)[0] for group in groups)
    return one_hot, tuple(checked("choose", *group) for group in choose)


def checked_assignment(assignment: Any, length: int, bound: int, unit: str) -> np.ndarray:
    """`length` integers below `bound`, one for each `unit`."""
    values = np.asarray(assignment)
    if values.shape != (length,) or not np.isin(values, range(bound)).all():
        raise ValueError(
            f"assignment must hold {length} integers from 0 to {bound - 1}, one for each {unit}; "
            f"got {assignment!r:.200}."
        )
    return values.astype(int)
