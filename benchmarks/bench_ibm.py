"""qnn's IBM device on fake backends: beside the stock plugin, its bill, and results under noise."""

from contextlib import suppress
from functools import partial
from unittest import mock

import networkx as nx
import numpy as np
import pennylane as qml
from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeJakartaV2
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.model_selection import train_test_split

import qnn
from benchmarks.harness import Figure, Timing, once, race, timed

FEZ = "ibm:fake_fez"
STOCK = "qiskit.remote"
SHOTS = 1024
ROWS = np.array(list(np.ndindex(2, 2, 2, 2)))
PARAMS = qml.numpy.array([0.1, 0.4, 0.7, 0.15, 0.1])


def stock_neuron(params, row, order=1):
    """The neuron as the stock plugin can run it: fresh ancillas, read at the end."""
    output = len(row)
    flags = []

    def rotate(level, target, sign):
        if level == 0:
            for wire in range(len(row))[::sign]:
                qml.CRY(2 * sign * params[wire], [wire, target])
            qml.RY(2 * sign * params[-1], target)
            return
        ancilla = output + 1 + len(flags)
        flags.append(ancilla)
        rotate(level - 1, ancilla, 1)
        qml.CRY(sign * np.pi, [ancilla, target])
        rotate(level - 1, ancilla, -1)

    for wire in np.flatnonzero(row).tolist():
        qml.X(wire)
    rotate(order, output, 1)
    return qml.probs(wires=[*flags, output])


def counted(work):
    """Run `work` once. Returns its timing, and the stock plugin's jobs and circuits."""
    run, sizes = SamplerV2.run, []

    def counting(sampler, pubs, **options):
        sizes.append(len(pubs))
        return run(sampler, pubs, **options)

    with mock.patch.object(SamplerV2, "run", counting):
        timing = once(work)
    return timing, len(sizes), sum(sizes)


def gradient_step(quick):
    rows = ROWS[11:12] if quick else ROWS[3::4]
    own = qnn.IBMDevice(FakeJakartaV2())
    net = qnn.Network([4, 1], encoding="basis", device=own, shots=SHOTS, seed=0)
    device = qml.device(STOCK, wires=6, backend=FakeJakartaV2(), seed_transpiler=0)
    qnode = qml.QNode(stock_neuron, device, shots=SHOTS, diff_method="parameter-shift")

    def stock_mean(params):
        joints = [qnode(params, row) for row in rows]
        return sum(joint[1] / (joint[0] + joint[1]) for joint in joints) / len(rows)

    def ours():
        return qml.grad(lambda params: net(params, rows).mean())(PARAMS)

    exact = qml.grad(lambda p: net.replace(device=None, shots=None)(p, rows).mean())(PARAMS)
    with qml.Tracker(own) as tracker:
        first = once(ours)
    jobs, circuits = tracker.totals["jobs"], tracker.totals["executions"]
    mine = Timing(first.answer, first.first_call, timed(ours).median)
    theirs, their_jobs, their_circuits = counted(lambda: qml.grad(stock_mean)(PARAMS))

    def agree(*gradients):
        # Both are noisy, and by different amounts.
        for gradient in gradients:
            np.testing.assert_allclose(gradient, exact, atol=0.6 / np.sqrt(len(rows)))

    case = f"gradient step, 4 input bits, {len(rows)} rows, FakeJakartaV2"
    yield race(case, mine, STOCK, theirs, goal=20, agree=agree)
    yield Figure(f"{case}: jobs", jobs, "", STOCK, their_jobs, at_most=1)
    yield Figure(
        f"{case}: circuits", circuits, "", STOCK, their_circuits, at_most=their_circuits / 7
    )


def one_small_job():
    """On a large fake backend nearly all of the stock time is set-up."""
    stock = qml.device(STOCK, wires=4, backend=FakeFez(), seed_transpiler=0)
    nodes = [qml.QNode(stock_neuron, each, shots=SHOTS) for each in (qnn.IBMDevice(FEZ), stock)]
    arguments = np.array([0.4, 0.5, 0.1]), [1, 1]
    yield race(
        "one two-input neuron, FakeFez",
        lambda: nodes[0](*arguments),
        STOCK,
        once(lambda: nodes[1](*arguments)),
        agree=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=0.1),
    )


