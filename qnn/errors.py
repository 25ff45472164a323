"""The errors that callers may want to catch by name."""


class NoSurvivorsError(RuntimeError):
    """Postselection, or dropping the shots that are not one-hot, left nothing."""

    @classmethod
    def after(cls, shots: int, rate: float | None) -> NoSurvivorsError:
        """The error for postselection whose success rate without noise is `rate`."""
        if not rate:
            return cls(f"None of the {shots} shots passed postselection. Use more shots.")
        return cls(
            f"Postselection leaves no survivors of shots={shots}: the expected success rate is "
            f"{rate:.3g}, or {shots * rate:.3g} surviving shots. Use more shots (about "
            f"{20 / max(rate, 1e-300):.3g} keep 20), a lower order or more tries."
        )


class TooLargeError(ValueError):
    """The job is past a stated limit of wires, memory or shots, and was not started."""
