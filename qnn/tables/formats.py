"""A file of any format as a `Table`. Its extension chooses the library that reads it."""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from qnn.tables import delimited, layout, limits
from qnn.tables.source import Source, read_as
from qnn.tables.table import Dialect, Table, spell_number
from qnn.tables.wording import fold, listing

WORKBOOKS = (".xlsx", ".xlsm", ".xls")
GRAPHS = (".gml", ".graphml", ".mtx")
_ROWS_AT_ONCE = 1000  # Few, so that a piece is small however wide the table proves to be.


def read_table(
    source: Source, dialect: Dialect, notes: list[str], expected: Sequence[str] = ()
) -> Table:
    """The table in a file. `expected` are names by which to know its header."""
    if source.suffix in GRAPHS:
        raise ValueError(f"{source.name} holds a graph, which only qnn cluster --edges reads.")
    if source.suffix in WORKBOOKS:
        with read_as(source.suffix, source.name):
            rows = _sheet(source, dialect, notes)
        return layout.arrange(layout.Rows(rows, {}), dialect, notes, expected=expected)
    if dialect.sheet:
        raise ValueError(f"--sheet is for Excel workbooks, and {source.name} is none.")
    if source.suffix not in READERS:
        if source.data.startswith((b'{"', b'[{"')):
            raise ValueError(
                f"{source.name} holds JSON. Give it as a .jsonl file, an object a line."
            )
        return delimited.read(source.text(dialect.charset), dialect, notes, expected)
    with read_as(source.suffix, source.name):
        cells = READERS[source.suffix](source, dialect)
    kept = cells.iloc[dialect.skip : max(0, len(cells) - (dialect.skip_footer or 0))]
    return Table(kept.reset_index(drop=True), dialect, notes)


def _frame(records: Iterable[Any], names: list[str] | None = None) -> pd.DataFrame:
    """The records as one frame, which is refused as soon as it passes a limit."""
    records, pieces = iter(records), [pd.DataFrame(columns=names)]
    n_rows, keys = 0, set()
    while piece := list(islice(records, _ROWS_AT_ONCE)):
        pieces.append(pd.DataFrame(piece, columns=names, dtype=object))
        keys.update(pieces[-1].columns)
        limits.check_shape(n_rows := n_rows + len(piece), len(keys))
    return pd.concat(pieces, ignore_index=True)


def _parquet(source: Source, dialect: Dialect) -> pd.DataFrame:
    import pyarrow as pa
    from pyarrow import parquet

    file = parquet.ParquetFile(source.stream())
    limits.check_shape(file.metadata.num_rows, file.metadata.num_columns)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    limits.check_bytes(sum(group.total_byte_size for group in groups))
    batches, size = [], 0
    # Repeated values are stored once, so only reading them shows what they unpack to.
    for batch in file.iter_batches(_ROWS_AT_ONCE):
        limits.check_bytes(size := size + batch.nbytes)
        batches.append(batch)
    whole = pa.Table.from_batches(batches, file.schema_arrow)
    cells = whole.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    # Parquet stores a category of numbers as numbers, and only pandas' own metadata tells.
    described = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    for name in (each["field_name"] for each in described if each["pandas_type"] == "categorical"):
        if name in cells:
            cells[name] = cells[name].convert_dtypes().astype("category")
    return cells


def _json_lines(source: Source, dialect: Dialect) -> pd.DataFrame:
    def records() -> Iterator[dict[str, Any]]:
        for number, line in enumerate(source.text(dialect.charset).split("\n"), 1):
            try:
                if line.strip():
                    yield {**json.loads(line)}
            except ValueError, TypeError:
                raise ValueError(f"line {number} is not one JSON object.") from None

    return _frame(records())


def _arff(source: Source, dialect: Dialect) -> pd.DataFrame:
    import arff

    content = arff.loads(source.text(dialect.charset), return_type=arff.DENSE_GEN)
    names = [name for name, _ in content["attributes"]]
    limits.check_shape(0, len(names))
    cells = _frame(content["data"], names)
    nominal = [name for name, kind in content["attributes"] if isinstance(kind, list)]
    return cells.astype(dict.fromkeys(nominal, "category"))


READERS = {
    ".parquet": _parquet,
    ".pq": _parquet,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".arff": _arff,
}


def _sheet(source: Source, dialect: Dialect, notes: list[str]) -> pd.DataFrame:
    """The rows of a workbook's sheet that are not empty, all of one width."""
    values = _old_excel_rows if source.suffix == ".xls" else _excel_rows
    rows, width, size = [], 0, 0
    for cells in islice(values(source, dialect, notes), dialect.skip, None):
        row = ["" if cell is None else cell for cell in cells]
        while row and row[-1] == "":
            row.pop()
        if row:
            rows.append(row)
            limits.check_shape(len(rows), width := max(width, len(row)))
            limits.check_bytes(size := size + sum(len(cell) for cell in row if type(cell) is str))
    kept = rows[: max(0, len(rows) - (dialect.skip_footer or 0))]
    margin = min((next(i for i, cell in enumerate(row) if cell != "") for row in kept), default=0)
    return pd.DataFrame([row[margin:] + [""] * (width - len(row)) for row in kept], dtype=object)


def _excel_rows(source: Source, dialect: Dialect, notes: list[str]) -> Iterator[list[Any]]:
    """A sheet's rows one at a time, since a reader of whole sheets pads them to the last cell."""
    import openpyxl

    def value(cell: Any) -> Any:
        """Percentages and codes such as 02134 are text, as in the CSV file that Excel exports."""
        if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
            return spell_number(float(f"{100 * cell.value:.15g}"), dialect.decimal or ".") + "%"
        if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
            return str(cell.value).zfill(len(cell.number_format))
        return cell.value

    limits.check_bytes(sum(part.file_size for part in zipfile.ZipFile(source.stream()).infolist()))
    book = openpyxl.load_workbook(source.stream(), read_only=True, data_only=True)
    names = [sheet.title for sheet in book.worksheets]
    sheet = book[_chosen_sheet(names, dialect.sheet, notes)]
    sheet.reset_dimensions()  # Some programs state them wrongly.
    return ([value(cell) for cell in row] for row in sheet.iter_rows())


def _old_excel_rows(source: Source, dialect: Dialect, notes: list[str]) -> Iterator[list[Any]]:
    book = pd.ExcelFile(source.stream(), engine="calamine")
    name = _chosen_sheet(book.sheet_names, dialect.sheet, notes)
    return iter(book.parse(name, header=None, dtype=object, na_filter=False).to_numpy().tolist())


def _chosen_sheet(names: list[str], asked: str | None, notes: list[str]) -> str:
    if asked is None:
        if len(names) > 1:
            notes.append(f"Read the sheet {names[0]!r}; --sheet chooses {listing(names[1:])}.")
        return names[0]
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if found := (by_number | {fold(name): name for name in names}).get(fold(asked)):
        return found
    raise ValueError(f"it has no sheet {asked!r}; --sheet chooses {listing(names)}.")
