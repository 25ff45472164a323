"""The former home of `FastTape`."""

from qnn.simulator.tapes.fast_tape import FastTape as Job

__all__ = ["Job"]
