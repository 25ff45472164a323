"""`qnn.QAOA`'s angles: for problems that no state vector holds, and from many starts."""

from collections.abc import Iterator
from pathlib import Path

import networkx as nx
import numpy as np

import qnn
from benchmarks.harness import Figure, timed

# The Tutte 12-cage, in LCF notation: 3-regular, with 126 nodes and no cycle under 12 edges.
CAGE = [17, 27, -13, -59, -35, 35, -11, 13, -53, 53, -27, 21, 57, 11, -21, -57, 59, -17]
# An expected cut this close to the best known one has reached it.
REACHED = 1e-4


def max_cut(graph: nx.Graph) -> qnn.Problem:
    return qnn.Problem.from_qubo(-nx.laplacian_matrix(graph))


def cubic_graph() -> Iterator[Figure]:
    graph = nx.LCF_graph(126, CAGE, 7)
    for depth, published in ((1, 0.6925), (2, 0.7559)):
        timing = timed(lambda depth=depth: qnn.QAOA(max_cut(graph), depth).tune(), 0.2)
        tuning = timing.answer
        case = f"3-regular graph of 126 nodes, depth {depth}, by {tuning.tuned_on}"
        fraction = -qnn.QAOA(max_cut(graph)).energy(tuning.angles) / graph.number_of_edges()
        yield Figure(
            f"{case}: share of edges cut",
            round(fraction, 4),
            peer="uniform shots",
            peer_value=0.5,
            at_least=published,
        )
        yield Figure(f"{case}: tuning", timing.median, "s", at_most=5)


def large_problems(quick: bool) -> Iterator[Figure]:
    rng, n_bits = np.random.default_rng(0), 40 if quick else 150
    Q = rng.normal(size=(n_bits, n_bits))
    cubic = nx.random_regular_graph(3, 10 * n_bits, seed=0)
    cases = [
        (f"Dense problem of {n_bits} bits", lambda: qnn.Problem.from_qubo(Q), 1, 5),
        (f"Random 3-regular graph of {len(cubic):,} nodes", lambda: max_cut(cubic), 2, None),
        (f"10 of {n_bits}, dense", lambda: qnn.Problem.from_qubo(Q, choose=10), 3, None),
    ]
    for case, build, depth, most in cases[: 2 if quick else 3]:
        timing = timed(lambda b=build, d=depth: qnn.QAOA(b(), d, seed=0).tune(), 0.2)
        method = timing.answer.tuned_on
        yield Figure(
            f"{case}, depth {depth}, by {method}: tuning", timing.median, "s", at_most=most
        )

    # An objective other than the mean is tuned on parts. At so small an eta, this one is the mean.
    qaoa = qnn.QAOA(qnn.Problem.from_qubo(Q), 1, seed=0)
    on_parts, exact = qaoa.tune(objective="gibbs", eta=1e-4), qaoa.tune()
    assert (on_parts.tuned_on, exact.tuned_on) == ("parts", "closed form")
    angles = on_parts.angles, qaoa.ramp(), exact.angles
    parts, ramp, best = (qaoa.problem.moments[0] - qaoa.energy(each) for each in angles)
    yield Figure(
        f"Dense problem of {n_bits} bits: share of the best gain that angles from parts give",
        parts / best,
        peer="the untuned ramp",
        peer_value=ramp / best,
    )


def restarts(quick: bool) -> Iterator[Figure]:
    rows = np.loadtxt(Path(__file__).with_name("six_node_cuts.csv"), delimiter=",")
    rows, atlas = rows[:2] if quick else rows, nx.graph_atlas_g()
    for depth, goal in ((2, 112), (3, 106)):
        reached = dict.fromkeys((0, 100), 0)
        for row in rows:
            qaoa = qnn.QAOA(max_cut(atlas[int(row[0])]), depth, seed=0)
            for count in reached:
                tuning = qaoa.tune(objective="mean", restarts=count, tol=1e-4 if count else 1e-8)
                reached[count] += int(-qaoa.energy(tuning.angles) > row[depth - 1] - REACHED)
        yield Figure(
            f"Of {len(rows)} graphs of 6 nodes, those at their best known cut at depth {depth}, "
            "with 100 restarts",
            reached[100],
            peer="no restarts",
            peer_value=reached[0],
            at_least=None if quick else goal,
        )


def run(quick: bool) -> Iterator[Figure]:
    yield from cubic_graph()
    yield from large_problems(quick)
    yield from restarts(quick)
