"""Imports point one way and make no circle, and heavy packages load only when needed."""

import ast
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest

import qnn

PACKAGE = Path(qnn.__file__).parent
# A part may import itself and the parts of later rows. Private helpers come after all of these.
ORDER = [
    ["__main__"],
    ["cli"],
    ["tables", "plot", "storage", "torch"],
    ["clustering", "regression"],
    ["rus", "qaoa"],
    ["postselection"],
    ["devices"],
    ["simulator"],
]
RANKS = {part: rank for rank, row in enumerate(ORDER) for part in row}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(module):
    """Every module that `module` imports, inside its functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


GRAPH = nx.DiGraph((module, other) for module in MODULES for other in imported(module))


def imports_of(package):
    """The (importer, imported) pairs of every module in `package`, at any depth."""
    pairs = [pair for pair in GRAPH.edges if f"{pair[0]}.".startswith(f"{package}.")]
    assert pairs
    return pairs


def part(module):
    return f"{module}.".split(".")[1]


def test_every_public_part_has_a_rank():
    parts = {part(module) for module in MODULES}
    assert {name for name in parts if not name.startswith("_")} - set(RANKS) == {"", "errors"}


def test_imports_point_one_way():
    wrong = [
        (module, other)
        for module, other in imports_of("qnn")
        if other in MODULES and part(other) in RANKS and part(other) != part(module)
        if RANKS[part(other)] <= RANKS.get(part(module), len(ORDER))
    ]
    assert wrong == []


def test_imports_make_no_circle():
    assert [group for group in nx.strongly_connected_components(GRAPH) if len(group) > 1] == []


def test_only_the_ibm_folder_imports_qiskit():
    users = {module for module, other in imports_of("qnn") if "qiskit" in other}
    assert {module for module in users if not module.startswith("qnn.devices.ibm.")} == set()


@pytest.mark.parametrize("banned", ["pennylane", "qnn.simulator.tapes", "qnn.simulator.device"])
def test_kernels_work_on_arrays_only(banned):
    assert [
        pair for pair in imports_of("qnn.simulator.kernels") if pair[1].startswith(banned)
    ] == []


def test_importing_qnn_loads_nothing_heavy():
    heavy = "{'torch', 'jax', 'pennylane', 'qiskit', 'numba', 'sklearn', 'numpy'}"
    code = f"import sys, qnn, qnn.cli; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    assert "torch" not in qnn.__all__
