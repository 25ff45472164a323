"""Imports point one way, and heavy packages load only when they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import qnn

PACKAGE = Path(qnn.__file__).parent
# A part may import only itself and parts of a lower level. The rest are shared helpers, at 0.
LEVELS = {
    "__main__": 6,
    "cli": 5,
    **dict.fromkeys(["plot", "storage", "torch"], 4),
    **dict.fromkeys(["rus", "qaoa"], 3),
    "devices": 2,
    "simulator": 1,
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize(
    "part",
    sorted(
        path.stem
        for path in PACKAGE.glob("[!.]*")
        if path.suffix == ".py" or (path / "__init__.py").exists()
    ),
)
def test_import_directions(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]:
        for top, *rest in imported(path):
            if top == "qnn" and rest and rest[0] != part and rest[0] in LEVELS:
                assert LEVELS[rest[0]] < LEVELS.get(part, 0), f"{path} imports qnn.{rest[0]}"
            if "qiskit" in top:
                assert path.name.startswith("ibm"), f"{path} imports {top}"


def test_importing_qnn_loads_nothing_heavy():
    heavy = "{'torch', 'jax', 'pennylane', 'qiskit', 'numba', 'sklearn', 'numpy'}"
    code = f"import sys, qnn, qnn.cli; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    assert "torch" not in qnn.__all__
