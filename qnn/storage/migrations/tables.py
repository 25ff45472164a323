"""Migrations of saved tables."""

from typing import Any

FROM_1: dict[str, Any] = {}
