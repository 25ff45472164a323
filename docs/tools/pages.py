"""Run the Python blocks of the manual. As a script, it remakes the pictures that they save."""

import contextlib
import io
import re
import tempfile
from pathlib import Path
from shutil import copy

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of code, and the block of its output if one follows.
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
PICTURE = re.compile(r"pictures/([\w-]+\.png)")


def run(page):
    """Run a page's blocks in the current folder. Yields what each printed, and what is shown."""
    namespace = {"__name__": "__main__"}
    for code, shown in BLOCK.findall(page.read_text(encoding="utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, str(page), "exec"), namespace)
        yield printed.getvalue(), shown


def pictures(page):
    return PICTURE.findall(page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in filter(pictures, PAGES):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            list(run(page))
            for name in pictures(page):
                print(copy(name, ROOT / "docs" / "pictures"))
