"""A delimited text file as a grid of text cells in DuckDB, which sniffs the separator."""

import re
import tempfile
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from qnn.errors import TooLargeError
from qnn.tables.limits import MAX_BYTES, MAX_COLUMNS

_RULES = """quote='"', escape='"', comment='', null_padding=true"""
_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
_IRREGULAR = (
    "The file is not a regular table{}. Look for an unclosed quote or a row with extra cells, or "
    "pass --delimiter."
)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Dialect:
    """What the user says of a file. None leaves the matter to the file."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()


def read_text(path: Path, charset: str, skip: int) -> str:
    """The file with one kind of line end, one spelling of each accent and no skipped lines."""
    too_large = TooLargeError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB; use fewer rows.")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    try:
        with path.open(encoding=charset) as file:
            text = file.read(MAX_BYTES + 1)  # A pipe has no size until it is read.
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {charset} text ({error}). Save it as UTF-8 CSV, or pass "
            "--charset, such as cp1252 or utf-16."
        ) from None
    if len(text) > MAX_BYTES:
        raise too_large
    lines = text.removeprefix("\ufeff").split("\n", skip)[skip:]
    text = unicodedata.normalize("NFC", "".join(lines)).replace("\0", "")
    if not re.search(r"[^\s,;]", text):
        raise ValueError(f"{path} is empty.")
    return text


def read_cells(text: str, delimiter: str | None) -> tuple[duckdb.DuckDBPyConnection, str]:
    """A database whose table `grid` holds the cells in columns c0, c1, …, and the separator.

    Every line is a row, since DuckDB's guesses at headers and at lines to skip can drop data
    without a word. An empty cell is '' and an absent one is NULL, so that ragged rows show.
    """
    delimiter = _SEPARATORS.get(delimiter or "", delimiter) or _unsniffable_separator(text)
    if delimiter == " ":
        text = re.sub(r"[ \t]+", " ", re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text))
    database = duckdb.connect(config=_OFFLINE)
    database.execute("SET enable_progress_bar = false")
    # DuckDB sees only this copy, so it never takes the user's path for a URL or a pattern.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table.csv")
        copy.write_text(text, encoding="utf-8", newline="\n")
        try:
            separator = _load(database, str(copy), delimiter)
        except duckdb.Error as error:
            line = re.search(r"Line: (\d+)", str(error))
            raise ValueError(_IRREGULAR.format(f" at line {line[1]}" if line else "")) from None
    # When no separator fits, the sniffer picks one that never occurs and reads a single column.
    if not delimiter and separator not in text and re.match(r'[^"\n]*[,;\t]', text):
        raise ValueError(_IRREGULAR.format(""))
    return database, separator


def _load(database: duckdb.DuckDBPyConnection, path: str, delimiter: str | None) -> str:
    [(separator, columns)] = database.execute(
        f"""SELECT Delimiter, Columns
        FROM sniff_csv(?, all_varchar=true, {_RULES} {", delim=?" if delimiter else ""})""",
        [path, delimiter] if delimiter else [path],
    ).fetchall()
    if len(columns) > MAX_COLUMNS:
        raise TooLargeError(
            f"The table has {len(columns):,} columns; the limit is {MAX_COLUMNS:,}."
        )
    names = [f"c{i}" for i in range(len(columns) + 1)]  # One more, for a trailing separator.
    database.execute(
        f"""CREATE TABLE grid AS SELECT {", ".join(f"trim({c}) AS {c}" for c in names)}
        FROM read_csv(?, delim=?, columns={dict.fromkeys(names, "VARCHAR")}, auto_detect=false,
            header=false, nullstr=chr(1), parallel=false, {_RULES})""",
        [path, separator],
    )
    return separator


def _unsniffable_separator(text: str) -> str | None:
    """The sniffer never tries spaces, and it splits `1,5;2,5` at the commas."""
    lines = [line.strip() for line in text[-100_000:].split("\n") if line.strip(" \t;,")][-20:]
    rows = lines[len(lines) // 2 :]
    other_commas = any(re.search(r"(?<!\d),|,(?!\d)", row) for row in rows)
    for separator in "\t;|":
        cells = (cell for row in rows for cell in row.split(separator))
        decimals = any(map(_DECIMAL_COMMA.fullmatch, cells))
        if all(separator in row for row in rows) and (decimals or not other_commas):
            return separator
    marked = [word for row in rows for word in row.split(" ") if re.search("[,;|\t]", word)]
    no_text = not any(re.search(r"[^-+\d, eE]", row) for row in rows)
    spaced = not marked or (no_text and all(map(_DECIMAL_COMMA.fullmatch, marked)))
    return " " if spaced and all(" " in row for row in rows) else None
