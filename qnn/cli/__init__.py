"""The `qnn` command. Nothing heavy is imported until a command has read its input."""

from qnn.cli.commands import main

__all__ = ["main"]
