"""Repeat-until-success quantum neurons and QAOA models on PennyLane."""

import lazy_loader

# The public names are listed in __init__.pyi. They load lazily, since PennyLane takes seconds.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "torch"]
