"""One run of a command: its input, its device, and everything that it prints and writes."""

import dataclasses
import itertools
import json
import math
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

import qnn
from qnn.cli import datasets
from qnn.storage.atomic import replacing
from qnn.tables.output import csv_pieces
from qnn.tables.reading import Dialect, read_text
from qnn.tables.table import Table
from qnn.tables.wording import count, listing, printable

_WRITTEN = ("save", "output", "plot", "checkpoint")
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Job:
    """Holds a command's options, which are checked before any work starts.

    Attributes:
        notes: What the user should know of how the input was read and the model fitted.
    """

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        self.notes: list[str] = []
        self.source = Path(given["data"])
        self.builtin = given["data"] in datasets.NAMES and not self.source.is_file()
        if not self.builtin and not self.source.exists():
            raise ValueError(
                f"{given['data']!r} is neither a file nor one of {', '.join(datasets.NAMES)}."
            )
        self._check_paths()
        for name in ("dry_run", "max_shots", "mitigate_readout"):
            if given[name] and not (given["device"] or "").startswith("ibm:"):
                raise ValueError(f"--{name.replace('_', '-')} needs --device ibm:NAME.")

    def __getitem__(self, option: str) -> Any:
        return self.given[option]

    def _check_paths(self) -> None:
        written = {f"--{name}": self[name] for name in _WRITTEN if self.given.get(name)}
        read = {"the input": self.source, "the model": self.given.get("model")}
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

    def text(self) -> str:
        if self.builtin:
            return datasets.builtin_text(self["data"])
        return read_text(self.source, self["charset"], self["skip"])

    def table(self, text: str | None = None) -> Table:
        said = {field.name: self.given.get(field.name, ()) for field in dataclasses.fields(Dialect)}
        return Table(text or self.text(), Dialect(**said), self.notes)

    def target(self, table: Table) -> str:
        if self["target"] is None and not self.builtin:
            raise ValueError(f"--target must name the column to predict: {listing(table.names)}.")
        return table.names[-1] if self["target"] is None else table.find(self["target"])

    def device(self) -> Any:
        if not (self["max_shots"] or self["mitigate_readout"]):
            return self["device"]
        return qnn.IBMDevice(
            self["device"],
            max_shots=self["max_shots"],
            readout_mitigation=self["mitigate_readout"],
            seed=self["seed"],
        )

    def settings(self, *options: str) -> dict[str, Any]:
        """An estimator's arguments: those of `options` that were given, and the common ones."""
        progress = sys.stderr.isatty() if self["progress"] is None else self["progress"]
        chosen = {name: self[name] for name in (*options, "shots") if self[name] is not None}
        return chosen | {
            "device": self.device(),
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

    def write(self, table: Table | None, results: Mapping[str, Any]) -> None:
        if self["output"]:
            with replacing(self["output"]) as file:
                file.writelines(piece.encode() for piece in csv_pieces(table, results))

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

    def report(self, facts: dict[str, Any], lines: list[str]) -> None:
        self.tell(*lines)
        if self["json"]:
            click.echo(json.dumps(_plain(facts | {"notes": list(dict.fromkeys(self.notes))})))


def usage(model: Any) -> tuple[dict[str, Any], str]:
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
    return facts, line + (f" ({dropped:.1%} dropped as not one-hot)" if dropped else "")


def _plain(value: Any) -> Any:
    """`value` as strict JSON has it: no arrays, and null for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