def complete_problem(nodes, clusters):
    graph = nx.complete_graph(nodes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(graph.edges))
    nx.set_edge_attributes(graph, dict(zip(graph.edges, weights, strict=True)), "weight")
    return qnn.Problem.from_graph(graph, clusters)


def stock_gates(tape, backend):
    """The CZ gates in the job that the stock plugin builds, which is stopped before it runs."""
    device = qml.device(STOCK, wires=len(tape.wires), backend=backend, seed_transpiler=0)
    with (
        mock.patch.object(SamplerV2, "run", side_effect=InterruptedError) as run,
        suppress(InterruptedError),
    ):
        qml.execute([tape], device)
    return run.call_args.args[0][0].count_ops()["cz"]


def gate_counts(quick):
    backend = FakeFez()
    for inputs, order in [(2, 1), (4, 1), (2, 2)]:
        params, row = np.array(PARAMS[-inputs - 1 :]), np.ones(inputs)
        net = qnn.Network([inputs, 1], order, encoding="basis", device=FEZ)
        tape = qml.tape.make_qscript(stock_neuron, SHOTS)(params, row, order)
        ours, theirs = qnn.dry_run(net, params, row).two_qubit_gates, stock_gates(tape, backend)
        case = f"CZ gates, {inputs} inputs, order {order}, FakeFez"
        yield Figure(case, ours, "", STOCK, theirs, at_most=theirs - 1)
    for nodes, clusters, depth in [(4, 2, 1), (4, 2, 2), (3, 3, 1), (3, 3, 2)][: 1 if quick else 4]:
        qaoa = qnn.QAOA(complete_problem(nodes, clusters), depth, device=FEZ, seed=0)
        stock = qnn.QAOA(qaoa.problem, depth)
        layers = qml.workflow.construct_tape(stock.qnode, level="top")(qaoa.ramp())
        tape = layers.copy(measurements=[qml.counts(wires=range(nodes * clusters))], shots=SHOTS)
        plan, theirs = qnn.dry_run(qaoa), stock_gates(tape, backend)
        case = f"QAOA, {nodes} points, {clusters} clusters, depth {depth}, FakeFez"
        yield Figure(
            f"CZ gates, {case}", plan.two_qubit_gates, "", STOCK, theirs, at_most=theirs - 1
        )
        share = qaoa.solve().valid_share
        yield Figure(f"one-hot share, {case}", share, "", "dry_run", plan.surviving_share)


def activation_error(order, quick, **options):
    """The errors of a two-input neuron over a quarter turn."""
    device = qnn.IBMDevice(FEZ, seed=0, **options)
    net = qnn.Network([2, 1], order, encoding="basis", device=device, shots=50_000)
    angles = np.linspace(0, np.pi / 2, 3 if quick else 9)
    found = [net(theta * np.array([0.4, 0.5, 0.1]), [1, 1])[0] for theta in angles]
    return np.abs(found - qnn.activation(angles, order))


def mitigation(quick):
    for order in (1, 2):
        raw = activation_error(order, quick)
        corrected = activation_error(order, quick, readout_mitigation=True)
        case = f"activation error, order {order}, FakeFez"
        yield Figure(f"largest {case}", raw.max(), at_most=0.03)
        yield Figure(f"mean {case}, mitigated", corrected.mean(), "", "unmitigated", raw.mean())

    problem = complete_problem(3, 3)
    exact = qnn.QAOA(problem, depth=1, seed=0)
    angles = exact.solve().angles
    errors = []
    for mitigate in (True, False):
        device = qnn.IBMDevice(FEZ, seed=0, readout_mitigation=mitigate)
        found = qnn.QAOA(problem, device=device, shots=50_000).evaluate(angles)
        errors.append(1 - found.valid_share)
    case = "share not one-hot, QAOA, 3 points, 3 clusters, FakeFez, mitigated"
    yield Figure(case, errors[0], "", "unmitigated", errors[1])


