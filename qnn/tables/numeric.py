"""A column's cells as numbers, whichever marks and signs they are written with."""

import numpy as np

from qnn.tables.table import MISSING_NUMBER, Table, number_in

UNIT = r"[\p{Sc}%]"  # What a spreadsheet's currency and percent formats add.


def _missing(table: Table, name: str) -> str:
    return table.is_missing(name, MISSING_NUMBER)


def plain(table: Table, name: str) -> np.ndarray | None:
    """The usual column, in one pass: finite numbers, none of whose points can mark thousands."""
    cell = table.cell(name)
    value = f"CASE WHEN {_missing(table, name)} THEN 'nan'::DOUBLE WHEN NOT contains({cell}, '_')"
    values, dotted, thousands = table.values(
        f"coalesce({value} THEN try_cast({cell} AS DOUBLE) END, 'inf'::DOUBLE)",
        f"contains({cell}, '.')",
        f"{cell} LIKE '%.___' AND {cell} NOT LIKE '0%'",
    )
    doubtful = table.dialect.decimal == "," or (dotted.any() and thousands[dotted].all())
    return None if doubtful or np.isinf(values).any() else values


class Written:
    """How a column that is not `plain` writes its numbers, if it holds any.

    Attributes:
        unit: The currency or percent sign that most cells have, or "".
        marks: The decimal marks under which every cell is a number or missing.
    """

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name, self.cell = table, name, table.cell(name)
        self.known = f"NOT {_missing(table, name)}"
        [(unit,)] = table.query(
            f"SELECT mode(regexp_extract({self.cell}, '{UNIT}')) FROM grid WHERE {self.known}"
        )
        self.unit = unit or ""
        allowed = table.dialect.decimal or ".,"
        self.strays = {mark: f"{self.known} AND {self._value(mark)} IS NULL" for mark in allowed}
        self.marks = [mark for mark, stray in self.strays.items() if not table.has(stray)]

    def _value(self, mark: str) -> str:
        if not self.unit:
            return number_in(self.cell, mark)
        # A cell without the sign is a stray: 5 among percentages may be 5% or 500%.
        sign = rf"^([-+−]?)[{self.unit}]\p{{Zs}}*|[{self.unit}]$"
        bare = rf"nullif(trim(regexp_replace({self.cell}, '{sign}', '\1')), {self.cell})"
        return f"({number_in(bare, mark)} / {100 if self.unit == '%' else 1})"

    def mostly_numbers(self) -> bool:
        """Whether half of the cells, or of the different values, are numbers."""
        if self.marks:
            return True
        bare = f"trim(regexp_replace({self.cell}, '{UNIT}', ''))"
        [shares] = self.table.query(
            f"""SELECT sum(times * numeric) / sum(times), avg(numeric) FROM (
                SELECT count(*) AS times, (coalesce({number_in(bare, ".")}, {number_in(bare, ",")})
                    IS NOT NULL)::INTEGER AS numeric
                FROM grid WHERE {self.known} GROUP BY {self.cell})"""
        )
        return max(shares) >= 0.5

    def numbers(self) -> np.ndarray:
        """The column as floats, NaN where missing. Any other word in it is an error."""
        if not self.marks:
            raise ValueError(self._stray_word())
        value = self._value(self._decimal_mark())
        [values] = self.table.values(f"CASE WHEN {self.known} THEN {value} ELSE 'nan'::DOUBLE END")
        if np.isinf(values).any():
            row = np.isinf(values).argmax() + 1
            raise ValueError(
                f"Column {self.name!r} is infinite in data row {row}; correct or empty that cell."
            )
        if self.unit == "%":
            self.table.notes.append(f"Column {self.name!r} holds percentages; 100% is read as 1.")
        return values

    def _stray_word(self) -> str:
        table = self.table
        fewest = min(
            self.strays.values(), key=lambda sql: table.query(f"SELECT count_if({sql}) FROM grid")
        )
        row, cells = table.first(fewest) or (0, [])
        word = cells[table.names.index(self.name)]
        message = (
            f"Column {self.name!r} should hold numbers{self.unit and f' with {self.unit}'}, but "
            f"data row {row} has {word[:40]!r}. Correct it, count it as missing with --missing "
            "WORD, or name the column in --categorical or --exclude."
        )
        if len(table.names) > 1 and np.isnan(table.as_numbers(cells)).all():
            message += " If that row is the header, pass --skip; if it is no data, remove it."
        return message

    def _decimal_mark(self) -> str:
        table, cell = self.table, self.cell
        differs = f"regexp_matches({cell}, '[.,]') AND {self._value('.')} != {self._value(',')}"
        if len(self.marks) == 1 or not (doubt := table.first(differs)):
            return self.marks[0]
        # 1.234 and 1,234 can be read both ways, so the other columns decide.
        if table.sure_marks is None:
            fits = (Written(table, name).marks for name in table.names)
            table.sure_marks = {marks[0] for marks in fits if len(marks) == 1}
        if len(table.sure_marks) == 1:
            return min(table.sure_marks)
        in_semicolons = table.separator == ";"
        if not (table.sure_marks or in_semicolons or table.has(f"contains({cell}, ',')")):
            return "."
        row, cells = doubt
        raise ValueError(
            f"Column {self.name!r}, data row {row}: the mark in "
            f"{cells[table.names.index(self.name)]!r} may be a decimal mark or separate "
            "thousands. Pass --decimal . or --decimal , to say which is the decimal mark."
        )
