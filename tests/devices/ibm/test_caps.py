"""The caps on shots and seconds, their ledgers, and what a dry run says of them."""

import copy
import functools
import math
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import threading

import joblib
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from qiskit_ibm_runtime import Batch, Session
from sklearn.base import clone

import qnn
from qnn.devices.ibm import caps
from qnn.devices.ibm.plan import current_dry_run
from tests.devices.ibm.helpers import send

pytestmark = pytest.mark.usefixtures("service")


def test_the_default_cap_refuses_before_sending(service):
    with pytest.raises(qnn.TooLargeError, match=r"1,001,000 shots.*1,000,000.*max_shots"):
        send("ibm:ibm_here", np.ones(1001), 1000)
    assert not service.requests
    assert qnn.IBMDevice("ibm:fake_manila").shots_left is None


def test_the_default_cap_holds_across_new_devices(service, monkeypatch):
    monkeypatch.setitem(caps.DEFAULT_LIMITS, "shots", 45)
    devices = ["ibm:ibm_here", service.backend("ibm_there"), "ibm:least_busy"]
    with pytest.raises(qnn.TooLargeError, match="5 are left"):
        for device in devices * 3:
            send(device)
    assert service.executions == [10] * 4
    assert send(qnn.IBMDevice("ibm:ibm_here", max_shots=10)) == [1]


def test_copies_pickles_and_clones_share_a_cap(service):
    device = qnn.IBMDevice("ibm:ibm_here", max_shots=35)
    twins = [
        copy.deepcopy(device),
        pickle.loads(pickle.dumps(device)),
        clone(qnn.QAOAClustering(device=device)).device,
    ]
    for twin in twins:
        send(twin)
    for each in (device, *twins):
        with pytest.raises(qnn.TooLargeError):
            send(each)
    assert device.shots_left == 5


def test_a_cap_goes_on_from_its_count_on_another_machine(monkeypatch, tmp_path):
    device = qnn.IBMDevice("ibm:fake_manila", max_shots=25)
    send(device)
    saved = pickle.dumps(device)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "elsewhere"))
    assert pickle.loads(saved).shots_left == 15


def test_worker_processes_share_the_default_cap(tmp_path):
    def take(folder):
        tempfile.tempdir = folder
        try:
            caps.charge({"shots": caps.Cap("shots", None)}, {"shots": 300_000})
        except qnn.TooLargeError:
            return False
        finally:
            tempfile.tempdir = None
        return True

    caps.Cap("shots", None).add(500_000)
    with joblib.Parallel(2) as workers:
        granted = [workers([joblib.delayed(take)(str(tmp_path))])[0] for _ in range(3)]
    assert granted == [True, False, False]
    assert caps.Cap("shots", None).left == 200_000


def test_the_default_cap_stops_a_loop_of_new_models(service, monkeypatch):
    monkeypatch.setitem(caps.DEFAULT_LIMITS, "shots", 550)
    with pytest.raises(qnn.TooLargeError):
        for _ in range(10):
            net = qnn.Network([2, 1], device="ibm:ibm_here", shots=100)
            net(net.init(seed=0), [0.1, 0.2])
    assert service.executions == [100] * 5


def test_a_dry_run_runs_nothing_on_another_makers_device():
    device = qml.device("null.qubit")
    with qml.Tracker(device) as tracker, pytest.raises(ValueError, match="cannot stand in"):
        qnn.dry_run(send, device)
    assert not tracker.totals


def test_a_process_that_a_dry_run_starts_may_not_send():
    def exit_code():
        child = multiprocessing.get_context("fork").Process(
            target=current_dry_run, kwargs={"hardware": True}
        )
        child.start(), child.join()
        return child.exitcode

    during = []
    qnn.dry_run(lambda: (send("ibm:ibm_here"), during.append(exit_code())))
    assert (during, exit_code()) == ([1], 0)


def test_a_dry_run_sends_nothing_even_from_workers_or_threads(service):
    refused = []

    def in_a_thread():
        try:
            send("ibm:ibm_here")
        except RuntimeError as error:
            refused.append(str(error))

    def work():
        joblib.Parallel(2)(joblib.delayed(send)("ibm:ibm_here", [1], 600_000) for _ in range(2))
        thread = threading.Thread(target=in_a_thread)
        thread.start(), thread.join()

    plan = qnn.dry_run(work)
    assert (plan.jobs, plan.shots, plan.shots_left) == (2, 1_200_000, 1_000_000)
    assert not plan.within_cap and "too few" in str(plan)
    assert "dry run is under way" in refused[0]
    assert not service.requests
    assert send("ibm:ibm_here") == [1]


def test_the_default_cap_on_seconds_stops_many_tiny_jobs(service):
    device = qnn.IBMDevice("ibm:ibm_here")
    assert (device.seconds_left, qnn.IBMDevice("ibm:fake_manila").seconds_left) == (300, None)
    caps.Cap("seconds", None).add(293)
    with pytest.raises(qnn.TooLargeError, match=r"need 2 seconds, and 1 are left.*max_seconds"):
        for _ in range(10):
            send("ibm:ibm_here", shots=1)
    # What was refused is counted against neither cap.
    assert (len(service.requests), device.shots_left) == (3, 1_000_000 - 3)


def test_what_ibm_bills_beyond_the_estimate_counts_once_it_is_known(service):
    for _ in range(3):
        send("ibm:ibm_here")
    service.billed = {"job-0": 150, "job-1": 1}
    device = qnn.IBMDevice("ibm:ibm_here")
    send(device), send(device)
    assert device.seconds_left == pytest.approx(300 - 150 - 4 * 2, abs=0.1)
    service.billed["job-4"] = 143
    with pytest.raises(qnn.TooLargeError, match="max_seconds"):
        send(device)
    assert len(service.requests) == 5


