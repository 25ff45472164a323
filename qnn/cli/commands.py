"""The four commands' options, and the one line that any failure ends in."""

import atexit
import gc
import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from qnn.cli import datasets, options
from qnn.cli.options import COUNT, FILE
from qnn.tables.wording import printable

_DATA = (
    "DATA is a file (CSV or other delimited text, Excel, Parquet, ARFF or JSON Lines, compressed "
    f"or not), - for standard input, or a built-in name: {', '.join(datasets.NAMES)}."
)
_GRAPHS = " With --edges it may also be a GML, GraphML, Matrix Market, DIMACS or Gset file."
_INTERRUPTED = 130
# The library's messages name these arguments, which the user of a command knows as options.
_ARGUMENTS = re.compile(r"(?<!')\b(n_nonzero_coefs|size_min|size_max|max_qubits|max_iter)\b")


def _in_options(message: object, command: str | None) -> str:
    parameters = main.commands[command].params if command else []
    flags = {parameter.name: parameter.opts[-1] for parameter in parameters}
    return _ARGUMENTS.sub(lambda name: flags.get(name[0], name[0]), str(message))


def _fail(message: str, status: int) -> Any:
    click.echo(f"qnn: {' '.join(printable(message).split())}", err=True)
    sys.exit(status)


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A name that the console's character set lacks must not end a finished run.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().parse_args(ctx, args or ["--help"])
        except click.UsageError as error:
            return _fail(error.format_message(), error.exit_code)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit, BrokenPipeError:
            raise
        except click.UsageError as error:
            _fail(error.format_message(), error.exit_code)
        except KeyboardInterrupt as error:
            _fail(" ".join(["Interrupted.", str(error), *_notes(error)]), _INTERRUPTED)
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            if isinstance(error, OSError) and error.filename:
                _fail(f"{error.filename}: {error.strerror}.", 1)
            expected = isinstance(error, ValueError | OSError | RuntimeError)
            kind = "" if expected else f"{type(error).__name__}:"
            message = _in_options(error, ctx.invoked_subcommand)
            _fail(" ".join([kind, message, *_notes(error)]), 1)


def _notes(error: BaseException) -> list[str]:
    return getattr(error, "__notes__", [])


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Spare a command most garbage collection: it finds none in PennyLane's many modules."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _run(command: str, given: dict[str, Any]) -> None:
    with _rare_collections(), warnings.catch_warnings():
        run = import_module("qnn.cli.invocation").Invocation(given)
        warnings.simplefilter("default", UserWarning)
        # These are addressed to programmers, and the user of a command can do nothing about them.
        for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        warnings.simplefilter("ignore", SyntaxWarning)  # From compiling a dependency on first use.
        warnings.filterwarnings("ignore", "(?is).*deprecat")
        warnings.filterwarnings("ignore", module="openpyxl")  # It warns of styles that it skips.
        warnings.showwarning = lambda message, *_, **__: run.notes.append(
            f"Warning: {_in_options(message, command)}"
        )
        try:
            getattr(import_module(f"qnn.cli.{command}"), command)(run)
        except ValueError as error:
            # Whatever is wrong with a workbook's table, it may be on another sheet.
            for note in run.notes:
                if "--sheet" in note:
                    error.add_note(note)
            raise


