"""Run one benchmark. A new process can import this, which it cannot `__main__`."""

import warnings
from importlib import import_module

from benchmarks import report
from benchmarks.harness import Figure, Race


def run(name: str, quick: bool) -> list[Race | Figure]:
    """Its results, each of which is printed as it comes."""
    # PennyLane asks jax for double precision even where a peer is timed at its faster single one.
    warnings.filterwarnings("ignore", "Explicitly requested dtype")
    results = []
    for result in import_module(f"benchmarks.bench_{name}").run(quick):
        print(report.row(result), flush=True)
        results.append(result)
    return results
