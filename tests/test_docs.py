"""The manual's Python blocks all run."""

import doctest
import inspect
import re

import pytest

import qnn
from docs.tools import pages
from docs.tools.pages import PAGES, ROOT


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks_print_and_draw_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for printed, shown in pages.run(page):
        if shown:
            assert printed.split() == shown.split()
    assert [name for name in pages.pictures(page) if not (tmp_path / name).exists()] == []


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.M)
    modules = (qnn, qnn.torch, qnn.plot)
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert public - set(listed) == {"qnn.plot"}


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
