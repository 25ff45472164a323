"""Accounts, options, splitting and failures, against a stand-in for IBM's service."""

import copy
import logging
import math
import pickle
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import qiskit_ibm_runtime
from pennylane_qiskit import qiskit_session
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Batch, Session
from qiskit_ibm_runtime.accounts import AccountManager
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.fake_provider import FakeFractionalBackend, FakeGuadalupeV2

import qnn
from qnn.devices.ibm import jobs
from qnn.devices.ibm.device import JobError
from tests.devices.ibm.helpers import TOLERANCE, on_both, send
from tests.devices.ibm.service import PINNED_CLIENT, TOKEN

X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1]


pytestmark = pytest.mark.usefixtures("service")


def everything_said(error):
    chain = [error.__cause__, error.__context__]
    return "".join(traceback.format_exception(error)) + repr(error) + repr(chain)


@pytest.mark.parametrize(("spec", "name"), [("ibm_here", "ibm_here"), ("least_busy", "ibm_idle")])
def test_a_real_name_goes_through_the_account_in_job_mode(service, spec, name):
    device = qnn.IBMDevice(f"ibm:{spec}")
    assert send(device, [1, 0, 1]) == [1, 0, 1]
    assert (device.spec, device.noisy, device.job_ids) == (f"ibm:{name}", True, ["job-0"])
    assert service.connections == [{}]
    assert service.executions == [30]


def test_twirling_decoupling_and_other_options_reach_the_service(service):
    device = qnn.IBMDevice(
        "ibm:ibm_here",
        twirling=True,
        dynamical_decoupling={"sequence_type": "XY4"},
        options={"execution": {"rep_delay": 1e-4}},
    )
    send(device)
    sent = service.requests[0].options
    assert sent["twirling"].items() >= {"enable_gates": True, "enable_measure": True}.items()
    assert sent["dynamical_decoupling"].items() >= {"enable": True, "sequence_type": "XY4"}.items()
    assert sent["execution"]["rep_delay"] == 1e-4


@pytest.mark.parametrize(
    ("twirling", "shots", "run"),
    [
        (True, 10, 64),
        (True, 1024, 1024),
        (True, 5000, 32 * 157),
        ({"num_randomizations": 3}, 10, 12),
        ({"shots_per_randomization": 7}, 10, 14),
        ({"num_randomizations": 5, "shots_per_randomization": 100}, 10, 500),
    ],
)
def test_the_shots_that_twirling_adds_are_priced_and_capped(service, twirling, shots, run):
    device = qnn.IBMDevice("ibm:ibm_here", twirling=twirling, max_shots=3 * run)
    assert qnn.dry_run(send, device, [1, 0], shots).shots == 2 * run
    assert send(device, [1, 0], shots) == [1, 0]
    # The pinned client leaves the rounding to IBM.
    assert service.executions == [2 * (shots if PINNED_CLIENT else run)]
    assert device.shots_left == run


def test_conditions_are_twirled_or_refused_before_sending(service):
    net = qnn.Network([1, 1], tries=2, device=qnn.IBMDevice("ibm:ibm_here", twirling=True))
    if PINNED_CLIENT:
        assert net(np.array([1.0, 0.0]), [np.pi / 2]) == pytest.approx([1])
    else:
        with pytest.raises(ValueError, match="Turn twirling off"):
            net(np.array([1.0, 0.0]), [np.pi / 2])
    assert len(service.requests) == PINNED_CLIENT


def test_twirling_with_too_few_shots_is_refused(service):
    twirling = {"num_randomizations": 32, "shots_per_randomization": 32}
    with pytest.raises(ValueError, match=r"2,048 shots.*32 × 32"):
        send(qnn.IBMDevice("ibm:ibm_here", twirling=twirling), shots=2048)
    assert not service.requests


@pytest.mark.parametrize("dynamic", [False, True])
def test_fractional_gates_are_not_sent(service, dynamic):
    def circuit():
        qml.H(0), qml.RX(0.7, 1), qml.CRZ(2.4, [0, 1]), qml.CRX(-0.9, [1, 0])
        if dynamic:
            qml.RY(2.0, 2), qml.cond(qml.measure(2), qml.ControlledPhaseShift)(1.9, [0, 1])
        qml.H(0), qml.RX(0.5, 1)
        return qml.probs(wires=[1, 0])

    service.chip = FakeFractionalBackend
    backend = service.backend("ibm_here", use_fractional_gates=True)
    assert "rzz" in backend.target
    np.testing.assert_allclose(*on_both(circuit, qnn.IBMDevice(backend)), atol=TOLERANCE)
    assert not {"rx", "rzz"} & set(service.requests[0].circuits[0].count_ops())


