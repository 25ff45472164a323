"""An in-process stand-in for IBM's service, behind the Runtime's own backend and job classes.

The client that the plugin pins sends "sampler" jobs, and the newest one sends "executor" jobs.
"""

import json
import math
import warnings
from pathlib import Path

import qiskit_ibm_runtime
from qiskit.primitives import BackendSamplerV2
from qiskit.providers import QiskitBackendNotFoundError
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import IBMBackend, RuntimeDecoder, RuntimeEncoder, RuntimeJobV2
from qiskit_ibm_runtime.api.session import RetrySession
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.utils.backend_decoder import configuration_from_server_data

PINNED_CLIENT = qiskit_ibm_runtime.__version__.startswith("0.45.")
TOKEN = "not-a-real-token-0123456789"


class Service:
    """Plays both QiskitRuntimeService and its HTTP client. Requests and results pass as JSON.

    `fates` maps a job's position to "FAILED", "CANCELLED", or an exception raised when polled.
    `billed` maps its id to the seconds that it took, once those are known.
    `chip` is the fake whose description every backend has, and `method` is how Aer simulates it.
    """

    is_local = False

    def __init__(self):
        self.token = TOKEN
        self.requests = []
        self.cancelled = []
        self.connections = []
        self.fates = {}
        self.refusals = {}
        self.billed = {}
        self.chip = FakeManilaV2
        self.method = "automatic"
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

    def backend(self, name, use_fractional_gates=False, calibration_id=None):
        if not name.startswith("ibm_"):
            raise QiskitBackendNotFoundError("No backend matches the criteria.")
        raw = {**self._read(self.chip.conf_filename), "backend_name": name}
        configuration = configuration_from_server_data(raw, "", use_fractional_gates)
        backend = IBMBackend(configuration, self, self, instance="crn:mine")
        backend.options.use_fractional_gates = use_fractional_gates
        return backend

    def least_busy(self, filters, **states):
        assert states == {"operational": True, "simulator": False}
        if not filters(self.backend("ibm_idle")):
            raise QiskitBackendNotFoundError("No backend matches the criteria.")
        return self.backend("ibm_idle")

    def _run(self, program_id, inputs, options, **_):
        if len(self.requests) in self.refusals:
            raise self.refusals[len(self.requests)]
        kind = {"sampler": SamplerRequest, "executor": ExecutorRequest}[program_id]
        # Reading warns of each block of a circuit that uses only some of the angles.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The ParameterVector")
            self.requests.append(kind(json.dumps(inputs, cls=RuntimeEncoder)))
        job_id = f"job-{len(self.requests) - 1}"
        return RuntimeJobV2(options["backend"], self, job_id, program_id, self)

    @property
    def executions(self):
        """Circuits times shots, for each job received."""
        return [request.executions for request in self.requests]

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

    def job_metadata(self, job_id):
        seconds = self.billed.get(job_id, 0)
        field = "quantum_seconds" if PINNED_CLIENT else "qpu_charge_time_seconds"
        return {"usage": {field: seconds, "status": "completed" if seconds else "pending"}}

    def job_cancel(self, job_id):
        self.cancelled.append(job_id)

    def job_results(self, job_id):
        position = int(job_id.removeprefix("job-"))
        if self.fates.get(position) == "FAILED":
            return ""
        return self.requests[position].run(AerSimulator(method=self.method), seed=position)


class SamplerRequest:
    def __init__(self, text):
        inputs = json.loads(text, cls=RuntimeDecoder)
        self._pubs, self.options = inputs["pubs"], inputs["options"]
        self.circuits = [circuit for circuit, _, _ in self._pubs]
        (shots,) = {shots for _, _, shots in self._pubs}
        self.executions = shots * sum(len(rows) for _, rows, _ in self._pubs)

    def run(self, simulator, seed):
        sampler = BackendSamplerV2(backend=simulator, options={"seed_simulator": seed})
        return json.dumps(sampler.run(self._pubs).result(), cls=RuntimeEncoder)


class ExecutorRequest:
    def __init__(self, text):
        from qiskit_ibm_runtime.quantum_program import params_converters

        converter = params_converters.QUANTUM_PROGRAM_PARAMS_CONVERTERS["v2.0"]
        self._sent = converter.model.model_validate_json(text)
        self._program, _ = converter.decoder(self._sent)
        self.options = self._program.passthrough_data["post_processor"]["options"]
        items = self._program.items
        self.circuits = [item.circuit for item in items]
        self.executions = self._program.shots * sum(math.prod(item.shape) for item in items)

    def run(self, simulator, seed):
        from ibm_quantum_schemas.common import CompressedTensorModel
        from ibm_quantum_schemas.executor.version_2_0 import QuantumProgramResultModel
        from qiskit_ibm_runtime.fake_provider.executor.run_quantum_program import (
            run_quantum_program,
        )
        from qiskit_ibm_runtime.options_models.simulator import SimulatorOptions

        for item in self._program.items:
            if hasattr(item, "samplex"):
                item.samplex.finalize()
        items = run_quantum_program(simulator, self._program, SimulatorOptions(seed_simulator=seed))
        tensors = [
            {name: CompressedTensorModel.from_numpy(array) for name, array in item.items()}
            for item in items
        ]
        return QuantumProgramResultModel(
            data=[{"results": results, "metadata": {}} for results in tensors],
            metadata={"chunk_timing": []},
            passthrough_data=self._sent.quantum_program.passthrough_data,
            semantic_role=self._sent.quantum_program.semantic_role,
        ).model_dump_json()
