import copy
import itertools
import math
import pickle

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qnn

LAYERS, ROW = [([[0.1], [0.4], [0.7], [0.15]], [0.1])], [1, 0, 1, 1]
KNOWN = {
    1: (0.9023096176, 0.8169232171, 0.6274347947),
    2: (0.9884140577, 0.2122629091, 0.3242720054),
    3: (0.9998626195, 0.0050921289, 0.1027439858),
}


def value_and_gradients(net, params, x):
    weights = np.arange(1, net.sizes[-1] + 1)
    gradient = qml.grad(lambda p, rows: (weights * net(p, rows) ** 2).sum(), argnums=[0, 1])
    d_params, d_x = gradient(params, x)
    return np.hstack([gradient.forward, d_params, d_x.ravel()])


def random_case(sizes, rows=2, seed=0):
    rng = np.random.default_rng(seed)
    params = pnp.array(rng.normal(size=qnn.Network(sizes).n_params))
    return params, rng.integers(0, 2, (rows, sizes[0])).astype(float)


@pytest.mark.parametrize("device", [None, "default.qubit", "lightning.qubit"])
@pytest.mark.parametrize("encoding", ["angle", "basis"])
@pytest.mark.parametrize("order", KNOWN)
def test_known_values(device, encoding, order):
    net = qnn.Network([4, 1], order, encoding=encoding, device=device)
    params, (value, derivative, success) = net.pack(LAYERS), KNOWN[order]
    gradient = qml.grad(lambda p: net(p, ROW)[0])
    np.testing.assert_allclose(gradient(params), derivative * np.array([*ROW, 1]), atol=1e-9)
    assert gradient.forward == pytest.approx(value, abs=1e-9)
    assert net.success_probability(params, ROW) == pytest.approx(success, abs=1e-9)


@pytest.mark.parametrize("device", [None, "default.qubit"])
@pytest.mark.parametrize(
    ("order", "tries", "success"), [(1, 3, 0.9482861492), (2, 2, 0.6907834005)]
)
def test_retries(device, order, tries, success):
    net = qnn.Network([4, 1], order, tries, device=device)
    params = net.pack(LAYERS)
    assert net.success_probability(params, ROW) == pytest.approx(success, abs=1e-9)
    assert qml.grad(lambda p: net(p, ROW)[0])(params)[-1] == pytest.approx(
        KNOWN[order][1], abs=1e-9
    )


@pytest.mark.parametrize(
    ("sizes", "order", "tries"),
    [([2, 2, 1], 1, 1), ([1, 2, 1, 2], 1, 1), ([2, 1, 1], 2, 1), ([2, 1, 1], 1, 2)],
)
def test_every_way_to_run_gives_one_function(sizes, order, tries):
    params, x = random_case(sizes)
    expected = value_and_gradients(qnn.Network(sizes, order, tries), params, x)
    for encoding, coherent, method in [
        ("angle", False, "parameter-shift"),
        ("angle", False, "backprop"),
        ("angle", True, "parameter-shift"),
        ("basis", True, "parameter-shift"),
        ("basis", True, "backprop"),
    ]:
        net = qnn.Network(sizes, order, tries, encoding, coherent, "default.qubit", None, method)
        np.testing.assert_allclose(value_and_gradients(net, params, x), expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(24))
def test_shift_rule_equals_backprop(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 7, rng.integers(2, 6))
    order, tries = 1 + seed % 4, (1, 2, math.inf)[seed % 3]
    params, _ = random_case(sizes, seed=seed)
    x = rng.normal(size=(5, sizes[0]))
    found, expected = (
        value_and_gradients(qnn.Network(sizes, order, tries, diff_method=method), params, x)
        for method in ("parameter-shift", "backprop")
    )
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_wide_layers_go_in_chunks():
    sizes = [3, 13, 2]
    params, x = random_case(sizes, rows=1100)
    found, expected = (
        value_and_gradients(qnn.Network(sizes, diff_method=method), params, x)
        for method in ("parameter-shift", "backprop")
    )
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_unending_tries_give_independent_neurons():
    net = qnn.Network([2, 2, 1], order=2, tries=math.inf)
    params, x = random_case(net.sizes)
    (w1, b1), (w2, b2) = net.unpack(params)
    q, expected = qnn.activation(x @ w1 + b1, 2), 0
    for bits in itertools.product((0, 1), repeat=2):
        share = np.where(bits, q, 1 - q).prod(1, keepdims=True)
        expected = expected + share * qnn.activation(bits @ w2 + b2, 2)
    np.testing.assert_allclose(net(params, x), expected, atol=1e-12)
    np.testing.assert_allclose(net.success_probability(params, x), 1)


