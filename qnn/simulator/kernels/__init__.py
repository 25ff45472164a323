"""The simulator's inner loops. They work on arrays, and know nothing of PennyLane."""
