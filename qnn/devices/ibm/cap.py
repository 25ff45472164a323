"""The running cap on shots, which copies of a device and worker processes all share."""

import hashlib
import math
import multiprocessing
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from qnn import _checks
from qnn.errors import TooLargeError

DEFAULT_MAX_SHOTS = 1_000_000


def program_id() -> str:
    """A name that this program shares with its worker processes, and with no other."""
    # Python draws this value once for a program, and hands it to each worker process.
    return hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:32]


class ShotCap:
    """Counts shots in a small temporary file, since an object's copies would each count anew.

    Args:
        max_shots: An integer opens a count of its own, and `math.inf` keeps none. None shares
            one count with every default device of this program and of its worker processes.
    """

    def __init__(self, max_shots: float | None) -> None:
        self.limit: float = DEFAULT_MAX_SHOTS if max_shots is None else max_shots
        if self.limit != math.inf:
            self.limit = _checks.integer("max_shots", self.limit, minimum=0)
        self._name = None if max_shots is None else uuid.uuid4().hex

    @property
    def _path(self) -> Path:
        return Path(tempfile.gettempdir()) / f"qnn-shots-{self._name or program_id()}"

    @property
    def spent(self) -> int:
        with suppress(FileNotFoundError):
            return sum(map(int, self._path.read_text().split()))
        return 0

    @property
    def left(self) -> int | None:
        """The shots that may still be sent, or None without a cap."""
        return None if self.limit == math.inf else max(int(self.limit) - self.spent, 0)

    def take(self, shots: int) -> None:
        """Count `shots` as sent, or refuse them."""
        # Written first and checked after, so that two processes cannot both take the last shots.
        self._append(shots)
        if self.spent > self.limit:
            self.give_back(shots)
            raise TooLargeError(
                f"This step needs {shots:,} shots, and {self.left:,} are left of the cap of "
                f"{self.limit:,}; it was not sent. Price the run with qnn.dry_run (--dry-run), "
                "then raise qnn.IBMDevice's max_shots (--max-shots)."
            )

    def give_back(self, shots: int) -> None:
        """Take back shots that were never sent."""
        self._append(-shots)

    def _append(self, shots: int) -> None:
        if shots and self.limit != math.inf:
            with self._path.open("a") as ledger:
                ledger.write(f"{shots}\n")

    def __getstate__(self) -> tuple[dict[str, Any], int]:
        return self.__dict__, self.spent if self._name else 0

    def __setstate__(self, state: tuple[dict[str, Any], int]) -> None:
        self.__dict__.update(state[0])
        # On another machine the count goes on from where it was.
        if not self._path.exists():
            self._append(state[1])
