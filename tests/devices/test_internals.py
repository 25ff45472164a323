"""Each private name of another library that qnn.devices relies on is still there."""

import pickle

import pennylane as qml
from pennylane_qiskit import qiskit_session
from qiskit_ibm_runtime import QiskitRuntimeService
from qiskit_ibm_runtime.api.session import RetrySession

import qnn
from qnn.devices import internals
from tests.devices.ibm.service import Service


def test_lightning_keeps_its_state_in_statevector_and_rebuilds_it():
    tape = qml.tape.QuantumScript([qml.X(0)], [qml.expval(qml.Z(0))])
    device = qml.device("lightning.qubit", wires=1)
    qml.execute([tape], device)
    assert device._statevector is not None
    twin = pickle.loads(pickle.dumps(internals.lightning_without_state(device)))
    assert qml.execute([tape], twin)[0] == -1


def test_an_ibm_backend_keeps_its_instance_in_instance():
    assert internals.ibm_instance(Service().backend("ibm_here")) == "crn:mine"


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
    service._api_clients = {"crn:mine": client}
    backend = Service().backend("ibm_here")
    backend._service = service
    adapter = client._session.get_adapter("https://")
    assert adapter.max_retries.is_retry("POST", 504)
    with internals.posting_once(backend):
        assert not adapter.max_retries.is_retry("POST", 504)
        assert adapter.max_retries.is_retry("GET", 504)


def test_the_plugins_qiskit_session_sets_session():
    device = qnn.IBMDevice("ibm:fake_manila")
    with qiskit_session(device) as session:
        assert device._connection.session is session
    assert device.session is None
