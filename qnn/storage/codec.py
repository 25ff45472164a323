"""Python values as JSON and a list of arrays, and back. docs/saving.md specifies the forms."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qnn.storage import migrations, models

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def encode(value: Any, arrays: list[np.ndarray], where: str = "model") -> Any:
    """`value` as JSON data. Its arrays are added to `arrays`, and named by their place in it."""

    def fields(named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encode(item, arrays, f"{where}.{name}") for name, item in named.items()}

    def items(sequence: Any) -> list[Any]:
        return [encode(item, arrays, where) for item in sequence]

    match value:
        case np.bool_() | np.integer() | np.floating() | np.str_():
            return encode(float(value) if isinstance(value, np.floating) else value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return items(value)
        case tuple() | range():
            return {"tuple": items(value)}
        case frozenset():
            return {"frozenset": items(value)}
        case Mapping():
            return {"dict": [[encode(k, arrays, where), *items([v])] for k, v in value.items()]}
        case np.random.Generator():
            return {"generator": fields(value.bit_generator.state)}
        case np.random.RandomState():
            return {"random_state": fields(value.get_state(legacy=False))}
        case np.random.SeedSequence():
            return {"seed_sequence": fields(value.state)}
        case _ if models.is_model(value):
            arguments, state = models.take_apart(value)
            name = type(value).__name__
            return {"model": name, "arguments": fields(arguments), "state": fields(state)}
        case _ if hasattr(value, "__array__"):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            if array.dtype.hasobject:
                return {"objects": items(array.flat), "shape": array.shape}
            arrays.append(array)
            return {"array": len(arrays) - 1}
    raise TypeError(
        f"Cannot save {where}: a file holds qnn's models and plain data, never code, and this is "
        f"a {type(value).__name__}."
    )


def decode(data: Any, read_array: Callable[[int], np.ndarray], device: Any, version: int) -> Any:
    """The inverse of `encode`, for data of format `version`, with every model on `device`."""

    def fields(named: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(item, read_array, device, version) for name, item in named.items()}

    def items(sequence: list[Any]) -> list[Any]:
        return [decode(item, read_array, device, version) for item in sequence]

    match data:
        case None | bool() | int() | float() | str():
            return data
        case list():
            return items(data)
        case {"float": str(word)}:
            return float(word)
        case {"tuple": list(members)}:
            return tuple(items(members))
        case {"frozenset": list(members)}:
            return frozenset(items(members))
        case {"dict": list(pairs)}:
            return dict(items(pairs))
        case {"array": int(place)}:
            return read_array(place)
        case {"objects": list(members), "shape": list(shape)}:
            return np.fromiter(items(members), dtype=object).reshape(shape)
        case {"generator": dict(state)}:
            return np.random.Generator(_bit_generator(fields(state)))
        case {"random_state": dict(state)}:
            legacy = np.random.RandomState(_bit_generator(fields(state)))
            legacy.set_state(fields(state))  # It adds a spare normal deviate to the bits' state.
            return legacy
        case {"seed_sequence": dict(state)}:
            return np.random.SeedSequence(**fields(state))
        case {"model": str(name), "arguments": dict(arguments), "state": dict(state)}:
            arguments, state = fields(arguments), fields(state)
            migrations.migrate(name, arguments, state, version)
            return models.put_together(name, arguments, state, device)
    raise ValueError(f"{str(data)[:60]} is no known kind of value")


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"{state['bit_generator']!r} is not one of NumPy's bit generators")
    bits = getattr(np.random, state["bit_generator"])(0)
    # NumPy takes a position in its buffer on trust, and would read memory beyond it.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("a random generator's position is outside its buffer")
    bits.state = state
    return bits
