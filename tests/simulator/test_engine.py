"""The engine against plain NumPy, at sizes that reach every kernel and every way of tiling."""

import math
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, pairwise

import numba
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import chisquare

from qnn.errors import TooLargeError
from qnn.simulator import engine
from qnn.simulator.kernels import layout
from qnn.simulator.kernels.bases import FixedWeight
from qnn.simulator.kernels.words import Placed, Words


def reference(sizes, pairs, table, angles):
    psi = np.full(sizes, len(table) ** -0.5, dtype=complex)
    for gamma, beta in angles:
        psi = psi * np.exp(-1j * gamma * table.reshape(sizes))
        for axis, (size, edges) in enumerate(zip(sizes, pairs, strict=True)):
            matrix = np.eye(size)
            for a, b in edges:
                hop = np.zeros((size, size))
                hop[a, b] = hop[b, a] = 1
                matrix = expm(-1j * beta * hop) @ matrix
            psi = np.moveaxis(np.tensordot(matrix, psi, (1, axis)), 0, axis)
    return np.abs(psi.ravel()) ** 2


def check(sizes, symmetric=False, depth=2, pairs=None):
    rng = np.random.default_rng(sizes)
    table, observable = rng.normal(size=(2, math.prod(sizes)))
    table = table + table[::-1] if symmetric else table
    angles, direction = rng.normal(size=(2, depth, 2))
    ansatz = engine.Ansatz(sizes, pairs)
    pairs = pairs or [list(combinations(range(size), 2)) for size in sizes]
    expected = reference(sizes, pairs, table, angles)
    a, b, c, d = (
        reference(sizes, pairs, table, angles + step * 2e-5 * direction) for step in (-2, -1, 1, 2)
    )
    derivative = (a - 8 * b + 8 * c - d) / (12 * 2e-5)
    for measured in (table, observable):
        state = ansatz.run(table, angles)
        np.testing.assert_allclose(state.probabilities(), expected, rtol=0, atol=1e-14)
        assert state.expectation(measured) == pytest.approx(expected @ measured, abs=1e-13)
        found = np.sum(state.gradient(measured) * direction)
        assert found == pytest.approx(derivative @ measured, abs=1e-9)


@pytest.mark.parametrize(
    "sizes",
    [
        (2,),
        (3,),
        (2, 2),
        (7, 3),
        (1, 2, 1),
        (2, 3, 4, 5),
        (2, 2, 2, 2, 9, 2, 2),
        (5,) * 4,
        (3,) * 11,
    ],
    ids=str,
)
def test_mixed_sizes(sizes):
    check(sizes)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("bits", [7, 8, 13, 18])
def test_bits(bits, symmetric):
    check((2,) * bits, symmetric, depth=3 if bits < 18 else 1)


@pytest.mark.parametrize(
    ("sizes", "symmetric"), [((2,) * 15, False), ((2,) * 15, True), ((3, 5, 2, 3, 3, 4, 3), False)]
)
def test_many_groups_as_in_a_huge_state(sizes, symmetric, monkeypatch):
    monkeypatch.setattr(layout, "_LARGE_TILE", 2**10)
    monkeypatch.setattr(layout, "_SMALL_TILE", 2**7)
    monkeypatch.setattr(engine, "layout_of", layout.Layout)
    assert len(layout.Layout(sizes, symmetric).groups) > 2
    check(sizes, symmetric, depth=3)


def test_pairs_apply_in_the_order_given():
    check((4, 3, 2, 2), pairs=[[(2, 3), (0, 1), (3, 0), (1, 2)], [(1, 0), (1, 0)], [], [(1, 0)]])


def test_a_table_symmetric_in_all_but_one_entry():
    table = np.random.default_rng(0).normal(size=2**10)
    table += table[::-1].copy()
    table[511] += 1e-9
    angles = np.array([[1e3, 0.3]])
    expected = reference((2,) * 10, [[(0, 1)]] * 10, table, angles)
    found = engine.Ansatz((2,) * 10).run(table, angles).probabilities()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("angles", [[[0.3, np.pi / 2]] * 3, [[0.0, 0.0]], [[3e3, -40.0]], []])
