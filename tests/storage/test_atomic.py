"""Drafts that a killed writer leaves are cleared, and those of a living one are not."""

import subprocess
import sys

from qnn.storage.atomic import replacing

WRITER = """
import sys
from qnn.storage.atomic import replacing
with replacing(sys.argv[1]) as file:
    print(flush=True)
    file.write(sys.stdin.buffer.read())
"""


def writer(path):
    """A process that is in the middle of writing `path`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes)
    process.stdout.readline()
    return process


def test_the_next_write_clears_only_abandoned_drafts(tmp_path):
    (tmp_path / ".qnn-notes.tmp").touch()
    with writer(tmp_path / "living") as living, writer(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait()
        assert len(list(tmp_path.iterdir())) == 3
        with replacing(tmp_path / "next") as file:
            file.write(b"next")
        living.communicate(b"whole")
    assert {path.name for path in tmp_path.iterdir()} == {".qnn-notes.tmp", "living", "next"}
    assert (tmp_path / "living").read_bytes() == b"whole"
