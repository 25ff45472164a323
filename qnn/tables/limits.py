"""The sizes past which a command refuses its input."""

MAX_BYTES = 256 << 20
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000  # Rows × features, with one feature for each value of a category.
MAX_CATEGORIES = 100  # Values of the target, or of a text column that was asked for by name.
