"""The sizes past which a command refuses its input."""

from qnn.errors import TooLargeError

MAX_BYTES = 256 << 20  # Of a file, and of what it unpacks to.
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000  # Rows × columns, and rows × features once categories are expanded.
MAX_CATEGORIES = 100  # Values of the target, or of a category.
MAX_NODES = 1_000_000  # That a graph file may declare.


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLargeError(
            f"The file holds more than the limit of {MAX_BYTES >> 20} MiB of data; use fewer rows."
        )


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise TooLargeError(f"The table has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if n_rows * n_columns > MAX_CELLS:
        raise TooLargeError(f"The table is over the limit of {MAX_CELLS:,} cells; use fewer rows.")
