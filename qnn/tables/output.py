"""Writing a table's rows with their results, so that they read back to the same values."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from qnn.tables import columns, formats, numeric, source
from qnn.tables.table import TEXT, Table
from qnn.tables.wording import fold

# A spreadsheet runs a cell that starts with one of these, unless it is a number or only signs.
_FORMULA = "[=+@-]"
_HARMLESS = f"(?:{numeric.ANY_NUMBER}|[-+=@/ ]+|[-+][0-9.,]+)"
_CELLS_AT_ONCE = 1_000_000
_EXCEL_ROWS = 1 << 20


def check_format(path: Path, n_rows: int = 0) -> None:
    """Refuse an extension whose format cannot be written, or cannot hold so many rows."""
    suffix = source.unpacked_name(path).suffix.lower()
    known = (*source.FOREIGN_SUFFIXES, *formats.WORKBOOKS, *formats.GRAPHS, *formats.READERS)
    if suffix in known and suffix not in _WRITERS:
        raise ValueError(
            f"--output {path}: qnn does not write the {suffix} format. Use .csv, .tsv, .xlsx, "
            ".parquet or .jsonl."
        )
    if suffix == ".xlsx" and n_rows >= _EXCEL_ROWS:
        raise ValueError(
            f"--output {path}: a sheet holds {_EXCEL_ROWS:,} rows; use .csv or .parquet."
        )


def write(
    file: IO[bytes], path: Path, table: Table, results: Mapping[str, Any], with_input: bool = True
) -> None:
    """Write the table's own columns and then `results`, in the format that `path` names.

    Args:
        file: Where to write.
        path: The name that the file will have.
        table: The input, whose separator and decimal mark delimited text keeps.
        results: The new columns.
        with_input: False if the results' rows are not the table's, as for a graph's nodes.
    """
    suffix = source.unpacked_name(path).suffix.lower()
    stored = {
        name: _typed(table, name) if suffix in _WRITERS else table.cells[name]
        for name in (table.names if with_input else ())
    }
    if "column1" in table.index and with_input:  # With no name it is known for an index again.
        stored = {"": stored.pop("column1"), **stored}
    taken = set(map(fold, stored))
    for name, values in results.items():
        while fold(name) in taken:
            name += "_"
        stored[name] = pd.Series(values)
    frame = pd.DataFrame(stored, copy=False)
    with _packed(file, path) as unpacked:
        if suffix in _WRITERS:
            _WRITERS[suffix](unpacked, frame)
        else:
            mark = _decimal_mark(table)
            separator = ";" if mark == "," else ","
            # One column shows no separator, and an edge list's spaces would not suit a new table.
            has_own = len(table.names) > 1 or table.dialect.delimiter
            if table.separator and has_own and (with_input or table.separator == ";"):
                separator = table.separator
            _delimited(unpacked, frame, "\t" if suffix == ".tsv" else separator, mark)


@contextmanager
def _packed(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    packing = path.suffix.lower()
    if packing == ".zip":
        archive = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED)
        with archive, archive.open(path.stem, "w", force_zip64=True) as member:
            yield member
    elif packing in source.COMPRESSORS:
        with source.COMPRESSORS[packing].open(file, "wb") as compressed:
            yield compressed
    else:
        yield file


def _decimal_mark(table: Table) -> str:
    used = {spelling.decimal for spelling in table.spellings.values()} - {None}
    return table.dialect.decimal or max(used or numeric.sure_marks(table) or ".")


def _typed(table: Table, name: str) -> pd.Series:
    """A column for a format that has types: as numbers, if they say all that the text did."""
    cells, spelling = table.cells[name], table.spellings.get(name)
    if cells.dtype != TEXT:
        return cells
    if spelling is None or spelling.unit == "":
        with suppress(ValueError):  # No model read this column, so a doubt leaves it as text.
            values = (
                columns.numbers(table, name, spelling) if spelling else columns.read(table, name)
            )
            exact = isinstance(values, np.ndarray) and not cells.str.fullmatch("[0-9]{16,}").any()
            if exact and not table.spellings[name].unit:
                return pd.Series(values).convert_dtypes()
    return cells.mask(cells == "")


def _defused(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    cells = cells.astype(TEXT)
    signed = cells[cells.str.match(_FORMULA).fillna(False)]
    risky = signed[~signed.str.fullmatch(_HARMLESS)]
    return cells.mask(cells.index.isin(risky.index), "'" + cells) if len(risky) else cells


def _delimited(file: IO[bytes], frame: pd.DataFrame, separator: str, mark: str) -> None:
    names = _defused(pd.Series(frame.columns)).tolist()
    frame = pd.DataFrame({name: _defused(cells) for name, cells in frame.items()}, copy=False)
    empty = ""
    if separator == " ":  # Between runs of spaces, an empty cell would vanish.
        frame, empty = frame.mask(frame.isin([""])), "NA"
    frame.to_csv(
        file,
        sep=separator,
        decimal=mark,
        na_rep=empty,
        header=names,
        index=False,
        lineterminator="\n",
        mode="wb",
        chunksize=_CELLS_AT_ONCE // len(names),
    )


def _excel(file: IO[bytes], frame: pd.DataFrame) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if pd.isna(value):
            return None
        if not (isinstance(value, str) or getattr(value, "tzinfo", None)):  # Excel has no zones.
            return value
        allowed = (c for c in str(value) if c >= " " or c in "\t\n")
        text = WriteOnlyCell(sheet, "".join(allowed))
        text.data_type = "s"  # Or else one that starts with = is a formula.
        return text

    for row in (frame.columns, *frame.astype(object).to_numpy()):
        sheet.append([cell(value) for value in row])
    book.save(file)


def _parquet(file: IO[bytes], frame: pd.DataFrame) -> None:
    file.write(frame.to_parquet(index=False))


def _json_lines(file: IO[bytes], frame: pd.DataFrame) -> None:
    # pandas' own writer rounds to 15 places, which would change what is read back.
    for row in frame.astype(object).where(frame.notna(), None).to_numpy():
        record = dict(zip(frame.columns, row, strict=True))
        file.write(json.dumps(record, ensure_ascii=False, default=str).encode() + b"\n")


_WRITERS = {
    ".xlsx": _excel,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
}
