"""Bring what an older format version stored to today's arguments and state."""

from collections.abc import Callable
from typing import Any

from qnn.storage.migrations import estimators, networks, problems, tables

Fields = dict[str, Any]
# For each version, the models whose form changed after it. Each function edits the model's
# arguments and state in place.
_CHANGES: dict[int, dict[str, Callable[[Fields, Fields], None]]] = {
    1: networks.FROM_1 | problems.FROM_1 | estimators.FROM_1 | tables.FROM_1
}


def migrate(name: str, arguments: Fields, state: Fields, version: int) -> None:
    """Edit the arguments and state of a model that format `version` stored, in place."""
    for since, changes in _CHANGES.items():
        if since >= version and name in changes:
            changes[name](arguments, state)