def test_each_cap_is_lifted_on_its_own(service):
    slow = {"options": {"execution": {"rep_delay": 5e-4}}}
    with pytest.raises(qnn.TooLargeError, match="max_seconds"):
        send(qnn.IBMDevice("ibm:ibm_here", max_shots=math.inf, **slow), shots=700_000)
    with pytest.raises(qnn.TooLargeError, match="max_shots"):
        send(qnn.IBMDevice("ibm:ibm_here", max_seconds=math.inf), shots=1_000_001)
    assert not service.requests
    device = qnn.IBMDevice("ibm:fake_manila", max_seconds=5.5)
    send(device, shots=1000), send(pickle.loads(pickle.dumps(device)), shots=1000)
    assert device.seconds_left == pytest.approx(5.5 - 2 * 2.25, abs=0.02)
    with pytest.raises(qnn.TooLargeError, match="max_seconds"):
        send(device)


@pytest.mark.parametrize("kind", [Batch, Session])
def test_the_time_that_a_session_has_been_open_counts_against_the_cap(service, monkeypatch, kind):
    monkeypatch.setattr(Session, "usage", lambda self: 299.0)
    device = qnn.IBMDevice("ibm:ibm_here", session=kind(service.backend("ibm_here")))
    if kind is Batch:
        assert send(device) == [1]
    else:
        with pytest.raises(qnn.TooLargeError, match="1 are left"):
            send(device)


@pytest.mark.parametrize(
    ("options", "jobs", "shots", "short"),
    [
        ({}, 2, 1000, None),
        ({}, 150, 1, "seconds"),
        ({"max_seconds": 4}, 2, 1000, "seconds"),
        ({"max_seconds": math.inf}, 2, 600_000, "shots"),
    ],
)
def test_a_dry_run_on_a_fake_answers_for_the_real_machines_caps(options, jobs, shots, short):
    device = qnn.IBMDevice("ibm:fake_manila", **options)
    plan = qnn.dry_run(lambda: [send(device, shots=shots) for _ in range(jobs)])
    assert plan.within_cap == (short is None)
    verdicts = [line.split()[2] for line in str(plan).splitlines() if "too few" in line]
    assert verdicts == ([short] if short else [])


def test_a_dry_run_that_runs_out_of_time_promises_no_fit():
    plan = qnn.dry_run(lambda: [send("ibm:fake_manila") for _ in range(200)], time_limit=1e-9)
    assert plan.seconds < plan.seconds_left and not plan.complete and not plan.within_cap
    assert "may not suffice" in str(plan)


def test_a_dry_run_of_a_partial_calls_no_callback():
    steps = []
    model = qnn.RUSClassifier((), device="ibm:fake_manila", max_iter=1, callback=steps.append)
    assert qnn.dry_run(functools.partial(model.fit, [[0], [1]]), [0, 1]).jobs
    assert not steps and not hasattr(model, "params_")


class Recorder:
    """A callback that cannot be copied."""

    def __init__(self):
        self.lock, self.steps = threading.Lock(), []

    def __call__(self, step):
        self.steps.append(step)


@pytest.mark.parametrize("kind", ["function", "method", "object"])
def test_a_dry_run_neither_calls_nor_removes_any_kind_of_callback(kind):
    recorder = Recorder()
    kinds = {"function": lambda step: recorder(step), "method": recorder.__call__}
    callback = kinds.get(kind, recorder)
    model = qnn.RUSClassifier((), device="ibm:fake_manila", max_iter=1, callback=callback)
    assert qnn.dry_run(model, [[0], [1]], [0, 1]).jobs
    qaoa = qnn.QAOA(qnn.Problem.from_graph(nx.path_graph(2), 2), depth=1, device="ibm:fake_manila")
    assert qnn.dry_run(functools.partial(qaoa.solve, callback=callback)).jobs
    assert not recorder.steps and model.callback is callback


def test_a_dry_run_reports_gates_and_qubits_when_no_shot_would_survive():
    problem = qnn.Problem.from_graph(nx.random_regular_graph(3, 20, seed=0), 3)
    plan = qnn.dry_run(
        qnn.QAOA(problem, depth=1, device="ibm:fake_fez", shots=100).energy, [[0.3, 0.2]]
    )
    assert plan.qubits >= 60 and plan.two_qubit_gates > 360
    assert (plan.survives, plan.complete, plan.surviving_share) == (False, False, 0)
    assert "would stop the run" in str(plan)


def test_what_another_program_spent_of_a_cap_outlasts_that_program(tmp_path):
    cap = caps.Cap("shots", 10)
    subprocess.run(
        [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer).add(3)"],
        input=pickle.dumps(cap),
        env={**os.environ, "TMPDIR": str(tmp_path)},
        check=True,
    )
    assert cap.left == 7


def test_a_program_keeps_one_ledger_and_leaves_none(tmp_path):
    program = (
        "import os, sys; from qnn.devices.ibm.caps import Cap\n"
        "for limit in (None, 5, 7): Cap('shots', limit).add(1)\n"
        "if sys.argv[1] == 'killed': os._exit(0)"
    )

    def ledgers_after(end):
        environment = {**os.environ, "TMPDIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", program, end], env=environment, check=True)
        return len(list(tmp_path.glob("qnn-*")))

    ours = caps.Cap("shots", 10)
    ours.add(4)
    assert [ledgers_after(end) for end in ("ends", "killed", "killed", "ends")] == [1, 2, 2, 1]
    assert ours.left == 6
