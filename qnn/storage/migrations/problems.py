"""Migrations of saved problems."""

from typing import Any

FROM_1: dict[str, Any] = {}
