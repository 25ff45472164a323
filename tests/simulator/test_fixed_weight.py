"""The engine's fixed-weight variables, against plain NumPy on listed states."""

import math
import pickle
import tracemalloc
from itertools import combinations, pairwise

import numba
import numpy as np
import pytest

from qnn.errors import TooLargeError
from qnn.simulator import engine
from qnn.simulator.engine import FixedWeight
from qnn.simulator.kernels import sparse, threads
from qnn.simulator.kernels.layout import Layout
from qnn.simulator.kernels.words import Placed, Words

SIZES = [
    [FixedWeight(4, 2)],
    [FixedWeight(12, 6)],
    [FixedWeight(15, 7)],
    [FixedWeight(17, 13)],
    [FixedWeight(70, 2)],
    [FixedWeight(70, 68)],
    [FixedWeight(3, 0), FixedWeight(7, 3), FixedWeight(2, 2)],
    [FixedWeight(3, 0)],
    [FixedWeight(7, 3), FixedWeight(8, 2), FixedWeight(5, 3)],
    [2, FixedWeight(13, 5), 3],
    [FixedWeight(13, 6), 2],
    [2, 2, 3, FixedWeight(6, 3), 2, 2],
    [FixedWeight(2, 1), 90, 17],
]


def as_fixed_weight(size):
    return size if isinstance(size, FixedWeight) else FixedWeight(size, 1)


def subsets(size):
    size = as_fixed_weight(size)
    return [frozenset(ones) for ones in combinations(range(size.wires), size.weight)]


def listed(sizes):
    """Every row z, in order."""
    z = np.zeros((1, 0), dtype=np.int8)
    for size in sizes:
        own = [[w in ones for w in range(as_fixed_weight(size).wires)] for ones in subsets(size)]
        z = np.hstack([z.repeat(len(own), axis=0), np.tile(own, (len(z), 1))])
    return z


def reference(sizes, pairs, table, angles, direction):
    """The state, and its derivative along `direction`, carried forward together."""
    shape, moves = [len(subsets(size)) for size in sizes], []
    for axis, (size, edges) in enumerate(zip(sizes, pairs, strict=True)):
        level = {ones: index for index, ones in enumerate(subsets(size))}
        for edge in map(set, edges):
            movers = [ones for ones in level if len(ones & edge) == 1]
            moves.append((axis, [level[s] for s in movers], [level[s ^ edge] for s in movers]))
    both = np.zeros((2, *shape), dtype=complex)
    both[0] = len(table) ** -0.5
    for (gamma, beta), (d_gamma, d_beta) in zip(angles, direction, strict=True):
        both *= np.exp(-1j * gamma * table.reshape(shape))
        both[1] -= 1j * d_gamma * table.reshape(shape) * both[0]
        for axis, here, there in moves:
            view = np.moveaxis(both, axis + 1, 1)
            view[:, here] = np.cos(beta) * view[:, here] - 1j * np.sin(beta) * view[:, there]
            view[1, here] -= 1j * d_beta * view[0, there]
    return both.reshape(2, -1)


def check(sizes, pairs=None, depth=2):
    rng = np.random.default_rng(0)
    table, observable = rng.normal(size=(2, engine.count_states(sizes)))
    angles, direction = rng.normal(size=(2, depth, 2))
    state = pickle.loads(pickle.dumps(engine.Ansatz(sizes, pairs))).run(table, angles)
    pairs = pairs or [list(combinations(range(as_fixed_weight(s).wires), 2)) for s in sizes]
    psi, derivative = reference(sizes, pairs, table, angles, direction)
    np.testing.assert_allclose(state.probabilities(), np.abs(psi) ** 2, rtol=0, atol=1e-14)
    expected = 2 * np.vdot(psi, observable * derivative).real
    assert np.sum(state.gradient(observable) * direction) == pytest.approx(expected, abs=1e-11)


def random_pairs(sizes, count):
    rng = np.random.default_rng(1)
    return [[rng.permutation(as_fixed_weight(s).wires)[:2] for _ in range(count)] for s in sizes]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_any_pairs_in_any_order(sizes):
    check(sizes, random_pairs(sizes, 40))


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_the_complete_mixer(depth):
    check([FixedWeight(14, 6)], depth=depth)


def test_a_variable_with_no_gates():
    check([FixedWeight(14, 6), 2], [[], [(0, 1)]])