def test_awkward_angles(angles):
    table = np.random.default_rng(0).normal(size=2**14)
    table.flags.writeable = False
    state = engine.Ansatz((2,) * 14).run(table, np.reshape(angles, (-1, 2)))
    expected = reference((2,) * 14, [[(0, 1)]] * 14, table, angles)
    np.testing.assert_allclose(state.probabilities(), expected, rtol=0, atol=1e-14)
    assert np.isfinite(state.gradient(table)).all()


def test_the_largest_tiles():
    # Without couplings the state is a product, and each bit has a closed form.
    fields, (gamma, beta) = np.linspace(0.5, 1.5, 23), (0.4, 0.3)
    table = engine.cost_table((2,) * 23, np.kron(fields, [1, -1]), np.zeros((46, 46)))
    state = engine.Ansatz((2,) * 23).run(table, np.array([[gamma, beta]]))
    sines, cosines = fields @ np.sin(2 * gamma * fields), fields**2 @ np.cos(2 * gamma * fields)
    assert state.expectation(table) == pytest.approx(np.sin(2 * beta) * sines, abs=1e-11)
    expected = [[2 * np.sin(2 * beta) * cosines, 2 * np.cos(2 * beta) * sines]]
    np.testing.assert_allclose(state.gradient(table), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    "sizes", [(), (4,), (2, 3, 1, 5), (2,) * 11, (70, 3, 2), (2, 3, 70)], ids=str
)
def test_cost_table(sizes):
    rng, total = np.random.default_rng(sizes), sum(sizes)
    linear, pairwise = rng.normal(size=total), rng.normal(size=(total, total))
    starts, expected = np.cumsum([0, *sizes])[:-1], []
    for levels in np.ndindex(*sizes):
        hot = (starts + levels).astype(int)
        expected.append(1.5 + linear[hot].sum() + pairwise[np.ix_(hot, hot)].sum())
    np.testing.assert_allclose(
        engine.cost_table(sizes, linear, pairwise, 1.5), expected, atol=1e-12
    )


@pytest.mark.parametrize("sizes", [(2, 3), (2,) * 17, (3, 5, 1, 4, 3, 3, 2, 7)], ids=str)
def test_tables_of_words_and_their_transpose(sizes):
    rng, starts = np.random.default_rng(sizes), np.cumsum([0, *sizes]).tolist()
    bases = tuple(tuple(1 << s + i for i in range(k)) for s, k in zip(starts, sizes, strict=False))
    picks = [rng.permutation(starts[-1])[: rng.integers(1, 6)].tolist() for _ in range(30)]
    words = np.array([sum(1 << wire for wire in pick) for pick in picks])
    states = sum(np.ix_(*bases)).ravel()
    signs = 1.0 - 2 * (np.bitwise_count(states[:, None] & words) % 2)
    weights, table = rng.normal(size=30), np.empty(len(states))
    variables = [Placed(FixedWeight(b - a, 1), tuple(range(a, b))) for a, b in pairwise(starts)]
    plan = Words(words.tolist(), variables, True)
    plan.fill(table, weights)
    np.testing.assert_allclose(table, signs @ weights, atol=1e-12)
    np.testing.assert_allclose(plan.sums(table), table @ signs, atol=1e-7)


@pytest.mark.parametrize("sizes", [(2,) * 8, (3, 5, 7)])
def test_samples_follow_the_probabilities(sizes):
    table = np.random.default_rng(0).normal(size=math.prod(sizes))
    state = engine.Ansatz(sizes).run(table + table[::-1], np.array([[0.2, 0.3]]))
    drawn = state.sample(200_000, np.random.default_rng(1))
    counts = np.bincount(drawn, minlength=len(table))
    assert chisquare(counts, 200_000 * state.probabilities()).pvalue > 1e-3
    assert np.array_equal(drawn[:50], state.sample(50, np.random.default_rng(1)))