def _layers(ctx: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text in (None, "auto"):
        return text
    widths = [] if text in ("none", "0", "") else str(text).split(",")
    return tuple(COUNT.convert(width, parameter, ctx) for width in widths)


def _tries(ctx: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    return float("inf") if text == "inf" else text and COUNT.convert(text, parameter, ctx)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="qnn", prog_name="qnn")
@click.option("--traceback", is_flag=True, help="Show where an error came from.")
def main(traceback: bool) -> None:
    """Quantum neural networks and QAOA models, on your own tables."""


@main.command(epilog=_DATA)
@click.argument("data")
@click.option("--target", metavar="COLUMN", help="The column of classes.")
@options.testing("0.25, or 0 with --folds")
@click.option(
    "--hidden", callback=_layers, metavar="WIDTHS", help="Hidden layers: 6, or 8,4, or none."
)
@click.option(
    "--passing",
    type=click.Choice(["auto", "probabilities", "qubits"]),
    help="What hidden neurons pass on. Only with qubits is the network one circuit.",
)
@click.option("--order", type=COUNT, help="The neurons' order; higher is steeper.")
@click.option("--tries", callback=_tries, metavar="N", help="Tries for each neuron, or inf.")
@click.option("--encoding", type=click.Choice(["angle", "basis"]), help="How features enter.")
@click.option(
    "--diff-method",
    type=click.Choice(["parameter-shift", "backprop"]),
    help="How gradients are found.",
)
@click.option("--epochs", "max_iter", type=COUNT, help="The most passes over the rows.")
@click.option("--learning-rate", type=float, help="The size of Adam's steps.")
@click.option("--batch-size", type=COUNT, help="Rows for each step.")
@click.option("--alpha", type=float, help="A factor on the L2 penalty.")
@click.option(
    "--class-weight", type=click.Choice(["balanced"]), help="Give every class the same weight."
)
@click.option("--early-stopping", is_flag=True, default=None, help="Stop on a validation set.")
@click.option("--checkpoint", type=FILE, help="Save here while training; resume if it exists.")
@options.training
@options.common
def classify(**given: Any) -> None:
    """Train a network of RUS neurons, and test it on held-out rows."""
    _run("classify", given)


@main.command(epilog=_DATA + _GRAPHS)
@click.argument("data")
@click.option("-k", "--clusters", "n_clusters", type=COUNT, default=2, show_default=True)
@click.option(
    "--edges",
    type=click.Choice(["distance", "similarity"]),
    help="DATA is a graph, as an edge list (node, node, weight) or a matrix, and this is what "
    "its weights mean.",
)
@click.option("--size-min", type=COUNT, help="The fewest rows or nodes in any cluster.")
@click.option("--size-max", type=COUNT, help="The most rows or nodes in any cluster.")
@click.option(
    "--objective",
    type=click.Choice(["auto", "variance", "sum"]),
    help="The k-means cost, or the sum of the distances inside clusters.",
)
@click.option("--metric", metavar="NAME", help="Any scikit-learn distance.")
@click.option(
    "--standardize/--no-standardize",
    default=True,
    show_default=True,
    help="Scale numeric columns to variance 1.",
)
@click.option("--target", metavar="COLUMN", help="Known groups, left out and compared with.")
@click.option("--jobs", "n_jobs", type=int, help="Processes to use; -1 is all cores.")
@options.qaoa
@options.training
@options.common
def cluster(**given: Any) -> None:
    """Cluster the rows of a table, or the nodes of a graph, by QAOA."""
    _run("cluster", given)


@main.command(epilog=_DATA)
@click.argument("data")
@click.option("--target", metavar="COLUMN", help="The column to predict.")
@options.testing("0")
@click.option(
    "--select", "n_nonzero_coefs", type=COUNT, help="Fit only this many columns, the best."
)
@click.option("--encoding", type=click.Choice(["one-hot", "binary"]), help="How weights are held.")
@click.option("--intercept/--no-intercept", "fit_intercept", default=True, show_default=True)
@click.option("--alpha", type=float, help="The ridge penalty.")
@click.option("--rounds", "max_iter", type=COUNT, help="The most rounds of refinement.")
@options.qaoa
@options.training
@options.common
def regress(**given: Any) -> None:
    """Fit a linear model by QAOA."""
    _run("regress", given)


@main.command(epilog=_DATA)
@click.argument("model", type=FILE)
@click.argument("data")
@options.columns("--numeric", "Take these columns' numbers as they stand, whatever their unit.")
@options.common
def predict(**given: Any) -> None:
    """Apply a saved model to new rows, matching columns by name."""
    _run("predict", given)
