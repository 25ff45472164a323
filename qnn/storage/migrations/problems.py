"""Migrations of saved problems."""

from typing import Any


def _qaoa_from_1(arguments: dict[str, Any], state: dict[str, Any]) -> None:
    # An XY mixer on a problem with no group ran the X mixer, and is now refused.
    if not arguments["problem"].encoding.constraints and arguments["mixer"] != "x":
        arguments["mixer"] = "auto"


FROM_1: dict[str, Any] = {"QAOA": _qaoa_from_1}
