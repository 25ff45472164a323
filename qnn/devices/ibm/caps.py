"""Caps on the shots and the seconds that a program spends on IBM's machines.

They are counted in a small temporary file, the *ledger*, since copies of an object in worker
processes would each count anew. A program has one ledger, which goes when the program has ended.
"""

import atexit
import hashlib
import math
import multiprocessing
import os
import platform
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from qnn import _checks
from qnn.errors import TooLargeError

# For real hardware. IBM's free plan has 600 seconds a month.
DEFAULT_LIMITS = {"shots": 1_000_000, "seconds": 300.0}


def program_id() -> str:
    """A name that this program shares with its worker processes, and with no other."""
    # Python draws this value once for a program, and hands it to each worker process.
    return hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:32]


class Cap:
    """A running limit on "shots" or "seconds".

    Args:
        unit: What is counted.
        limit: A number opens a count of its own, and `math.inf` keeps none. None shares one count
            with every default device of this program and of its worker processes.
    """

    def __init__(self, unit: str, limit: float | None) -> None:
        self.unit = unit
        self.limit = DEFAULT_LIMITS[unit] if limit is None else limit
        if self.limit != math.inf:
            check: Any = _checks.integer if unit == "shots" else _checks.number
            self.limit = check(f"max_{unit}", self.limit, minimum=0)
        self._name = unit if limit is None else uuid.uuid4().hex
        self._program = None if limit is None else program_id()
        self._creator = _main_process()

    @property
    def spent(self) -> float:
        return sum(self._entries())

    @property
    def left(self) -> Any:
        """What may still be spent, or None without a cap."""
        if self.limit == math.inf:
            return None
        left = max(self.limit - self.spent, 0)
        return int(left) if self.unit == "shots" else float(left)

    def add(self, amount: float) -> None:
        """Count `amount` as spent; a negative one gives back what was never sent."""
        if amount and self.limit != math.inf:
            _tidy_ledgers(tempfile.gettempdir())
            with self._path.open("a") as ledger:
                ledger.write(f"{self._creator} {_main_process()} {self._name} {amount}\n")

    @property
    def _path(self) -> Path:
        return Path(tempfile.gettempdir()) / f"{_prefix()}{self._program or program_id()}"

    def _entries(self) -> list[float]:
        return [float(amount) for *_, name, amount in _read(self._path) if name == self._name]

    def __getstate__(self) -> tuple[dict[str, Any], float]:
        return self.__dict__, self.spent if self._program else 0

    def __setstate__(self, state: tuple[dict[str, Any], float]) -> None:
        self.__dict__.update(state[0])
        # On another machine, or in a later program, the count goes on from where it was.
        if not self._entries():
            self.add(state[1])


def charge(caps: Mapping[str, Cap], bill: Mapping[str, float]) -> None:
    """Count `bill` against the cap of each unit, or refuse the whole of it."""
    # Written first and checked after, so that two processes cannot both take the last shots.
    for unit, cap in caps.items():
        cap.add(bill[unit])
    for unit, cap in caps.items():
        if cap.spent > cap.limit:
            refund(caps, bill)
            raise over_cap(cap, bill[unit], cap.left)


def refund(caps: Mapping[str, Cap], bill: Mapping[str, float]) -> None:
    for unit, cap in caps.items():
        cap.add(-bill[unit])


def over_cap(cap: Cap, needed: float, left: float) -> TooLargeError:
    needed_text, left_text, limit_text = (
        f"{amount:,.1f}".removesuffix(".0") for amount in (needed, left, cap.limit)
    )
    return TooLargeError(
        f"These circuits need {needed_text} {cap.unit}, and {left_text} are left of the cap of "
        f"{limit_text}; they were not sent. Price the run with qnn.dry_run (--dry-run), then "
        f"raise qnn.IBMDevice's max_{cap.unit} (--max-{cap.unit})."
    )


def _main_process() -> int | None:
    """The id of this process or, in a worker, of the one that started it."""
    return (multiprocessing.parent_process() or multiprocessing.current_process()).pid


def _prefix() -> str:
    # Machines and containers may share a folder, and each sees only its own processes.
    return f"qnn-ledger-{hashlib.sha256(platform.node().encode()).hexdigest()[:8]}-"


def _read(path: Path) -> list[list[str]]:
    """A ledger's entries: the processes that made and used a cap, its name, and an amount."""
    with suppress(FileNotFoundError):
        # What follows the last line end is still being written.
        return [line.split() for line in path.read_text().split("\n")[:-1]]
    return []


@cache
def _tidy_ledgers(folder: str) -> None:
    """Remove the ledgers of programs that have ended, now and as this process ends."""
    _remove_ledgers(folder, ending=False)
    atexit.register(_remove_ledgers, folder, ending=True)


def _remove_ledgers(folder: str, ending: bool) -> None:
    for path in Path(folder).glob(f"{_prefix()}*"):
        # Another user's ledger may not be ours to read or remove.
        with suppress(OSError, ValueError):
            owners = {int(owner) for *both, _, _ in _read(path) for owner in both}
            others = owners - {os.getpid()} if ending else owners
            if owners and not any(map(psutil.pid_exists, others)):
                path.unlink()