def test_results_do_not_depend_on_threads(monkeypatch):
    table = np.random.default_rng(0).normal(size=2**19)
    ansatz = pickle.loads(pickle.dumps(engine.Ansatz((2,) * 19)))

    def gradient(scale):
        return ansatz.run(table, np.full((2, 2), scale)).gradient(table).tolist()

    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    alone = [gradient(scale / 7) for scale in range(6)]
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 4)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(gradient, np.arange(6) / 7)) == alone


@pytest.mark.parametrize(("bits", "size"), [(45, r"7\.86e\+5 GiB"), (2000, r"e\+594 GiB")])
def test_too_large_is_refused_before_allocating(bits, size):
    linear, pairwise = np.zeros(2 * bits), np.zeros((2 * bits, 2 * bits))
    assert engine.fits((2,) * 10) and not engine.fits((2,) * bits)
    tracemalloc.start()
    with pytest.raises(TooLargeError, match=size):
        engine.cost_table((2,) * bits, linear, pairwise)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


def test_bad_input_is_named():
    ansatz, table = engine.Ansatz((2, 3)), np.arange(6.0)
    with pytest.raises(ValueError, match=r"table must have shape \(6,\)"):
        ansatz.run(table[:5], np.ones((1, 2)))
    with pytest.raises(ValueError, match=r"angles must have shape \(2, 2\)"):
        ansatz.run(table, np.ones(2))
    with pytest.raises(ValueError, match=r"pairs\[1\]"):
        engine.Ansatz((2, 3), [[(0, 1)], [(0, 3)]])
    with pytest.raises(ValueError, match="not finite"):
        ansatz.run(table, np.array([[np.nan, 1]])).sample(1, np.random.default_rng(0))
    state = ansatz.run(table, np.ones((1, 2)))
    with pytest.raises(ValueError, match="observable must have shape"):
        state.expectation(table[:3])
    state.gradient(table)
    with pytest.raises(RuntimeError, match="used up"):
        state.probabilities()


def run_script(script, **environment):
    command, settings = [sys.executable, "-c", script], {**os.environ, **environment}
    return subprocess.run(command, env=settings, capture_output=True, text=True, check=True).stdout


def test_a_thread_may_outlive_the_main_one():
    script = """
import threading, numpy as np
from qnn.simulator import engine
table = np.arange(2.0**18)
def energy():
    return engine.Ansatz((2,) * 18).run(table, np.ones((1, 2))).expectation(table)
def later(expected):
    threading.main_thread().join()
    print(energy() == expected)
threading.Thread(target=later, args=[energy()]).start()
"""
    assert run_script(script, NUMBA_NUM_THREADS="2").split() == ["True"]


SCRIPT = """
import sys, numpy as np
from qnn.simulator import engine
from qnn.simulator.kernels import passes
table = np.sin(np.arange(2 * 2 * 3 * 7 * 5.0))
print(*engine.Ansatz((2, 2, 3, 7, 5)).run(table, np.ones((2, 2))).gradient(table).ravel())
sizes = [engine.FixedWeight(14, 6)]
table = engine.term_table(sizes, {(0, 5, 13): 1.0, (2, 12): 0.5}, spin=True)
print(*engine.Ansatz(sizes).run(table, np.ones((1, 2))).gradient(table).ravel())
print(len(passes.run.stats.cache_misses), "pennylane" in sys.modules)
"""


def test_a_new_process_finds_the_kernels_and_a_plain_processor_agrees(tmp_path):
    check((2, 2))
    *here, misses, pennylane = run_script(SCRIPT).split()
    assert (misses, pennylane) == ("0", "False")
    plain = run_script(SCRIPT, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)).split()
    np.testing.assert_allclose(np.array(plain[:-2], float), np.array(here, float), atol=1e-13)