def test_retries_come_back_right_and_split_at_the_limit_on_conditions(service, monkeypatch):
    exact = qnn.Network([2, 1], tries=3)
    net = exact.replace(device=qnn.IBMDevice("ibm:ibm_here", pack=False), shots=2000)
    params = net.pack([([[0.5], [-0.2]], [0.55])])
    assert qnn.dry_run(net, params, np.ones((1200, 2))).jobs == 1
    assert qnn.dry_run(net, params, np.ones((1201, 2))).jobs == 2
    monkeypatch.setitem(jobs.JOB_LIMITS, "measurements that conditions test", 7)
    np.testing.assert_allclose(net(params, X), exact(params, X), atol=0.04)
    assert service.executions == [6000, 2000]


def test_with_no_account_the_error_says_how_to_make_one(monkeypatch, tmp_path):
    def look_for_account():
        AccountManager.get(filename=str(tmp_path / "accounts.json"))

    monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", look_for_account)
    with pytest.raises(ConnectionError, match=r"save_account.*QISKIT_IBM_TOKEN.*fake_fez"):
        qnn.IBMDevice("ibm:ibm_fez")


@pytest.mark.parametrize("call", ["backend", "backend_properties", "_run", None])
def test_an_old_client_that_is_turned_away_is_told_how_to_upgrade(service, call):
    def refuse(*arguments, **keywords):
        raise RuntimeError("410 Gone")

    if call:
        setattr(service, call, refuse)
    # The client reads a refused list of backends as an empty one.
    with pytest.raises((ConnectionError, JobError, ValueError)) as caught:
        send("ibm:ibm_here" if call else "ibm:unlisted")
    assert ("pip install --upgrade qiskit-ibm-runtime" in str(caught.value)) == PINNED_CLIENT


def test_least_busy_passes_over_a_machine_that_runs_no_conditions(service):
    service.chip = FakeGuadalupeV2
    with pytest.raises(ValueError, match="no backend with conditions and resets"):
        qnn.IBMDevice("ibm:least_busy")


def test_a_closed_batch_says_how_to_go_on(service):
    batch = Batch(service.backend("ibm_here"))
    batch.close()
    with pytest.raises(JobError, match=r"closed.*go on outside it.*10 minutes"):
        send(qnn.IBMDevice("ibm:ibm_here", session=batch))
    assert not service.requests


def test_an_unknown_backend_and_noise_off_are_refused():
    with pytest.raises(ValueError, match="no backend 'torino'"):
        qnn.IBMDevice("ibm:torino")
    with pytest.raises(ValueError, match="noise=False"):
        qnn.IBMDevice("ibm:ibm_here", noise=False)


@pytest.mark.parametrize("end", ["", "\r\n"])
@pytest.mark.parametrize("call", ["backend", "backend_properties", "session_details", "_run", None])
@pytest.mark.parametrize("pickled", [False, True])
def test_a_token_that_the_service_quotes_reaches_no_error_or_log(
    service, call, end, pickled, caplog
):
    def refuse(*arguments, **keywords):
        raise RuntimeError(f"Bad key {service.token!r}")

    batch = Batch(service.backend("ibm_here"))
    batch._session_id = "batch-7"
    device = qnn.IBMDevice("ibm:ibm_here", session=batch)
    device = pickle.loads(pickle.dumps(device)) if pickled else "ibm:ibm_here"
    service.token, service.fates = TOKEN + end, {0: "FAILED"}
    if call:
        setattr(service, call, refuse)
    with caplog.at_level(logging.DEBUG), pytest.raises((ConnectionError, JobError)) as caught:
        send(device)
    assert "<token>" in str(caught.value)
    assert TOKEN not in everything_said(caught.value) + caplog.text


def test_a_pickle_holds_no_token_and_connects_again_only_when_used(service):
    backend = service.backend("ibm_here")
    batch = Batch(backend)
    batch._session_id = "batch-7"
    device = qnn.IBMDevice(backend, session=batch)
    send(device)
    saved = pickle.dumps(device)
    assert TOKEN.encode() not in saved
    twin = pickle.loads(saved)
    assert not service.connections
    assert send(twin) == [1]
    assert service.connections == [{"instance": "crn:mine"}]
    assert (type(twin.session), twin.session.session_id) == (Batch, "batch-7")
    assert copy.deepcopy(device).backend is backend


