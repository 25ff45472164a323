"""Compiled functions run whatever the state of numba's cache, and never run old code."""

import errno
import importlib
import subprocess
import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from qnn import _compiled
from qnn.simulator import engine

KERNEL = """
from qnn._compiled import compiled, inlined
from sample import formula
from sample.numbers import OFFSET

scaled = inlined(formula.scaled)

@compiled
def run(x):
    return scaled(x) + OFFSET
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "sample"
    folder.mkdir()
    (folder / "__init__.py").write_text("")
    (folder / "kernel.py").write_text(KERNEL)
    (folder / "formula.py").write_text("def scaled(x):\n    return 2 * x\n")
    (folder / "numbers.py").write_text("OFFSET = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return folder


def restarted():
    """The sample's function, as a new process would find it."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
        del sys.modules[name]
    _compiled._version.cache_clear()
    return importlib.import_module("sample.kernel").run


def is_loaded_from_disk():
    run = restarted()
    assert run(10) == 21
    return bool(run.stats.cache_hits)


def test_numba_uses_the_cache_that_we_assign_to_a_dispatcher(package):
    assert not is_loaded_from_disk()
    assert is_loaded_from_disk()


def test_a_change_to_an_inlined_file_or_an_imported_number_is_compiled(package):
    assert restarted()(10) == 21
    (package / "formula.py").write_text("def scaled(x):\n    return 3 * x\n")
    assert restarted()(10) == 31
    (package / "numbers.py").write_text("OFFSET = 2\n")
    assert restarted()(10) == 32


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_file_cut_short_is_replaced(package, ending, kept):
    restarted()(10)
    [path] = package.rglob(f"*.{ending}")
    path.write_bytes(path.read_bytes()[:kept])
    assert not is_loaded_from_disk()
    assert is_loaded_from_disk()


def test_it_runs_with_nowhere_to_write(package, monkeypatch):
    (package / "__pycache__").write_text("a file where the folder would be")
    monkeypatch.setenv("XDG_CACHE_HOME", str(package / "__pycache__"))
    monkeypatch.setenv("HOME", str(package / "__pycache__"))
    assert not is_loaded_from_disk()
    assert not is_loaded_from_disk()


def test_it_runs_on_a_full_disk(package, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert not is_loaded_from_disk()
    assert not is_loaded_from_disk()


LOAD_ALL = """
import importlib, pathlib, numba, qnn
root, loaded = pathlib.Path(qnn.__file__).parent, set()
for file in root.rglob("*.py"):
    if "qnn._compiled" in (text := file.read_text("utf-8")) or "vectorised" in text:
        name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        for each in vars(importlib.import_module(name)).values():
            if isinstance(getattr(each, "_cache", None), qnn._compiled._ForgivingCache):
                for signature, *_ in each._cache._cache_file._load_index():
                    if each._cache.load_overload(signature, each.targetctx):
                        loaded.add(each.__name__)
print(*loaded)
"""


def test_every_cached_function_links_in_a_process_that_has_compiled_nothing():
    engine.FixedWeight(4, 2).bits([0])
    process = subprocess.run([sys.executable, "-c", LOAD_ALL], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "_unrank" in process.stdout.split()