@pytest.mark.parametrize(
    ("sizes", "order", "encoding", "circuits"),
    [
        ([4, 1], 1, "angle", 3 * 5),
        ([4, 1], 1, "basis", 3 * 5),
        ([4, 1], 2, "basis", 3 * 9),
        ([2, 2, 1], 1, "angle", (3 * 2 + 4) * 5),
        ([2, 2, 1], 1, "basis", 3 * (1 + 4 * 3)),
    ],
)
def test_circuit_counts(sizes, order, encoding, circuits):
    device = qml.device("default.qubit")
    net = qnn.Network(sizes, order, encoding=encoding, device=device)
    with qml.Tracker(device) as tracker:
        value_and_gradients(net, *random_case(sizes, rows=3))
    assert (tracker.totals["executions"], tracker.totals["batches"]) == (circuits, 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoding": "basis"},
        {"coherent": True, "tries": 2},
        {"tries": math.inf},
        {"device": "default.mixed"},
        {"device": "qiskit.aer"},
        {
            "device": qml.device("default.qubit", wires=list("hgfedcba"), seed=0),
            "encoding": "basis",
        },
    ],
)
def test_shots_agree_with_exact_results(options):
    params, x = random_case([2, 1, 1], rows=1, seed=3)
    net = qnn.Network([2, 1, 1], shots=20_000, seed=0, **options)
    exact = value_and_gradients(net.replace(device=None, shots=None), params, x)
    found = value_and_gradients(net, params, x)
    np.testing.assert_allclose(found, exact, atol=0.06)
    assert np.abs(found - exact).max() > 1e-6


@pytest.mark.parametrize("device", [None, "default.qubit", "lightning.qubit"])
def test_seeds_and_copies(device):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    params, x = random_case([2, 2, 1])
    nets = [qnn.Network([2, 2, 1], device=device, shots=100, seed=seed) for seed in (1, 1, 2)]
    first, same, other = (net(params, x) for net in nets)
    assert (first == same).all() and (first != other).any()
    copies = [copy.deepcopy(nets[0]), pickle.loads(pickle.dumps(nets[0]))]
    later = nets[0](params, x)
    assert (later != first).any() and all((each(params, x) == later).all() for each in copies)
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


@pytest.mark.parametrize("device", [None, "default.qubit"])
@pytest.mark.parametrize("encoding", ["angle", "basis"])
def test_no_survivors(device, encoding):
    net = qnn.Network([1, 1], order=3, encoding=encoding, device=device, shots=1)
    with pytest.raises(qnn.NoSurvivorsError, match=r"shots=1.*rate is 0.00781.*more shots"):
        net([0, np.pi / 4], [0])


def test_hopeless_circuits_are_refused_beforehand():
    device = qml.device("default.qubit")
    net = qnn.Network([4, 6, 3], order=2, encoding="basis", device=device, shots=1024)
    with qml.Tracker(device) as tracker, pytest.raises(ValueError, match=r"40 wires.*survive"):
        net(net.init(0), ROW)
    assert not tracker.totals


@pytest.mark.parametrize("device", [None, "lightning.qubit"])
@pytest.mark.parametrize("tries", [1, 2])
def test_the_whole_circuit(device, tries):
    net = qnn.Network([2, 1, 1], tries=tries, encoding="basis", device=device, seed=0)
    params, [row, _] = random_case(net.sizes)
    assert qml.draw(net.qnode, max_length=999)(params, row).count("┤↗₀├") == 2
    np.testing.assert_allclose(
        qml.grad(lambda p: net.qnode(p, row)[1])(params),
        qml.grad(lambda p: net(p, row)[0])(params),
        atol=1e-10,
    )
    counts = net.replace(shots=20_000).counts(params, row)
    kept = {key: n for key, n in counts.items() if key.startswith("00")}
    assert sum(counts.values()) == 20_000
    assert sum(kept.values()) / 20_000 == pytest.approx(
        net.success_probability(params, row), abs=0.02
    )
    ones = sum(n for key, n in kept.items() if key.endswith("1"))
    assert ones / sum(kept.values()) == pytest.approx(net(params, row)[0], abs=0.02)


