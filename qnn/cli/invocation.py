"""One run of a command: its input, its device, and everything that it prints and writes."""

import dataclasses
import itertools
import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import numpy as np

import qnn
from qnn.cli import datasets
from qnn.storage.atomic import replacing
from qnn.tables import formats, output
from qnn.tables.source import STANDARD_INPUT, Source, open_source
from qnn.tables.table import Dialect, Table
from qnn.tables.wording import count, listing, printable

Facts = dict[str, Any]  # What --json prints.
_WRITTEN = ("save", "output", "plot", "checkpoint")
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
# The options that set up an IBM device, and the arguments of IBMDevice that they give.
_IBM_OPTIONS = {
    "max_shots": "max_shots",
    "max_seconds": "max_seconds",
    "mitigate_readout": "readout_mitigation",
}


class Invocation:
    """Holds a command's options, which are checked before any work starts.

    Attributes:
        notes: What the user should know of how the input was read and the model fitted.
        built_in_table: Whether DATA names one of the tables that come with qnn.
    """

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        self.notes: list[str] = []
        self.path = Path(given["data"])
        self.built_in_table = given["data"] in datasets.NAMES and not self.path.is_file()
        if not (self.built_in_table or self.path == STANDARD_INPUT or self.path.exists()):
            raise ValueError(
                f"{given['data']!r} is neither a file nor one of {', '.join(datasets.NAMES)}."
            )
        names = {field.name for field in dataclasses.fields(Dialect)} & given.keys()
        self.dialect = Dialect(**{name: given[name] for name in names})
        self._check_paths()
        for name in ("dry_run", *_IBM_OPTIONS):
            if given[name] and not self._on_ibm:
                raise ValueError(f"--{name.replace('_', '-')} needs --device ibm:NAME.")

    def __getitem__(self, option: str) -> Any:
        return self.given[option]

    def _check_paths(self) -> None:
        written = {f"--{name}": self[name] for name in _WRITTEN if self.given.get(name)}
        read = {"the input": self.path, "the model": self.given.get("model")}
        paths = [(role, path) for role, path in (written | read).items() if path]
        for (flag, path), (role, other) in itertools.combinations(paths, 2):
            linked = path.is_file() and other.is_file() and path.samefile(other)
            if flag in written and (linked or path.resolve() == other.resolve()):
                raise ValueError(f"{flag} {path} would overwrite {role}; choose another file.")
        for flag, path in written.items():
            if not path.parent.is_dir():
                raise ValueError(f"{flag} {path}: the folder {path.parent} does not exist.")
            # A pipe or a terminal is written in place, and a file through its folder.
            place = path if path.exists() and not path.is_file() else path.resolve().parent
            if not os.access(place, os.W_OK):
                raise ValueError(f"{flag} {path}: you may not write to {place}.")
        if self["plot"] and self["plot"].suffix.lower() not in _PICTURES:
            raise ValueError(
                f"--plot must end in one of {', '.join(_PICTURES)}; got {self['plot']}."
            )
        if self["output"]:
            output.check_format(self["output"])

    @property
    def _on_ibm(self) -> bool:
        return (self["device"] or "").startswith("ibm:")

    @cached_property
    def source(self) -> Source:
        if self.built_in_table:
            return Source(self["data"], ".csv", datasets.as_csv(self["data"]).encode())
        return open_source(self.path)

    def table(self, expected: Sequence[str] = ()) -> Table:
        """The input. `expected` are names by which to know its header."""
        dialect = self.dialect
        if self.built_in_table:  # How the user's own files are written says nothing of these.
            dialect = dataclasses.replace(dialect, charset="utf-8", skip=0, decimal=".")
        table = formats.read_table(self.source, dialect, self.notes, expected)
        del self.source  # Its bytes may be many.
        if self["output"]:
            output.check_format(self["output"], table.n_rows)
        return table

    def target(self, table: Table) -> str:
        if self["target"] is None and not self.built_in_table:
            raise ValueError(f"--target must name the column to predict: {listing(table.names)}.")
        return table.names[-1] if self["target"] is None else table.find(self["target"])

    @cached_property
    def device(self) -> Any:
        """On IBM, one device for all the models of this run, so that its caps hold for them all."""
        if not self._on_ibm:
            return self["device"]
        given = {argument: self[name] for name, argument in _IBM_OPTIONS.items() if self[name]}
        return qnn.IBMDevice(self["device"], seed=self["seed"], **given)

    def settings(self, *options: str) -> dict[str, Any]:
        """An estimator's arguments: those of `options` that were given, and the common ones."""
        progress = sys.stderr.isatty() if self["progress"] is None else self["progress"]
        chosen = {name: self[name] for name in (*options, "shots") if self[name] is not None}
        return chosen | {
            "device": self.device,
            "random_state": self["seed"],
            "progress": progress,
        }

    def plan(self, work: Callable[[], Any], rows: int) -> None:
        """Report what `work` would send to IBM."""
        plan = qnn.dry_run(work)
        self.report({"rows": rows, **dataclasses.asdict(plan)}, str(plan).splitlines())

    def save(self, model: Any) -> None:
        if self["save"]:
            qnn.save(model, self["save"])

    def write(self, table: Table, results: Mapping[str, Any], with_input: bool = True) -> None:
        if self["output"]:
            with replacing(self["output"]) as file:
                output.write(file, self["output"], table, results, with_input)

    def draw(self, *panels: Callable[[Any], Any]) -> None:
        """Write the picture, calling each of `panels` with its own axes."""
        if not self["plot"]:
            return
        from matplotlib.figure import Figure

        figure = Figure(figsize=(1 + 5.5 * len(panels), 4.5), layout="constrained")
        for panel, ax in zip(
            panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True
        ):
            panel(ax)
        with replacing(self["plot"]) as file:
            figure.savefig(file, format=self["plot"].suffix[1:].lower(), dpi=130)

    def tell(self, *lines: str, err: bool = False) -> None:
        """Print the notes so far and then `lines`, unless the output is JSON."""
        if self["json"]:
            return
        for line in (*dict.fromkeys(self.notes), *lines):
            click.echo(printable(line), err=err)
        self.notes.clear()

    def where_it_ran(self) -> tuple[Facts, str]:
        """What ran the model's circuits, as a fact and as a line."""
        from qnn.devices import kinds

        if kinds.is_builtin(self["device"]):
            line = "Ran on the built-in simulator, which computes the circuits' results directly."
            return {"device": kinds.BUILTIN}, line
        fake = self["device"].startswith("ibm:fake_")
        kind = ", a noisy simulation of that machine on this computer" if fake else ""
        return {"device": self["device"]}, f"Ran the circuits on {self['device']}{kind}."

    def report(self, facts: Facts, lines: list[str]) -> None:
        self.tell(*lines)
        if self["json"]:
            click.echo(json.dumps(_plain(facts | {"notes": list(dict.fromkeys(self.notes))})))


def qaoa_usage(model: Any) -> tuple[Facts, str]:
    """What a QAOA estimator ran, as facts and as a line."""
    facts = {
        "qubits": model.n_qubits_,
        "depth": model.depth_,
        "circuits": model.n_circuits_,
        "shots": model.n_shots_,
        "valid_share": model.valid_share_,
    }
    line = (
        f"QAOA: {count(model.n_circuits_, 'circuit')} of depth {model.depth_} on up to "
        f"{count(model.n_qubits_, 'qubit')}, {count(model.n_shots_, 'shot')}"
    )
    dropped = 1 - model.valid_share_
    return facts, line + (f" ({dropped:.1%} dropped for breaking a constraint)" if dropped else "")


def _plain(value: Any) -> Any:
    """`value` as strict JSON has it: no arrays, and null for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
