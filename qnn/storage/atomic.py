"""Writing a file so that a crash leaves the old one or the new one, never a part of either."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT, _TOKEN_BYTES = ".qnn-{}.tmp", 8


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` once the block has ended without an error."""
    path = Path(path)
    # A pipe or a terminal must stay what it is.
    in_place = path.exists() and not path.is_file()
    if not in_place and not (folder := path.resolve().parent).is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {folder} does not exist.")
    try:
        with path.open("wb") if in_place else _through_a_draft(path.resolve()) as file:
            yield file
    except OSError as error:
        # A full disk names no file, and other errors name the draft, which the user never saw.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def _through_a_draft(path: Path) -> Iterator[BinaryIO]:
    _clear_abandoned_drafts(path.parent)
    draft, file = _new_draft(path.parent)
    try:
        with file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # It cannot move an open file.
                file.close()
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _new_draft(folder: Path) -> tuple[Path, BinaryIO]:
    """A new file, locked for as long as it is open, so that other writers know it is in use."""
    while True:
        draft = folder / _DRAFT.format(secrets.token_hex(_TOKEN_BYTES))
        file = draft.open("xb")
        with suppress(OSError):  # Where there are no locks, nothing is ever cleared.
            _lock(file, wait=True)
        if draft.exists():  # Another writer may have cleared it just before the lock was taken.
            return draft, file
        file.close()


def _clear_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts of writers that were killed, whose locks died with them."""
    for draft in folder.glob(_DRAFT.format("[0-9a-f]" * 2 * _TOKEN_BYTES)):
        with suppress(OSError):
            if sys.platform == "win32":  # It refuses to remove a file that is open.
                draft.unlink()
            elif draft.is_file():
                with draft.open("r+b") as file:
                    _lock(file, wait=False)
                    draft.unlink()


def _lock(file: BinaryIO, wait: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