TABLE = np.array(list(itertools.product((0, 1), repeat=2)))


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"device": "default.qubit"}, 1e-10), ({"shots": 100_000, "seed": 0}, 0.02)],
)
def test_superposition_matches_the_rows_taken_alone(options, tolerance):
    exact = qnn.Network([2, 2, 1], encoding="basis")
    params, _ = random_case(exact.sizes)
    x, y = TABLE[[0, 1, 1, 3, 2]], np.array([0, 1, 0, 1, 1])

    def alone(p):
        success, ones = exact.success_probability(p, x), exact(p, x)[:, 0]
        return (success * (y * ones + (1 - y) * (1 - ones))).sum() / success.sum()

    for net in (exact, exact.replace(**options)):
        gradient = qml.grad(lambda p, net=net: net.agreement(p, x, y)[0])
        np.testing.assert_allclose(gradient(params), qml.grad(alone)(params), atol=tolerance)
        assert gradient.forward == pytest.approx(alone(params), abs=tolerance)


@pytest.mark.parametrize("rows", [1, 4, 40])
def test_superposition_takes_the_same_circuits_for_any_table(rows):
    device = qml.device("default.qubit")
    net = qnn.Network([3, 1], encoding="basis", device=device)
    params, x = random_case(net.sizes, rows)
    with qml.Tracker(device) as tracker:
        qml.grad(lambda p: net.agreement(p, x, x[:, 0])[0])(params)
    assert tracker.totals["executions"] == 5


@pytest.mark.parametrize("optimiser", [qml.AdamOptimizer(0.1), qml.GradientDescentOptimizer(0.5)])
def test_pennylane_optimisers(optimiser):
    net = qnn.Network([2, 1])
    params, labels = net.init(0), np.array([0, 0, 0, 1])
    for _ in range(60):
        params = optimiser.step(lambda p: ((net(p, TABLE)[:, 0] - labels) ** 2).mean(), params)
    assert (net(params, TABLE)[:, 0].round() == labels).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [2]}, "at least one layer"),
        ({"sizes": [2, 0, 1]}, "sizes must be an integer"),
        ({"sizes": [2, 40, 1]}, "too wide"),
        ({"sizes": [2, 16, 16, 1]}, "too wide"),
        ({"order": 5}, "order at most 4"),
        ({"order": 11, "diff_method": "backprop"}, "order must be at most 10"),
        ({"order": 1.5}, "order must be an integer"),
        ({"encoding": "amplitude"}, "encoding must be one of"),
        ({"diff_method": "adjoint"}, "diff_method must be one of"),
        ({"diff_method": "backprop", "shots": 10}, "needs shots=None"),
        ({"diff_method": "backprop", "device": "lightning.qubit"}, "can be differentiated"),
        ({"tries": math.inf, "device": "default.qubit"}, "built-in simulator"),
        ({"shots": 0}, "shots must be"),
        ({"device": "default.qbit"}, "Unknown device"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        qnn.Network(**{"sizes": [2, 1]} | options)


@pytest.mark.parametrize(
    ("params", "x", "message"),
    [
        ([0, 0], [0, 0], r"params must have shape \(3,\)"),
        ([0, 0, 0], [0, 0, 0], r"x must have shape"),
        ([0, 0, np.inf], [0, 0], "params holds NaN"),
        ([0, 0, 0], [np.nan, 0], "x holds NaN"),
        ([0, 0, 0], [0.5, 0], "must be bits"),
        ([0, 0, 0], [1j, 0], "real numbers"),
    ],
)
def test_bad_inputs(params, x, message):
    with pytest.raises(ValueError, match=message):
        qnn.Network([2, 1], encoding="basis")(params, x)


@pytest.mark.parametrize("device", [None, "default.qubit"])
def test_a_rare_hidden_bit_made_decisive_by_postselection(device):
    # The bit is 1 once in 10^18, but only then do all four outputs succeed for certain.
    nets = (
        qnn.Network([1, 1, 4], 4, device=device),
        qnn.Network([1, 1, 4], 4, diff_method="backprop"),
    )
    params = nets[0].pack([([[0.0]], [0.266]), (np.full((1, 4), np.pi / 4), np.full(4, np.pi / 4))])
    found, expected = (value_and_gradients(net, params, np.ones((1, 1))) for net in nets)
    assert abs(expected[2]) > 10
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("shots", "tolerance"), [(None, 1e-10), (20_000, 0.05)])
def test_trainable_gates_inside_retries_are_shifted(shots, tolerance):
    net = qnn.Network(
        [1, 1], tries=2, encoding="basis", device="default.qubit", shots=shots, seed=0
    )
    gradient = qml.grad(lambda p: net.qnode(p, [1])[1])(pnp.array([0.95, 0.1]))
    np.testing.assert_allclose(gradient, KNOWN[1][1], atol=tolerance)


