"""Migrations of saved networks."""

from typing import Any

FROM_1: dict[str, Any] = {}