def test_threads_and_indices_made_on_each_use_as_in_a_huge_state(monkeypatch):
    monkeypatch.setattr(sparse, "_KEPT_ENTRIES", 0)
    monkeypatch.setattr(sparse, "MOST_ROWS", 12)
    monkeypatch.setattr(threads, "THREADED_FROM", 2**9)
    monkeypatch.setattr(engine, "layout_of", Layout)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    check([FixedWeight(15, 5)])
    check([3, FixedWeight(9, 4), 5])


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_bits_and_tables(sizes):
    rng, z = np.random.default_rng(0), listed(sizes)
    np.testing.assert_array_equal(engine.to_bits(sizes, np.arange(len(z))), z)
    np.testing.assert_array_equal(engine.to_indices(sizes, z), np.arange(len(z)))
    linear, matrix = rng.normal(size=z.shape[1]), rng.normal(size=(z.shape[1],) * 2)
    expected = 1.5 + z @ linear + ((z @ matrix) * z).sum(axis=1)
    np.testing.assert_allclose(engine.cost_table(sizes, linear, matrix, 1.5), expected, atol=1e-11)
    terms = {tuple(rng.integers(z.shape[1], size=i % 5)): rng.normal() for i in range(40)}
    for spin, factors in ((False, z), (True, 1 - 2 * z)):
        expected = sum(w * factors[:, list(term)].prod(axis=1) for term, w in terms.items())
        np.testing.assert_allclose(engine.term_table(sizes, terms, spin), expected, atol=1e-12)


def test_sums_of_words_over_rows_of_several_kinds():
    rng, sizes = np.random.default_rng(0), [3, FixedWeight(15, 6)]
    z, wires = listed(sizes), rng.permutation(100)[:18]
    terms = [rng.permutation(18)[: 1 + i % 4] for i in range(40)]
    words = [sum(1 << wire for wire in wires[term].tolist()) for term in terms]
    variables = [
        Placed(FixedWeight(3, 1), tuple(wires[:3].tolist())),
        Placed(sizes[1], tuple(wires[3:].tolist())),
    ]
    table = rng.normal(size=len(z))
    expected = [table @ (1 - 2 * z[:, term]).prod(axis=1) for term in terms]
    np.testing.assert_allclose(Words(words, variables, True).sums(table), expected, atol=1e-10)


@pytest.mark.parametrize("size", [FixedWeight(22, 11), FixedWeight(40, 5)], ids=str)
def test_the_estimate_of_memory_is_near_the_truth(size, monkeypatch):
    monkeypatch.setattr(sparse, "_KEPT_ENTRIES", 0)
    check([FixedWeight(14, 6)], [[(0, 1)]], depth=1)
    pairs = [list(pairwise(range(size.wires)))]
    tracemalloc.start()
    table, observable = np.ones((2, size.count))
    engine.Ansatz([size], pairs).run(table, np.ones((1, 2))).gradient(observable)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.75 < peak / engine.memory_needed([size], pairs=pairs) <= 1


def test_too_large_is_refused_before_it_is_listed():
    assert engine.count_states([FixedWeight(100, 50), 3]) == 3 * math.comb(100, 50)
    # The state is small, but the complete mixer has 17 billion gates.
    assert not engine.fits((184756,))
    assert engine.fits((184756,), pairs=[[(0, 1)]])
    for sizes in ([FixedWeight(100, 50)], [184756]):
        with pytest.raises(TooLargeError, match="GiB"):
            engine.Ansatz(sizes)
    with pytest.raises(TooLargeError, match="GiB"):
        engine.term_table([FixedWeight(100, 50)], {(0,): 1.0})
    with pytest.raises(TooLargeError, match="shots"):
        engine.Ansatz((2,)).run(np.zeros(2), np.ones((1, 2))).sample(10**13, None)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="weight must be at most"):
        FixedWeight(3, 4)
    with pytest.raises(ValueError, match=r"pairs\[0\]"):
        engine.Ansatz([FixedWeight(8, 4)], [[(0, 8)]])
    with pytest.raises(ValueError, match="2 of 3 ones"):
        engine.to_indices([FixedWeight(3, 2)], [1, 0, 0])
    with pytest.raises(ValueError, match="indices must be"):
        engine.to_bits([FixedWeight(3, 2)], [3])
    with pytest.raises(ValueError, match="terms must be"):
        engine.term_table([2], {(2,): 1.0})
