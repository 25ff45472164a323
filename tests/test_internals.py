"""Each test fails if a library changes a private name that `qnn._internals` relies on."""

import copy
import pickle

import autograd
import jax
import numba
import numpy as np
import pennylane as qml
import pytest
import torch
from numba.core.caching import FunctionCache, NullCache
from pennylane_qiskit import qiskit_session
from qiskit_ibm_runtime import QiskitRuntimeService
from qiskit_ibm_runtime.api.session import RetrySession

import qnn
from qnn import _internals
from qnn._internals import Tracing, tracing
from tests.devices.ibm.service import Service


def test_running_qnode():
    seen = []

    @qml.qnode(qml.device("default.qubit"))
    def node():
        seen.append([_internals.running_qnode(qml.QNode.__call__)])
        seen[-1].append(_internals.running_qnode(qml.QNode.construct))
        return qml.probs(wires=0)

    node(), qml.draw(node)()
    assert seen == [[node, node], [None, None]]


def test_call_under_way():
    seen = []

    def objective(x):
        call = _internals.call_under_way(qml.fourier.coefficients)
        seen.append((call.tool, call.variables["use_broadcasting"], call.remembered(len(seen))))
        assert call.callee.f_code is objective.__code__
        return 0.0

    for _ in range(2):
        qml.fourier.coefficients(objective, 1, 1)
    assert seen == [(qml.fourier.coefficients, False, first) for first in (0, 0, 0, 3, 3, 3)]
    assert _internals.call_under_way(qml.fourier.coefficients) is None


def test_a_step_added_while_the_circuit_is_built_is_run():
    @qml.qnode(qml.device("default.mixed"))
    def node():
        node.compile_pipeline.add_transform(qml.noise.insert, qml.BitFlip, 1.0, "end")
        return qml.expval(qml.Z(0))

    assert node() == pytest.approx(-1)


def test_viewed_as():
    class Pipeline(qml.CompilePipeline):
        pass

    class Node(qml.QNode):
        pass

    pipeline = qml.CompilePipeline()
    _internals.viewed_as(Pipeline, pipeline).append(qml.transforms.cancel_inverses)
    assert qml.transforms.cancel_inverses in pipeline
    node = _internals.viewed_as(Node, qml.QNode(lambda: qml.probs(0), qml.device("default.qubit")))
    assert list(node()) == [1, 0]
    # If copies came to keep their class, this function could go.
    assert type(copy.copy(node)) is qml.QNode


@pytest.mark.parametrize("name", ["default.qubit", "default.mixed"])
def test_split_device(name):
    device = qml.device(name)
    assert _internals.split_device(device) == (device, [])
    wrapped = qml.noise.insert(qml.transforms.cancel_inverses(device), qml.RX, op_args=0.1)
    plain, steps = _internals.split_device(wrapped)
    assert type(plain) is type(device)
    assert steps == [*wrapped.preprocess_transforms()][-2:]


@pytest.mark.parametrize(
    ("level", "whole"),
    [(0, False), (1, False), ("user", False), ("gradient", True), ("device", True)],
)
def test_is_whole_run(level, whole):
    slices = []

    class Pipeline(qml.CompilePipeline):
        def __getitem__(self, levels):
            slices.append(levels)
            return super().__getitem__(levels)

    class Node(qml.QNode):
        compile_pipeline = Pipeline(qml.transforms.cancel_inverses)

    qml.workflow.construct_batch(Node(lambda: qml.probs(0), qml.device("default.qubit")), level)()
    assert [_internals.is_whole_run(each, 1) for each in slices] == [whole]


def test_named_measurement():
    class Named(_internals.NamedPostselected, qml.measurements.StateMeasurement):
        process_state = process_samples = process_counts = None

    node = qml.QNode(lambda: Named(obs=qml.Z(0)), qml.device("default.qubit"))
    assert "postselected(PauliZ)" in str(qml.specs(node)())


