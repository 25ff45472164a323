"""Small parts of a problem that is too large to simulate, on which to tune its angles.

Good scaled angles depend little on a problem's size, so those of its parts carry over.
"""

import math
from collections import defaultdict

import numpy as np
from scipy import sparse

from qnn.qaoa.moments import moments
from qnn.qaoa.polynomial import Polynomial, Substitution
from qnn.qaoa.problem import Problem

N_PARTS = 4
_MOST_STATES = 2**16
# A `choose` group of few set bits has few states, but its mixer grows with its wires.
_MOST_WIRES_A_GROUP = 24


def parts(problem: Problem, rng: np.random.Generator) -> list[Problem]:
    """Closely coupled sets of wires, grown from random ones. Every other bit is averaged out."""
    links = problem.polynomial.links()
    found = [_averaged_outside(problem, _grown(problem, links, rng)) for _ in range(N_PARTS)]
    field_share = _mean_field(problem)[1]
    return [_with_weaker_fields(part, field_share) for part in found]


def _grown(
    problem: Problem, links: sparse.csr_array, rng: np.random.Generator
) -> dict[int, tuple[int, ...]]:
    """The wires of each block in one part. Each new one is the most strongly tied to the rest."""
    encoding, order = problem.encoding, rng.permutation(problem.n_qubits)
    members: dict[int, tuple[int, ...]] = defaultdict(tuple)
    ties = np.zeros(problem.n_qubits)
    # A group with one valid state is a constant.
    ties[(encoding.shares == 0) | (encoding.shares == 1)] = -np.inf
    while ties.max() > -np.inf:
        wire = int(order[ties[order].argmax()])
        block = int(encoding.owners[wire])
        whole = encoding.wires_of(block)
        new = whole if block < len(encoding.groups) else (wire,)
        if block < len(encoding.constraints) and not members[block] and new != whole:
            # One wire of a group has no partner to mix with.
            others = np.setdiff1d(whole, new)
            new = (wire, int(others[links[[wire]].toarray()[0, others].argmax()]))
        taken = {*members[block], *new}
        # In the group's own order, which is the mixer's.
        larger = members | {block: tuple(each for each in whole if each in taken)}
        if encoding.restricted(larger)[1].n_states > _MOST_STATES and any(members.values()):
            break
        members = larger
        ties += links[list(new)].sum(axis=0)
        ties[list(whole if len(taken) >= _MOST_WIRES_A_GROUP else new)] = -np.inf
    return {block: wires for block, wires in members.items() if wires}


def _averaged_outside(problem: Problem, members: dict[int, tuple[int, ...]]) -> Problem:
    place, encoding = problem.encoding.restricted(members)
    inside = np.isin(np.arange(problem.n_qubits), list(place))
    sources = np.array([place.get(wire, 0) for wire in range(problem.n_qubits)])
    means = np.where(inside, 0.0, problem.encoding.shares)
    cost = problem.polynomial.substituted(Substitution(sources, inside * 1.0, means, len(place)))
    return Problem.from_polynomial(cost, encoding.groups, encoding.choose)


def _mean_field(problem: Problem) -> tuple[Polynomial, float]:
    """The linear part of the cost, and its share of the variance."""
    fields, deviation = problem.polynomial.mean_field(problem.encoding.shares), problem.moments[1]
    return fields, (moments(fields, problem.encoding)[1] / deviation) ** 2 if deviation else 0.0


def _with_weaker_fields(part: Problem, field_share: float) -> Problem:
    """Restore the balance, since a part keeps its whole fields and few of its couplings."""
    fields, share = _mean_field(part)
    if not field_share < share < 1:
        return part
    kept = math.sqrt(field_share * (1 - share) / (share * (1 - field_share)))
    cost = part.polynomial.with_matrix(part.polynomial.matrix - (1 - kept) * fields.matrix, 0.0)
    return Problem.from_polynomial(cost, part.encoding.groups, part.encoding.choose)
