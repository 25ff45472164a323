import pytest


@pytest.fixture
def jobs(monkeypatch):
    """The (circuit, angles, shots) of each job that reaches the Runtime's Sampler."""
    from qiskit_ibm_runtime import SamplerV2

    seen, run = [], SamplerV2.run
    monkeypatch.setattr(SamplerV2, "run", lambda self, pubs: seen.append(pubs) or run(self, pubs))
    return seen