def test_lightning_keeps_its_state_in_statevector_and_rebuilds_it():
    tape = qml.tape.QuantumScript([qml.X(0)], [qml.expval(qml.Z(0))])
    device = qml.device("lightning.qubit", wires=1)
    qml.execute([tape], device)
    assert device._statevector is not None
    twin = pickle.loads(pickle.dumps(_internals.lightning_without_state(device)))
    assert qml.execute([tape], twin)[0] == -1


def test_an_ibm_backend_keeps_its_instance_in_instance():
    assert _internals.ibm_instance(Service().backend("ibm_here")) == "crn:mine"


def test_the_runtime_keeps_its_http_session_in_get_api_client_session(monkeypatch):
    # The client's own classes, put together without any request.
    monkeypatch.setattr(RetrySession, "request", None)
    service = object.__new__(QiskitRuntimeService)
    client_class = QiskitRuntimeService.__init__.__globals__["RuntimeClient"]

    class Parameters:
        instance = "crn:mine"

        def get_runtime_api_base_url(self):
            return "https://127.0.0.1:0"

        def get_auth_handler(self):
            return None

        def connection_parameters(self):
            return {}

    client = client_class(Parameters())
    service._active_api_client = client
    backend = Service().backend("ibm_here")
    backend._service = service
    adapter = client._session.get_adapter("https://")
    assert adapter.max_retries.is_retry("POST", 504)
    with _internals.posting_once(backend):
        assert not adapter.max_retries.is_retry("POST", 504)
        assert adapter.max_retries.is_retry("GET", 504)


def test_the_plugins_qiskit_session_sets_session():
    device = qnn.IBMDevice("ibm:fake_manila")
    with qiskit_session(device) as session:
        assert device._connection.session is session
    assert device.session is None


def seen_by(transform, x):
    seen = []
    transform(lambda x: (seen.append(tracing(x[0])), (x**3).sum())[1])(x)
    return seen[0]


def test_autograds_box_holds_its_value():
    assert seen_by(autograd.grad, np.ones(2)) == Tracing(order=1)
    assert seen_by(autograd.hessian, np.ones(2)) == Tracing(order=2)


def test_jax_tracers_hold_their_primal_and_their_batch():
    x, rows = jax.numpy.ones(2), jax.numpy.ones((5, 2))
    assert seen_by(jax.grad, x) == Tracing(order=1)
    assert seen_by(jax.jacfwd, x) == Tracing(order=1, forward=True)
    assert seen_by(jax.hessian, x).order == 2
    assert seen_by(jax.jit, x) == Tracing(compiled=True)
    assert seen_by(jax.vmap, rows) == Tracing(rows=5)
    assert seen_by(lambda f: jax.jit(jax.vmap(jax.grad(f))), rows) == Tracing(1, 5, True)


def test_torch_wrappers_show_their_batch():
    x, rows = torch.ones(2), torch.ones(5, 2)
    assert seen_by(lambda f: f, x.clone().requires_grad_()) == Tracing(order=1)
    assert seen_by(lambda f: torch.vmap(torch.func.grad(f)), rows) == Tracing(order=1, rows=5)
    assert seen_by(torch.func.hessian, x).order == 2


def test_pennylane_keeps_the_dtype_of_samples_where_we_read_it():
    assert _internals.sample_dtype(qml.sample(wires=0, dtype="int8")) == "int8"
    assert _internals.sample_dtype(qml.sample(wires=0)) is None


def test_numba_asks_the_cache_that_it_is_given():
    asked = []

    class Cache(NullCache):
        def load_overload(self, sig, target_context):
            asked.append(sig)

    double = numba.njit(lambda x: 2 * x)
    _internals.set_cache(double, Cache())
    assert double(2) == 4
    assert len(asked) == 1


def test_numba_loads_from_its_cache_without_refreshing_the_compiler(tmp_path, monkeypatch):
    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled = numba.njit(cache=True)(double)
    compiled(2)
    [signature], context = compiled.signatures, compiled.targetctx
    monkeypatch.setattr(context, "refresh", None)
    assert _internals.load_cached(FunctionCache(double), signature, context).entry_point(3) == 6
