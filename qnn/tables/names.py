"""When two spellings are the same name."""

import unicodedata


def fold(name: object) -> str:
    """`name` without its letter case, letter width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
