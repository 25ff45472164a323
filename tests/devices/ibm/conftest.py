import socket
import tempfile

import pytest


@pytest.fixture
def service(monkeypatch, tmp_path):
    """A stand-in for IBM's service, with ledgers of the test's own. No other host can be found."""
    import qiskit_ibm_runtime

    from tests.devices.ibm.service import Service

    def only_this_machine(host, *arguments, look_up=socket.getaddrinfo, **keywords):
        assert host == "127.0.0.1", f"A test tried to reach {host}."
        return look_up(host, *arguments, **keywords)

    stand_in = Service()
    monkeypatch.setattr(socket, "getaddrinfo", only_this_machine)
    monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", stand_in)
    monkeypatch.delenv("QISKIT_IBM_TOKEN", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return stand_in


@pytest.fixture
def jobs(monkeypatch):
    """Each job that a device runs, as the (circuit, angles, shots) that IBM would be sent."""
    from qnn.devices.ibm.device import IBMDevice
    from qnn.devices.ibm.packing import assemble

    seen, run = [], IBMDevice._run

    def record(device, pubs, batch, session):
        width = device.backend.num_qubits
        for job in batch:
            own = job.pubs.values()
            seen.append([(assemble(pub.placements, width), pub.angles, pub.shots) for pub in own])
        return run(device, pubs, batch, session)

    monkeypatch.setattr(IBMDevice, "_run", record)
    return seen
