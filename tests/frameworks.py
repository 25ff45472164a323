"""torch, imported on first use, so that a file's jax tests also run where torch is absent."""

import lazy_loader

torch = lazy_loader.load("torch")