@pytest.mark.parametrize("how", ["argument", "with", "least_busy", "plugin"])
def test_a_users_batch_or_session_takes_the_job(service, monkeypatch, how):
    through, run = [], Session._run
    monkeypatch.setattr(Session, "_run", lambda self, **kw: through.append(self) or run(self, **kw))
    backend = service.backend("ibm_here")
    if how == "argument":
        session = Session(backend)
        send(qnn.IBMDevice("ibm:ibm_here", session=session))
    elif how == "plugin":
        device = qnn.IBMDevice(backend)
        with qiskit_session(device) as session:
            send(device)
    else:
        with Batch(backend) as session:
            send("ibm:least_busy" if how == "least_busy" else "ibm:ibm_here")
    send("ibm:ibm_here")
    assert through == [session]


def test_a_batch_on_another_backend_takes_nothing(service):
    with Batch(service.backend("ibm_there")):
        with pytest.raises(ValueError, match="ibm_there"):
            send("ibm:ibm_here")
        with pytest.raises(ValueError, match="ibm_there"):
            qnn.dry_run(send, "ibm:ibm_here")
        send("ibm:fake_manila")
    assert not service.requests


@pytest.mark.parametrize(
    ("limit", "value", "expected"),
    [("executions", 35, [30, 30, 10]), ("control instructions on a qubit", 300, [40, 30])],
)
def test_a_step_is_split_only_at_a_limit(service, monkeypatch, limit, value, expected):
    bits = [1, 0, 0, 1, 1, 1, 0]
    assert send("ibm:ibm_here", bits) == bits
    monkeypatch.setitem(jobs.JOB_LIMITS, limit, value)
    assert send("ibm:ibm_here", bits) == bits
    assert service.executions == [70, *expected]


