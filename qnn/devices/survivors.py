"""How models tell a dry run what share of their shots they keep. Imports no Qiskit."""

from contextvars import ContextVar

# Pairs of shots kept and shots drawn. Only a dry run sets a list.
survivors: ContextVar[list[tuple[float, float]] | None] = ContextVar("survivors", default=None)


def note_survivors(kept: float, drawn: float) -> None:
    """Record that `kept` of `drawn` shots passed postselection or were one-hot."""
    log = survivors.get()
    if log is not None:
        log.append((float(kept), float(drawn)))
