import runpy
from pathlib import Path

import pytest


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Run a script of examples/ in a scratch folder, and return its variables."""
    monkeypatch.chdir(tmp_path)
    examples = Path(__file__).parents[1] / "examples"
    return lambda name: runpy.run_path(str(examples / name), run_name="__main__")
