"""A file's bytes, unpacked, and the extension that names their format."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from qnn.errors import TooLargeError
from qnn.tables import limits
from qnn.tables.wording import listing

STANDARD_INPUT = Path("-")
COMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
TEXT_SUFFIXES = ("", ".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".edges", ".edgelist")
# Formats that people bring and qnn does not read. Any other unknown extension is tried as text.
FOREIGN_SUFFIXES = (
    *(".json", ".geojson", ".xml", ".html", ".htm", ".yaml", ".yml", ".gexf", ".net", ".dot"),
    *(".ods", ".xlsb", ".numbers", ".pdf", ".doc", ".docx", ".rtf", ".sqlite", ".db", ".qnn"),
    *(".npy", ".npz", ".mat", ".h5", ".hdf5", ".nc", ".feather", ".arrow", ".orc", ".avro"),
    *(".pkl", ".pickle", ".rds", ".rda", ".rdata", ".sav", ".dta", ".sas7bdat", ".xpt"),
    *(".tar", ".tgz", ".7z", ".rar", ".zst", ".adjlist", ".metis"),
)
_DOS_END = "\x1a"
_READABLE = (
    "It reads CSV and other delimited text, .xlsx, .xls, .parquet, .arff and .jsonl, and graphs "
    "as .gml, .graphml and .mtx, each also packed as .gz, .bz2, .xz or .zip."
)


@dataclass(frozen=True)
class Source:
    """A file's content. `suffix` is in lower case, and is that of the unpacked file."""

    name: str
    suffix: str
    data: bytes

    def stream(self) -> io.BytesIO:
        return io.BytesIO(self.data)

    def text(self, charset: str) -> str:
        """The content, with one kind of line end."""
        try:
            text = io.TextIOWrapper(self.stream(), charset).read()
        except (UnicodeError, LookupError) as error:
            remedy = "Save it as UTF-8, or pass --charset, such as cp1252 or utf-16."
            if self.suffix in (*TEXT_SUFFIXES, ".arff", ".jsonl", ".gml"):
                raise ValueError(
                    f"{self.name} is not {charset} text ({error}). {remedy} If it is a workbook "
                    "or another format, give it that format's extension."
                ) from None
            raise ValueError(
                f"{self.name}: qnn does not read the {self.suffix} format. {_READABLE} If it is "
                "delimited text, rename it to .csv."
            ) from None
        return text.removeprefix("\ufeff").removesuffix(_DOS_END).replace("\0", "")


def unpacked_name(path: Path) -> Path:
    """`path` without the extension of its compression."""
    return path.with_suffix("") if path.suffix.lower() in (*COMPRESSORS, ".zip") else path


def open_source(path: Path) -> Source:
    """Read a file, or standard input for "-", and never more of it than the limit."""
    if path == STANDARD_INPUT:
        return Source("Standard input", "", _read(sys.stdin.buffer))
    packing, name = path.suffix.lower(), unpacked_name(path)
    limits.check_bytes(path.stat().st_size)
    with path.open("rb") as file, read_as(packing, str(path)):
        if packing == ".zip":
            archive = zipfile.ZipFile(file)
            member = _only_member(archive)
            name, data = Path(member), _read(archive.open(member))
        else:
            data = _read(COMPRESSORS[packing].open(file) if packing in COMPRESSORS else file)
    if (suffix := name.suffix.lower()) in FOREIGN_SUFFIXES:
        raise ValueError(f"{path}: qnn does not read the {suffix} format. {_READABLE}")
    return Source(str(path), suffix, data)


@contextmanager
def read_as(suffix: str, name: str) -> Iterator[None]:
    """Name the file and its format in a library's error, which may be of any class."""
    try:
        yield
    except TooLargeError, ImportError:
        raise
    except Exception as error:
        reason = str(error) or type(error).__name__
        raise ValueError(f"{name} cannot be read as a {suffix} file: {reason}") from error


def _read(file: IO[bytes]) -> bytes:
    data = file.read(limits.MAX_BYTES + 1)
    limits.check_bytes(len(data))
    return data


def _only_member(archive: zipfile.ZipFile) -> str:
    # macOS adds hidden files to every archive that it makes.
    names = [n for n in archive.namelist() if not (n.endswith("/") or Path(n).name.startswith("."))]
    if len(names) != 1:
        raise ValueError(f"it must hold one file, and holds {len(names)}: {listing(names, 6)}")
    return names[0]
