"""Migrations of saved estimators."""

from typing import Any

FROM_1: dict[str, Any] = {}
