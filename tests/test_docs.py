"""The manual's Python blocks all run."""

import doctest
import re
from pathlib import Path

import pytest

import qnn
from docs import make_api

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


def test_the_api_reference_is_current():
    written = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert written == make_api.page(), "run: python docs/make_api.py"


def test_docstring_examples(tmp_path, monkeypatch):
    import networkx
    import numpy as np
    import pandas as pd
    import pennylane as qml
    import torch

    monkeypatch.chdir(tmp_path)
    names = {"np": np, "networkx": networkx, "pd": pd, "qml": qml, "qnn": qnn, "torch": torch}
    text = make_api.page().replace("\n```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, names, "api", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
