import math

import numpy as np
import pytest

import qnn

T = [[1, 1, 1], [0, 1, 0], [0, 1, 0]]
L = [[1, 0, 0], [1, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize("options", [{}, {"device": "default.qubit", "shots": 1024, "seed": 0}])
def test_letters_come_back_from_any_one_wrong_pixel(options):
    letters = np.array([T, L])
    probes = letters[:, None] ^ np.eye(9, dtype=int).reshape(9, 3, 3)
    assert (qnn.Hopfield(letters, **options).recall(probes) == letters[:, None]).all()


def classical(patterns, state):
    weights, state = patterns.T @ patterns - len(patterns) * np.eye(len(state)), state.copy()
    for _ in range(20):
        for i in range(len(state)):
            state[i] = np.sign(weights[i] @ state) or state[i]
    return state


def test_matches_a_classical_network():
    rng = np.random.default_rng(0)
    patterns = rng.choice([-1, 1], (7, 64))
    wanted = patterns[rng.integers(7, size=100)]
    probes = wanted * np.where(rng.random(wanted.shape) < 0.2, -1, 1)
    expected = np.array([classical(patterns, probe) for probe in probes])
    assert (qnn.Hopfield(patterns).recall(probes) == expected).all()

    def rate(order):
        memory = qnn.Hopfield(patterns, order, tries=math.inf, shots=1, seed=0)
        return (memory.recall(probes, max_sweeps=8) == wanted).all(1).mean()

    assert rate(8) == pytest.approx((expected == wanted).all(1).mean(), abs=0.05)
    assert rate(1) < 0.1


def test_bad_input():
    with pytest.raises(ValueError, match="must hold 0 and 1"):
        qnn.Hopfield([[0, 1, 2]])
    with pytest.raises(ValueError, match="probe must have shape"):
        qnn.Hopfield([T]).recall([1, 0])
