import os
import runpy
from pathlib import Path

import pytest

# Tests run in parallel, where each library's own threads would only wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Run a script of examples/ in a scratch folder, and return its variables."""
    monkeypatch.chdir(tmp_path)
    examples = Path(__file__).parents[1] / "examples"
    return lambda name: runpy.run_path(str(examples / name), run_name="__main__")
