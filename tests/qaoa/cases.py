"""Random problems of every kind, each beside a cost and constraints worked out by brute force."""

import itertools
from typing import NamedTuple

import networkx as nx
import numpy as np

import qnn

CONSTRAINTS = {
    "free": {},
    "one-hot": {"one_hot": [[6, 0, 2], [3, 1]]},
    "3 of all": {"choose": 3},
    "5 of all": {"choose": 5},
    "every kind": {"one_hot": [[5, 1]], "choose": [([6, 0, 4, 2], 2)]},
    "two groups": {"choose": [([0, 1, 2], 2), ([3, 4], 1)]},
    "none and all": {"choose": [([0, 5], 0), ([1, 2], 2)]},
}
FORMS = ("dense", "sparse", "bits", "spins")
EVERY_STRING = np.array(list(itertools.product((0, 1), repeat=7)))


class Case(NamedTuple):
    problem: qnn.Problem
    costs: np.ndarray
    valid: np.ndarray


def term_values(terms, spin, strings):
    values = 1 - 2 * strings if spin else strings
    return sum(weight * values[:, list(key)].prod(axis=1) for key, weight in terms.items())


def random_terms(n_bits, n_terms, degrees, rng):
    keys = [rng.choice(n_bits, rng.choice(degrees), replace=False) for _ in range(n_terms)]
    return {tuple(key.tolist()): rng.normal() for key in keys}


def case(form, constraints, seed=0):
    """A problem on 7 bits, with the cost and validity of each of `EVERY_STRING`."""
    rng, options = np.random.default_rng(seed), CONSTRAINTS[constraints]
    if form == "dense":
        Q = rng.normal(size=(7, 7))
        problem = qnn.Problem.from_qubo(Q, offset=0.5, **options)
        costs = np.einsum("si,ij,sj->s", EVERY_STRING, Q, EVERY_STRING) + 0.5
    else:
        terms = random_terms(7, 12, [0, 1, 2, 2] if form == "sparse" else range(6), rng)
        problem = qnn.Problem.from_terms(terms, form == "spins", n_bits=7, **options)
        costs = term_values(terms, form == "spins", EVERY_STRING)
    choose = options.get("choose", [])
    groups = [(range(7), choose)] if isinstance(choose, int) else choose
    valid = np.ones(len(EVERY_STRING), dtype=bool)
    for group, weight in [*groups, *((group, 1) for group in options.get("one_hot", []))]:
        valid &= EVERY_STRING[:, list(group)].sum(axis=1) == weight
    return Case(problem, costs, valid)


def labs(n_spins):
    """The sidelobe energy Σₖ (Σᵢ sᵢsᵢ₊ₖ)² of a sequence of spins."""
    terms = {
        (i, i + k, j, j + k): 1.0
        for k in range(1, n_spins)
        for i, j in itertools.product(range(n_spins - k), repeat=2)
    }
    return qnn.Problem.from_terms(terms, spin=True)


def tutte_12_cage():
    """The 3-regular graph of 126 nodes whose shortest cycle has 12 edges."""
    shifts = [17, 27, -13, -59, -35, 35, -11, 13, -53, 53, -27, 21, 57, 11, -21, -57, 59, -17]
    return nx.LCF_graph(126, shifts, 7)


def max_cut(graph):
    """Minus the weight of the cut, on one bit a node."""
    return qnn.Problem.from_qubo(-nx.laplacian_matrix(graph))
