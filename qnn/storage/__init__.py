"""Saved models and checkpoints, in a format that holds data only."""

from qnn.storage.checkpoint import Checkpoint
from qnn.storage.files import load, save

__all__ = ["Checkpoint", "load", "save"]
