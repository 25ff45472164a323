"""The QAOA simulator: `engine` works on arrays, and `device` puts it behind PennyLane."""