def test_the_limit_on_two_qubit_gates_is_for_one_circuit(service, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_TWO_QUBIT_GATES", 2)
    assert send("ibm:ibm_here", [1, 0, 1]) == [1, 0, 1]
    monkeypatch.setattr(jobs, "MOST_TWO_QUBIT_GATES", 1)
    with pytest.raises(qnn.TooLargeError, match="2 two-qubit gates"):
        send("ibm:ibm_here")
    assert service.executions == [30]


def test_ibms_own_limits_split_a_plan(service):
    device = qnn.IBMDevice("ibm:ibm_here", max_shots=math.inf)
    assert qnn.dry_run(send, device, np.ones(1000), 10_000).jobs == 1
    assert qnn.dry_run(send, device, np.ones(1001), 10_000).jobs == 2
    assert qnn.dry_run(send, device, np.ones(400_000), 1).jobs == 2
    with pytest.raises(qnn.TooLargeError, match="10,000,001 executions"):
        send(device, shots=10_000_001)
    assert not service.requests


@pytest.mark.parametrize("fate", ["FAILED", "CANCELLED", RequestsApiError("No such job", 404)])
def test_a_failed_job_raises_with_its_id_and_stops_the_rest(service, monkeypatch, fate):
    monkeypatch.setitem(jobs.JOB_LIMITS, "executions", 10)
    service.fates = {1: fate, 2: "QUEUED"}
    with pytest.raises(JobError, match=r"job-1 failed.*job-2 was cancelled") as caught:
        send("ibm:ibm_here", [1, 0, 1])
    assert pickle.loads(pickle.dumps(caught.value)).job_id == "job-1"
    assert len(service.requests) == 3
    assert service.cancelled == (["job-2"] if isinstance(fate, str) else ["job-1", "job-2"])


@pytest.mark.parametrize("call", ["job_get", "job_results"])
@pytest.mark.parametrize(
    "error", [OSError(TOKEN), RequestsApiError(TOKEN), RequestsApiError(TOKEN, 502)]
)
def test_a_job_outlasts_a_dropped_link_but_not_for_ever(service, monkeypatch, caplog, call, error):
    answer, failures = getattr(service, call), [error] * 2

    def unsteady(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return answer(*arguments, **keywords)

    monkeypatch.setattr(jobs, "RECONNECTION_PAUSES", (0, 0))
    setattr(service, call, unsteady)
    assert send("ibm:ibm_here", [1, 0]) == [1, 0]
    assert (len(service.requests), service.cancelled) == (1, [])
    failures += [error] * 3
    with pytest.raises(JobError, match="job-1 failed") as caught:
        send("ibm:ibm_here")
    assert "Asking again" in caplog.text
    assert TOKEN not in caplog.text + everything_said(caught.value)


def test_ctrl_c_cancels_the_job_and_names_it(service):
    service.fates = {0: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt, match="job-0 was cancelled"):
        send("ibm:ibm_here")
    assert (len(service.requests), service.cancelled) == (1, ["job-0"])


def test_a_failed_submission_is_not_repeated_and_only_it_stays_counted(service, monkeypatch):
    monkeypatch.setitem(jobs.JOB_LIMITS, "executions", 10)
    service.fates, service.refusals = {0: "QUEUED"}, {1: OSError("Timed out")}
    device = qnn.IBMDevice("ibm:ibm_here", max_shots=100)
    with pytest.raises(JobError, match=r"Timed out.*job-0 was cancelled.*may have arrived"):
        send(device, [1, 0, 1, 1])
    assert (len(service.requests), device.shots_left) == (1, 80)


@pytest.mark.parametrize("batch", [False, True])
def test_a_job_that_meets_a_server_error_is_posted_once(service, batch):
    methods = []

    class Gateway(BaseHTTPRequestHandler):
        def do_POST(self):
            methods.append(self.command)
            self.send_response(200 if methods == ["GET", "GET"] else 504)
            self.end_headers()

        do_GET = do_POST

    def ask_usage_then_post(**_):
        service._session.get("/usage"), service._session.post("/jobs")

    backend, adapter = service.backend("ibm_here"), service._session.get_adapter("http://")
    own, service._run = adapter.max_retries, ask_usage_then_post
    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        service._session.base_url = f"http://127.0.0.1:{server.server_port}"
        service._session.trust_env = False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with pytest.raises(JobError, match=r"504.*may have arrived"):
            send(qnn.IBMDevice(backend, session=Batch(backend) if batch else None))
        server.shutdown()
    assert methods == ["GET", "GET", "POST"]
    assert adapter.max_retries is own


def test_the_plugins_own_remote_device_is_neither_run_nor_pickled(service):
    stock = qml.device("qiskit.remote", wires=2, backend=service.backend("ibm_here"))
    model = qnn.RUSClassifier((), device=stock, max_iter=1)
    for use in (lambda: model.fit(X, Y), lambda: pickle.dumps(model)):
        with pytest.raises(ValueError, match="Give its backend"):
            use()
    assert not service.requests


def test_the_plugins_own_remote_device_runs_on_a_simulator():
    stock = qml.device("qiskit.remote", wires=2, backend=AerSimulator(seed_simulator=0))
    net, params = qnn.Network([1, 1], device=stock, shots=20_000), qml.numpy.array([1.0, 0.05])
    gradient = qml.grad(lambda p: net(p, [1.0])[0])
    assert [*gradient(params), gradient.forward] == pytest.approx([0.817, 0.817, 0.902], abs=0.08)


def models(device):
    """Each kind of model, and how to run it for several steps."""
    points = np.random.default_rng(0).normal(size=(12, 2))
    problem = qnn.Problem.from_graph(nx.path_graph(2), 2)
    settings = {"device": device, "shots": 50, "random_state": 0}
    return {
        "classifier": (qnn.RUSClassifier((), **settings), lambda model: model.fit(X, Y)),
        "regressor": (qnn.QAOARegressor(**settings), lambda model: model.fit(points, points[:, 0])),
        "clustering": (qnn.QAOAClustering(**settings), lambda model: model.fit(points)),
        "qaoa": (
            qnn.QAOA(problem, device=device, shots=50, seed=0),
            lambda model: model.solve(tune_on="device"),
        ),
    }


@pytest.mark.parametrize("fate", ["FAILED", KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("kind", "attribute"), [("classifier", "params_"), ("regressor", "coef_"), ("qaoa", "angles_")]
)
def test_a_broken_fit_keeps_its_last_finished_step(service, kind, attribute, fate):
    model, run = models("ibm:ibm_here")[kind]
    steps = []
    service.fates = {3: fate}
    with pytest.raises((JobError, KeyboardInterrupt), match="job-3"):
        if kind == "qaoa":
            model.solve(tune_on="device", callback=steps.append)
        else:
            run(model.set_params(callback=steps.append))
    assert (len(steps), len(service.requests)) == (3, 4)
    np.testing.assert_array_equal(getattr(model, attribute), steps[-1].params)
    if kind != "qaoa":
        assert model.set_params(device=None).predict(X).shape == (4,)


@pytest.mark.parametrize("kind", ["classifier", "regressor", "clustering", "qaoa"])
def test_no_model_saves_or_pickles_the_token(service, tmp_path, kind):
    model, run = models(service.backend("ibm_here"))[kind]
    service.fates = {2: "CANCELLED"}
    with pytest.raises(JobError, match="job-2"):
        run(model)
    assert TOKEN.encode() not in pickle.dumps(model) + repr(model).encode()
    if kind != "clustering":
        qnn.save(model, tmp_path / "model.qnn")
        assert qnn.load(tmp_path / "model.qnn").device is None


def test_a_key_among_the_options_is_named_but_not_shown():
    options = {"token": "a-misplaced-key"}
    with pytest.raises(ValueError, match="token") as raised:
        qnn.IBMDevice("fake_manila", options=options)
    assert options["token"] not in str(raised.value) and raised.value.__context__ is None
