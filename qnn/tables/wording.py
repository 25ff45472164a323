"""Comparing names, and pieces of the messages that commands print."""

import unicodedata
from collections.abc import Iterable
from typing import Any


def fold(name: object) -> str:
    """`name` without its letter case, letter width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: Iterable[Any], most: int = 12) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))


def printable(line: str) -> str:
    """`line` without control characters, since a column's name must not move the cursor."""
    return "".join(c if c.isprintable() else " " for c in line)
