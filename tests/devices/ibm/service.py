"""An in-process stand-in for IBM's service, behind the Runtime's own backend and job classes."""

import json
import warnings
from pathlib import Path

from qiskit.primitives import BackendSamplerV2
from qiskit.providers import QiskitBackendNotFoundError
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import IBMBackend, RuntimeDecoder, RuntimeEncoder, RuntimeJobV2
from qiskit_ibm_runtime.api.session import RetrySession
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.utils.backend_decoder import configuration_from_server_data
from qiskit_ibm_runtime.utils.sampler_result_decoder import SamplerResultDecoder

TOKEN = "not-a-real-token-0123456789"


class Service:
    """Plays both QiskitRuntimeService and its HTTP client. Requests and results pass as JSON.

    `fates` maps a job's position to "FAILED", "CANCELLED", or an exception raised when polled.
    `chip` is the fake whose description every backend has.
    """

    def __init__(self):
        self.token = TOKEN
        self.requests = []
        self.cancelled = []
        self.connections = []
        self.fates = {}
        self.refusals = {}
        self.chip = FakeManilaV2
        self._active_api_client = self
        # Never used for a request, unless a test gives it a server.
        self._session = RetrySession("http://127.0.0.1:0", backoff_factor=0)

    def _read(self, filename):
        return json.loads((Path(self.chip.dirname) / filename).read_text())

    def __call__(self, **arguments):
        self.connections.append(arguments)
        return self

    def saved_accounts(self):
        return {"default": self.active_account()}

    def active_account(self):
        return {"token": self.token}

    def backend(self, name, use_fractional_gates=False):
        if not name.startswith("ibm_"):
            raise QiskitBackendNotFoundError("No backend matches the criteria.")
        raw = {**self._read(self.chip.conf_filename), "backend_name": name}
        configuration = configuration_from_server_data(raw, "", use_fractional_gates)
        backend = IBMBackend(configuration, self, self, instance="crn:mine")
        backend.options.use_fractional_gates = use_fractional_gates
        return backend

    def least_busy(self, **filters):
        assert filters == {"operational": True, "simulator": False}
        return self.backend("ibm_idle")

    def _run(self, program_id, inputs, options, calibration_id):
        if len(self.requests) in self.refusals:
            raise self.refusals[len(self.requests)]
        text = json.dumps(inputs, cls=RuntimeEncoder)
        # Reading warns of each block of a circuit that uses only some of the angles.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The ParameterVector")
            self.requests.append(json.loads(text, cls=RuntimeDecoder))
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
        return self._read(self.chip.props_filename)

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
        sampler = BackendSamplerV2(backend=AerSimulator(), options={"seed_simulator": position})
        result = sampler.run(self.requests[position]["pubs"]).result()
        return json.dumps(result, cls=RuntimeEncoder)
