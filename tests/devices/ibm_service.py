"""An in-process stand-in for IBM's service, behind the Runtime's own backend and job classes."""

import json
from pathlib import Path

from qiskit.primitives import StatevectorSampler
from qiskit.providers import QiskitBackendNotFoundError
from qiskit_ibm_runtime import IBMBackend, RuntimeDecoder, RuntimeEncoder, RuntimeJobV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.utils.backend_decoder import configuration_from_server_data
from qiskit_ibm_runtime.utils.sampler_result_decoder import SamplerResultDecoder

TOKEN = "not-a-real-token-0123456789"


def _manila(filename):
    return json.loads((Path(FakeManilaV2.dirname) / filename).read_text())


class Service:
    """Plays both QiskitRuntimeService and its HTTP client. Requests and results pass as JSON.

    `fates` maps a job's position to "FAILED", "CANCELLED", or an exception raised when polled.
    """

    def __init__(self):
        self.token = TOKEN
        self.requests = []
        self.cancelled = []
        self.connections = []
        self.fates = {}
        self.refusals = {}

    def __call__(self, **arguments):
        self.connections.append(arguments)
        return self

    def saved_accounts(self):
        return {"default": self.active_account()}

    def active_account(self):
        return {"token": self.token}

    def backend(self, name):
        if not name.startswith("ibm_"):
            raise QiskitBackendNotFoundError("No backend matches the criteria.")
        raw = {**_manila(FakeManilaV2.conf_filename), "backend_name": name}
        return IBMBackend(configuration_from_server_data(raw), self, self, instance="crn:mine")

    def least_busy(self, **filters):
        assert filters == {"operational": True, "simulator": False}
        return self.backend("ibm_idle")

    def _run(self, program_id, inputs, options, calibration_id):
        if len(self.requests) in self.refusals:
            raise self.refusals[len(self.requests)]
        self.requests.append(json.loads(json.dumps(inputs, cls=RuntimeEncoder), cls=RuntimeDecoder))
        return RuntimeJobV2(
            options["backend"],
            self,
            f"job-{len(self.requests) - 1}",
            program_id,
            self,
            result_decoder=SamplerResultDecoder,
        )

    @property
    def executions(self):
        """Circuits times shots, for each job received."""
        return [sum(len(rows) * shots for _, rows, shots in r["pubs"]) for r in self.requests]

    def _get_api_client(self, instance=None):
        return self

    def session_details(self, session_id):
        return {"backend_name": "ibm_here", "mode": "batch", "state": "active"}

    def backend_properties(self, name, **_):
        return _manila(FakeManilaV2.props_filename)

    def job_get(self, job_id, **_):
        position = int(job_id.removeprefix("job-"))
        fate = self.fates.get(position, "COMPLETED")
        if isinstance(fate, BaseException):
            self.fates[position] = "RUNNING"
            raise fate
        reason = f"Rejected for {self.token}" if fate == "FAILED" else None
        return {"state": {"status": fate, "reason": reason}, "status": fate}

    def job_cancel(self, job_id):
        self.cancelled.append(job_id)

    def job_results(self, job_id):
        position = int(job_id.removeprefix("job-"))
        if self.fates.get(position) == "FAILED":
            return ""
        result = StatevectorSampler(seed=position).run(self.requests[position]["pubs"]).result()
        return json.dumps(result, cls=RuntimeEncoder)
