import pytest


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