def test_backprop_on_a_density_matrix_with_impossible_outcomes():
    net = qnn.Network([2, 1], encoding="basis", device="default.mixed", diff_method="backprop")
    case = pnp.array([0.4, 0.3, 0.0]), np.array([[1.0, 0], [0, 0]])
    for each in (net, net.replace(encoding="angle")):
        expected = value_and_gradients(qnn.Network([2, 1]), *case)
        np.testing.assert_allclose(value_and_gradients(each, *case), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ([2, 1], {"order": 4, "device": qml.device("default.mixed")}),
        ([2, 14, 1], {"coherent": True, "device": qml.device("default.qubit", wires=40)}),
        ([2, 19, 1], {"coherent": True, "shots": 10**9}),
    ],
)
def test_memory_is_refused_at_once(sizes, options):
    with pytest.raises(qnn.TooLargeError):
        value_and_gradients(qnn.Network(sizes, **options), *random_case(sizes, rows=8))


def test_assigning_a_setting_applies_it_or_changes_nothing():
    net = qnn.Network([4, 1])
    net.order = 2
    assert (net.order, net.device) == (2, None)
    with pytest.raises(ValueError, match="shots must be"):
        net.shots = 0
    assert net(net.pack(LAYERS), ROW)[0] == pytest.approx(KNOWN[2][0])


def test_nested_lists_of_traced_values_and_a_qnode_with_shots():
    net = qnn.Network([2, 1], seed=0)
    derivative = qml.grad(lambda w: net(net.pack([([[w], [0]], [0.1])]), [[1, w]])[0, 0])
    assert derivative(pnp.array(0.95)) == pytest.approx(KNOWN[1][1])
    found = qml.set_shots(net.qnode, 5000)([0.95, 0, 0.1], [1, 0])
    assert found[1] == pytest.approx(KNOWN[1][0], abs=0.03)


@pytest.mark.parametrize("options", [{}, {"device": "default.qubit"}])
def test_with_equal_rows_failing_gains_nothing(options):
    net = qnn.Network([2, 2, 1], encoding="basis", **options)
    params, _ = random_case(net.sizes)
    x, y = TABLE[[0, 1, 1, 3]], np.array([0, 1, 0, 1])
    found = qml.grad(lambda p: net.agreement(p, x, y, equal_rows=True)[0])
    expected = qml.grad(lambda p: (1 - pnp.abs(qnn.Network(net.sizes)(p, x)[:, 0] - y)).mean())
    np.testing.assert_allclose(found(params), expected(params), atol=1e-10)
    assert found.forward == pytest.approx(expected.forward, abs=1e-10)


@pytest.mark.parametrize("clip", [False, True])
def test_many_rows_go_in_chunks(clip):
    net = qnn.Network([3, 6, 2, 2], clip=clip)
    params, x = random_case(net.sizes, rows=25_000)
    found, expected = (
        value_and_gradients(each, params, x) for each in (net, net.replace(diff_method="backprop"))
    )
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("method", ["parameter-shift", "backprop"])
def test_too_many_angles_are_refused(method):
    net = qnn.Network([2, 20, 100_000], diff_method=method)
    with pytest.raises(qnn.TooLargeError, match="passing='probabilities'"):
        net(np.zeros(net.n_params), [0, 0])


def test_huge_numbers_of_shots_run_or_are_refused():
    net = qnn.Network([4, 1], shots=10**12, seed=0)
    params = net.pack(LAYERS)
    assert net(params, ROW)[0] == pytest.approx(KNOWN[1][0], abs=1e-5)
    for call in (
        lambda: net.counts(params, ROW),
        lambda: net.replace(device=qml.device("default.qubit"))(params, ROW),
        lambda: net.replace(shots=10**30),
    ):
        with pytest.raises(qnn.TooLargeError):
            call()