def packing(quick):
    """What sharing the chip saves, and what its worse qubits cost."""
    exact = qnn.Network([1, 1])
    params, rows = np.array([1.0, 0.0]), np.linspace(0, np.pi / 2, 100)[:, None]
    seconds, errors = [], []
    for pack in (True, False):
        device = qnn.IBMDevice(FEZ, pack=pack, seed=0)
        net = exact.replace(device=device, shots=1000 if quick else 20_000)
        seconds.append(qnn.dry_run(net, params, rows).seconds)
        errors.append(np.abs(net(params, rows) - exact(params, rows)).mean())
    case = "100 angles of a neuron, FakeFez"
    yield Figure(f"processor time, {case}", seconds[0], "s", "pack=False", seconds[1])
    yield Figure(f"mean error, {case}", errors[0], "", "pack=False", errors[1])


def classifier(name, X, y, n_seeds):
    """The default fit and prediction on hardware. Each seed has its own split."""
    bills, times, scores, changes = [], [], [], []
    for seed in range(n_seeds):
        train, test, labels, truth = train_test_split(X, y, stratify=y, random_state=seed)
        device = qnn.IBMDevice(FEZ)
        model = qnn.RUSClassifier(device=device, random_state=seed)
        if seed == 0:
            plan = qnn.dry_run(model, train, labels)
        with qml.Tracker(device) as tracker:
            times.append(once(partial(model.fit, train, labels)).median)
        bills.append(tracker.totals["seconds"])
        scores.append(model.score(test, truth))

        moved = qnn.RUSClassifier(random_state=seed).fit(train, labels)
        exact = moved.score(test, truth)
        changes.append(exact - moved.set_params(device=FEZ).score(test, truth))
    case = f"classifier, {name}, FakeFez"
    yield Figure(f"{case}: fit, by dry run", plan.seconds, "s", at_most=150)
    yield Figure(f"{case}: dearest fit of {n_seeds}", max(bills), "s", at_most=150)
    yield Figure(f"{case}: longest time to simulate a fit", max(times), "s", at_most=120)
    good = sum(score >= 0.9 for score in scores)
    yield Figure(f"{case}: seeds of {n_seeds} at 90% held out", good, at_least=0.9 * n_seeds)
    yield Figure(f"{case}: mean held-out accuracy", np.mean(scores))
    seconds = qnn.dry_run(moved.predict, test[:38]).seconds
    yield Figure(f"{case}: predict 38 rows with the simulator's model", seconds, "s", at_most=10)
    lost = 100 * np.array(changes)
    yield Figure(f"{case}: points lost to noise by that model, mean", lost.mean(), at_most=3)
    yield Figure(f"{case}: points lost to noise by that model, most", lost.max())


def noisy_qaoa(quick):
    """Max-cut of 3-regular graphs, with angles from the simulator."""
    for nodes, depth in [(8, 1), (12, 1), (12, 2), (12, 3)][: 1 if quick else None]:
        problem = qnn.Problem.from_graph(nx.random_regular_graph(3, nodes, seed=0), 2)
        ideal = qnn.QAOA(problem, depth, seed=0)
        angles = ideal.solve().angles
        noisy = qnn.QAOA(problem, depth, device=FEZ, shots=2000, seed=0).evaluate(angles)
        case = f"QAOA, {nodes} nodes, depth {depth}, FakeFez"
        ratio, uniform = noisy.approximation_ratio, noisy.uniform_approximation_ratio
        yield Figure(
            f"{case}: approximation ratio", ratio, "", "uniform", uniform, at_least=uniform
        )
        exact = ideal.evaluate(angles).approximation_ratio
        yield Figure(f"{case}: approximation ratio", ratio, "", "no noise", exact)
        yield Figure(f"{case}: P(optimum)", noisy.p_optimum, "", "uniform", noisy.uniform_p_optimum)


def run(quick):
    yield from gradient_step(quick)
    if not quick:
        yield from one_small_job()
    yield from gate_counts(quick)
    yield from mitigation(quick)
    yield from packing(quick)
    yield from noisy_qaoa(quick)
    yield from classifier("iris", *load_iris(return_X_y=True), 1 if quick else 10)
    if not quick:
        yield from classifier("breast cancer", *load_breast_cancer(return_X_y=True), 10)
