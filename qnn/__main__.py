"""`python -m qnn` is the `qnn` command."""

from qnn.cli import main

main(prog_name="qnn")
