"""The errors that callers may want to catch by name."""


class NoSurvivorsError(RuntimeError):
    """Postselection, or dropping the shots that are not one-hot, left nothing."""


class TooLargeError(ValueError):
    """The job is past a stated limit of wires, memory or shots, and was not started."""
