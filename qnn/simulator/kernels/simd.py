"""Explicit vector arithmetic for numba.

A function under `@kernel` runs once, while its caller compiles, and its arithmetic on `Value`s is
recorded as LLVM instructions. Python's own loops and lists are thereby unrolled into registers,
and `code.range` makes a loop that stays. LLVM lowers the vectors to whatever the processor has.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qnn._compiled import compiled

LANES = 8
_INT, _FLOAT = ir.IntType(64), ir.DoubleType()
_VECTOR = ir.VectorType(_FLOAT, LANES)

# A loop that sums can use vectors only if its additions may be reordered.
vectorised = compiled(fastmath={"reassoc", "contract", "nsz"})


class Value:
    """An integer, a float or a vector of floats in the code being written."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw

    def _raw(self, other: Any) -> Any:
        return other.raw if isinstance(other, Value) else self.raw.type(other)

    def _apply(self, name: str, other: Any) -> Value:
        if self.raw.type == _INT:
            raw = getattr(self.builder, name)(self.raw, self._raw(other))
        else:
            raw = getattr(self.builder, f"f{name}")(self.raw, self._raw(other), flags=["contract"])
        return Value(self.builder, raw)

    def __add__(self, other: Any) -> Value:
        return self._apply("add", other)

    def __sub__(self, other: Any) -> Value:
        return self._apply("sub", other)

    def __mul__(self, other: Any) -> Value:
        return self._apply("mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self._apply("div", other)

    def compare(self, relation: str, other: Any) -> Any:
        return self.builder.icmp_signed(relation, self.raw, self._raw(other))

    def _call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def rounded(self) -> Value:
        return Value(self.builder, self._call(f"rint.v{LANES}f64", _VECTOR, self.raw))

    def shuffled(self, other: Value, lanes: Sequence[int]) -> Value:
        """Lanes picked from this vector followed by `other`."""
        picks = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return Value(self.builder, self.builder.shuffle_vector(self.raw, other.raw, picks))

    def permuted(self, flipped: int) -> Value:
        """This vector with each lane l exchanged for lane l XOR `flipped`."""
        return self.shuffled(self, [lane ^ flipped for lane in range(LANES)])

    def reversed(self) -> Value:
        return self.permuted(LANES - 1)

    def spread(self) -> Value:
        """This scalar in every lane."""
        empty = ir.VectorType(self.raw.type, LANES)(ir.Undefined)
        first = Value(self.builder, self.builder.insert_element(empty, self.raw, _INT(0)))
        return first.shuffled(first, [0] * LANES)

    def total(self) -> Value:
        """The sum of the lanes."""
        value, half = self, LANES // 2
        while half:
            value += value.permuted(half)
            half //= 2
        return Value(self.builder, self.builder.extract_element(value.raw, _INT(0)))


class Memory(Value):
    """A pointer to floats. Indexing reads or writes the vector that starts at that float."""

    def _at(self, offset: Any, kind: Any = _VECTOR) -> Any:
        index = offset.raw if isinstance(offset, Value) else _INT(offset)
        return self.builder.bitcast(self.builder.gep(self.raw, [index]), kind.as_pointer())

    def __add__(self, offset: Any) -> Memory:
        return Memory(self.builder, self._at(offset, _FLOAT))

    def __getitem__(self, offset: Any) -> Value:
        return Value(self.builder, self.builder.load(self._at(offset), align=8))

    def __setitem__(self, offset: Any, value: Value) -> None:
        self.builder.store(value.raw, self._at(offset, value.raw.type), align=8)

    def integer(self, offset: Value | int, bits: int) -> Value:
        """An entry of this memory, read as unsigned integers of so many bits."""
        integers = self.builder.bitcast(self.raw, ir.IntType(bits).as_pointer())
        index = offset.raw if isinstance(offset, Value) else _INT(offset)
        entry = self.builder.load(self.builder.gep(integers, [index]))
        return Value(self.builder, self.builder.zext(entry, _INT))

    def scalar(self, offset: Any) -> Value:
        return Value(self.builder, self.builder.load(self._at(offset, _FLOAT)))

    def accumulate(self, offset: Any, scalar: Value) -> None:
        self.builder.store((self.scalar(offset) + scalar).raw, self._at(offset, _FLOAT))

    def prefetch(self, offset: Value, to_write: bool = False) -> None:
        """Start to bring a vector into the second cache. It may lie outside the array."""
        writing, second_cache, as_data = map(ir.IntType(32), (int(to_write), 2, 1))
        address = self._at(offset, ir.IntType(8))
        self._call("prefetch.p0", ir.VoidType(), address, writing, second_cache, as_data)

    def _masked(self, offset: Value, count: Value) -> tuple[Any, Any, Any]:
        lanes = Value(self.builder, ir.VectorType(_INT, LANES)(list(range(LANES))))
        return self._at(offset), ir.IntType(32)(8), lanes.compare("<", count.spread())

    def read(self, offset: Value, count: Value | None) -> Value:
        """The first `count` lanes, or all of them, and zeros after."""
        if count is None:
            return self[offset]
        arguments = (*self._masked(offset, count), _VECTOR(0.0))
        return Value(self.builder, self._call(f"masked.load.v{LANES}f64.p0", _VECTOR, *arguments))

    def write(self, offset: Value, count: Value | None, value: Value) -> None:
        if count is None:
            self[offset] = value
        else:
            arguments = (value.raw, *self._masked(offset, count))
            self._call(f"masked.store.v{LANES}f64.p0", ir.VoidType(), *arguments)


class Code:
    """Control flow in the code being written."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.when, self.either = builder.if_then, builder.if_else

    @contextmanager
    def range(self, stop: Value, step: Any = 1) -> Iterator[Value]:
        with cgutils.for_range_slice(self.builder, _INT(0), stop.raw, stop._raw(step)) as (i, _):
            yield Value(self.builder, i)

    def vectors(self, count: Value) -> Iterator[tuple[Value, Value | None]]:
        """Write a loop's body twice: for each whole vector of `count` floats, and for the rest.

        It gives the vector's place and its number of lanes, as `read` and `write` take them.
        """
        whole = Value(self.builder, self.builder.and_(count.raw, _INT(-LANES)))
        with self.range(whole, LANES) as place:
            yield place, None
        with self.when(whole.compare("<", count)):
            yield whole, count - whole

    def cases(self, value: Value, options: Iterable[int]) -> Iterator[int]:
        """Write a loop's body once for each option, to run only if `value` is that one."""
        for option in options:
            with self.when(value.compare("==", option)):
                yield option

    def constant(self, number: float) -> Value:
        return Value(self.builder, _VECTOR(number))

    def choose(self, condition: Any, chosen: Value, otherwise: Any) -> Value:
        raw = self.builder.select(condition, chosen.raw, chosen._raw(otherwise))
        return Value(self.builder, raw)

    def registers(self, count: int) -> list[Memory]:
        """Vectors, now zero, that last from one turn of a loop to the next. Each is at index 0."""
        cells = [cgutils.alloca_once_value(self.builder, _VECTOR(0.0)) for _ in range(count)]
        return [Memory(self.builder, self.builder.bitcast(c, _FLOAT.as_pointer())) for c in cells]


def _recorded(context: Any, builder: Any, kind: Any, raw: Any) -> Any:
    """An argument of a kernel as a `Value`, a `Memory`, or a named tuple of those."""
    if isinstance(kind, types.BaseNamedTuple):
        fields = zip(kind, cgutils.unpack_tuple(builder, raw), strict=True)
        return kind.instance_class(*(_recorded(context, builder, *field) for field in fields))
    if isinstance(kind, types.Integer | types.Boolean):
        raw = context.cast(builder, raw, kind, types.int64)
    return Memory(builder, raw) if isinstance(kind, types.CPointer) else Value(builder, raw)


def kernel(write: Callable[..., None]) -> Any:
    """Make `write(code, *arguments)` callable from numba, on pointers, integers and floats."""

    def typer(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            arguments = zip(kinds, cgutils.unpack_tuple(builder, packed[0]), strict=True)
            write(Code(builder), *(_recorded(context, builder, *each) for each in arguments))
            return context.get_dummy_value()

        return types.none(types.StarArgTuple.from_types(kinds)), generate

    # This tells the cache of compiled functions which file the kernel comes from.
    typer.__module__ = write.__module__
    return intrinsic(typer)


@intrinsic
def at(_: Any, source: Any, offset: Any) -> Any:
    """A pointer `offset` floats into an array or past a pointer."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(source, types.Array):
            start = context.make_array(source)(context, builder, start).data
        return builder.gep(builder.bitcast(start, _FLOAT.as_pointer()), [arguments[1]])

    return types.CPointer(types.float64)(source, types.int64), generate


@intrinsic
def count_ones(_: Any, mask: Any) -> Any:
    """How many bits of a 64-bit integer are set."""
    return types.int64(mask), lambda context, builder, _, arguments: builder.ctpop(arguments[0])


@intrinsic
def take_ticket(_: Any, counters: Any, index: Any) -> Any:
    """Add one to `counters[index]` atomically, and return what it held."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(counters)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [arguments[1]]), _INT(1), "monotonic")

    return types.int64(counters, types.int64), generate
