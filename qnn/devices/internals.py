"""Uses of other libraries' private names, for which they offer no public way."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def lightning_without_state(device: Any) -> Any:
    """A Lightning device's copy that holds no C++ state; any other device as it is.

    Once it has run, such a device cannot be pickled or copied deeply. It rebuilds a missing state.
    """
    if not hasattr(device, "_statevector"):
        return device
    device = copy.copy(device)
    device._statevector = None
    return device


def ibm_instance(backend: Any) -> str | None:
    """The instance of an IBM account that a backend's jobs are billed to."""
    return vars(backend).get("_instance")


@contextmanager
def posting_once(backend: Any) -> Iterator[None]:
    """Stop the Runtime from posting a job again after a server error: the first may be running."""
    from qiskit_ibm_runtime import IBMBackend
    from urllib3.util import Retry

    if not isinstance(backend, IBMBackend):
        yield
        return
    http = backend.service._get_api_client(ibm_instance(backend))._session
    adapter = http.get_adapter(http.base_url)
    own = adapter.max_retries
    # urllib3's own class repeats every method but POST.
    kept = ("total", "connect", "backoff_factor", "status_forcelist")
    adapter.max_retries = Retry(**{name: getattr(own, name) for name in kept})
    try:
        yield
    finally:
        adapter.max_retries = own
