"""The saved file: a ZIP archive of one JSON document and NumPy arrays."""

import json
import os
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qnn.storage.atomic import replacing
from qnn.storage.codec import decode, encode

VERSION = 2
_DOCUMENT = "qnn.json"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to one file, atomically. The file holds data only, and never the device.

    Args:
        model: Any of qnn's models, a `Problem`, a QAOA result, a `Pipeline` of one with
            scikit-learn's scalers or PCA, or a tuple, list or dict of these and arrays.
        path: Where to write. The usual extension is `.qnn`.

    Raises:
        TypeError: The model holds code, such as a function as its `metric`.

    Example:
        >>> qnn.save((net, params), "xor.qnn")
        >>> net, params = qnn.load("xor.qnn")
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError(f"save takes the model first and the path second; got {model!r} first.")
    arrays: list[np.ndarray] = []
    document = json.dumps({"format": "qnn", "version": VERSION, "content": encode(model, arrays)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # ZipInfo's fixed date makes equal models give equal bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for place, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{place}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str], device: Any = None) -> Any:
    """Read what `save`, a `Checkpoint` or a command's `--save` wrote. It runs no code from it.

    Args:
        path: The file.
        device: Where the model will run. The default is the built-in simulator, wherever the
            model was trained, so that opening a file never spends hardware time.

    Raises:
        ValueError: The file is damaged, is no qnn file, or comes from a newer version.
    """
    if device is not None:
        from qnn.devices.executor import executor_for

        executor_for(device)  # A bad device must not be reported as a bad file.
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if any(member.compress_type for member in archive.infolist()):
                    raise ValueError("it is compressed")
                document = json.loads(archive.read(_DOCUMENT))
                version = document["version"]
                if document["format"] != "qnn" or not version >= 1:
                    raise ValueError("its format and version are unknown")
                if version <= VERSION:
                    read_array = partial(_read_array, archive)
                    return decode(document["content"], read_array, device, version)
        except ImportError:
            raise
        except Exception as error:  # Damage can show as nearly any error, in any constructor.
            raise ValueError(f"{path} is damaged or is not a saved qnn model: {error}") from error
    raise ValueError(
        f"{path} has format version {version}, which is newer than this qnn's ({VERSION}); "
        "upgrade qnn to read it."
    )


def _read_array(archive: zipfile.ZipFile, place: int) -> np.ndarray:
    with archive.open(f"{place}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # The checksum is compared only at a member's end.
            raise ValueError("an array is shorter than its data")
    return array
