"""The options that commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

FILE = click.Path(dir_okay=False, path_type=Path)
COUNT: Any = click.IntRange(min=1)
Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def columns(flag: str, help: str) -> Decorator:
    return click.option(flag, multiple=True, metavar="COLUMNS", help=help)


def testing(default_share: str) -> Decorator:
    return _together(
        click.option(
            "--test-size",
            type=click.FloatRange(0, 1, max_open=True),
            help=f"The share of rows held out for testing.  [default: {default_share}]",
        ),
        click.option(
            "--folds", type=click.IntRange(min=2), help="Cross-validate in this many parts."
        ),
    )


training = _together(
    columns("--features", "Use only these, separated by commas."),
    columns("--exclude", "Leave these out."),
    columns("--categorical", "Read these as categories, exactly as written."),
    columns("--numeric", "Read these as numbers, and use them even if they order the rows."),
    click.option("--save", type=FILE, help="Write the model, with its feature preparation."),
    click.option(
        "--progress/--no-progress", default=None, help="Show a bar.  [default: on a terminal]"
    ),
)
qaoa = _together(
    click.option("--max-qubits", type=COUNT, help="The widest circuit to use."),
    click.option("--depth", type=COUNT, help="QAOA layers in each circuit."),
)
common = _together(
    click.option("--output", type=FILE, help="Write the rows with their results."),
    click.option("--plot", type=FILE, help="Write a picture: .png, .svg or .pdf."),
    click.option("--json", is_flag=True, help="Print one JSON object."),
    click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True),
    click.option(
        "--device", metavar="NAME", help="A PennyLane device, or ibm:NAME, as ibm:fake_fez."
    ),
    click.option("--shots", type=COUNT, help="Shots for each circuit."),
    click.option("--dry-run", is_flag=True, help="Count what IBM would be sent; send nothing."),
    click.option("--max-shots", type=COUNT, help="The cap on all shots sent to IBM."),
    click.option(
        "--max-seconds",
        type=click.FloatRange(min=0, min_open=True),
        help="The cap on IBM's processor time; inf lifts it.",
    ),
    click.option("--mitigate-readout", is_flag=True, help="Correct IBM's readout errors."),
    click.option("--header/--no-header", default=None, help="Whether the first row holds names."),
    click.option("--skip", type=click.IntRange(min=0), default=0, help="Lines above the table."),
    click.option("--skip-footer", type=click.IntRange(min=0), help="Lines below it."),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet.  [default: the first]"),
    click.option("--delimiter", metavar="CHAR", help="The separator: a character, tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--missing", multiple=True, metavar="WORD", help="One more word for no value."),
    click.option("--charset", default="utf-8", metavar="NAME", help="If the file is not UTF-8."),
)
