"""The manual's Python blocks all run."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import qnn

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code, shown in BLOCK.findall(page.read_text(encoding="utf-8")):
        exec(compile(code, str(page), "exec"), namespace)
        printed = capsys.readouterr().out
        if shown:
            assert printed.split() == shown.split()


def docstrings():
    """The docstring of every public name, and of the members that qnn wrote for each class."""
    for module in (qnn, qnn.torch, qnn.plot):
        for name in module.__all__:
            thing = getattr(module, name)
            yield inspect.getdoc(getattr(thing, "tape_transform", thing))
            for owner in thing.__mro__ if inspect.isclass(thing) else ():
                if owner.__module__.startswith("qnn"):
                    members = (getattr(thing, each) for each in vars(owner) if each[0] != "_")
                    written = (m for m in members if inspect.isroutine(m) or type(m) is property)
                    yield from filter(None, map(inspect.getdoc, written))


def test_docstring_examples(tmp_path, monkeypatch):
    import networkx
    import numpy as np
    import pandas as pd
    import pennylane as qml
    import torch

    monkeypatch.chdir(tmp_path)
    names = {"np": np, "networkx": networkx, "pd": pd, "qml": qml, "qnn": qnn, "torch": torch}
    text = "\n\n".join(docstrings())
    examples = doctest.DocTestParser().get_doctest(text, names, "api", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
