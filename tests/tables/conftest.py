import pytest

from qnn.tables import features
from qnn.tables.formats import read_table
from qnn.tables.source import open_source
from qnn.tables.table import Dialect


@pytest.fixture
def table_of(tmp_path):
    """Reads text, bytes, or whatever a function writes to the path that it is given."""

    def table_of(content, name="data [1]*.csv", **dialect):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(open_source(path), Dialect(**dialect), [])

    return table_of


@pytest.fixture
def read(table_of):
    """The features of such a file, and the notes on it."""

    def read(content, chosen=(), **options):
        table = table_of(content, **options)
        return features.choose(table, chosen), " ".join(table.notes)

    return read
