"""A tile, which is a part of the state that stays in the cache, and how it is copied there.

A tile has a plane of floats for each state's real part, and one for its imaginary part. A plane
is a tensor over a few variables whose last axis is whole vectors of other indices.
"""

from typing import Any, NamedTuple

from qnn.simulator.kernels.simd import LANES, Code, Memory, Value, kernel

# The processor does not foresee a jump from row to row, so rows are asked for this far ahead.
ROWS_AHEAD = 8


class Tile(NamedTuple):
    """Where a tile's entries are: in a copy, or in the whole arrays.

    Attributes:
        psi: The real part of the state.
        back: That of the adjoint state λ.
        table: The cost, or an observable.
        products: Room for Im(conj(λ)·ψ).
        pitch: The distance from a real part to its imaginary part.
        step: The distance between rows.
        direction: −1 if the vectors of a row and their lanes run backwards, and else 1.
    """

    psi: Any
    back: Any
    table: Any
    products: Any
    pitch: Any
    step: Any
    direction: Any

    def state(self, number: int) -> Memory:
        return self.back if number else self.psi

    def read(self, place: Value, states: int) -> list[tuple[Value, Value]]:
        """The real and the imaginary part of a vector of each state."""
        return [(self.state(s)[place], self.state(s)[place + self.pitch]) for s in range(states)]

    def write(self, place: Value, vectors: list[tuple[Value, Value]]) -> None:
        for number, (re, im) in enumerate(vectors):
            self.state(number)[place], self.state(number)[place + self.pitch] = re, im


@kernel
def fill(code: Code, tile: Memory, pitch: Value, length: Value, amplitude: Value) -> None:
    """The uniform state."""
    with code.range(length, LANES) as i:
        tile[i], tile[i + pitch] = amplitude.spread(), code.constant(0.0)


@kernel
def copy_columns(
    code: Code,
    plane: Memory,
    array: Memory,
    row_step: Value,
    direction: Value,
    rows: Value,
    columns: Value,
    width: Value,
    scale: Value,
    outward: Value,
) -> None:
    """Copy array[r·row_step + c·direction] to plane[r·width + c], or back times `scale`.

    `direction` is 1 or −1. With −1 there must be whole vectors, and `array` points at the first.
    """

    def copy(out: int, reverse: bool) -> None:
        def move(place: Value, source: Value, count: Value | None) -> None:
            value = plane[place] * scale.spread() if out else array.read(source, count)
            value = value.reversed() if reverse else value
            array.write(source, count, value) if out else plane.write(place, None, value)

        whole = columns - (LANES - 1)
        with code.range(rows) as row:
            with code.range(whole, LANES) as c:
                source = row * row_step - c if reverse else row * row_step + c
                array.prefetch(source + row_step * ROWS_AHEAD)
                move(row * width + c, source, None)
            if not reverse:
                with code.when(columns.compare("<", width)):
                    last = width - LANES
                    move(row * width + last, row * row_step + last, columns - last)

    for out in code.cases(outward, (0, 1)):
        for sign in code.cases(direction, (1, -1)):
            copy(out, sign < 0)


def transposed(block: list[Value]) -> list[Value]:
    """A square of vectors with its rows and lanes exchanged."""
    for bit in (1, 2, 4):
        low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
        high = [lane + bit for lane in low]
        block = [
            block[i & ~bit].shuffled(block[i | bit], high if i & bit else low) for i in range(LANES)
        ]
    return block


@kernel
def copy_rows(
    code: Code,
    plane: Memory,
    array: Memory,
    rows: Value,
    columns: Value,
    width: Value,
    scale: Value,
    outward: Value,
) -> None:
    """Copy array[c·rows + r] to plane[r·width + c], or back times `scale`.

    The plane needs room for `rows` rounded up to whole vectors.
    """

    def move(out: int, row: Value, column: Value, counts: list[Value] | list[None]) -> None:
        places = [(row + i) * width + column for i in range(LANES)]
        sources = [((column + i) * rows + row, count) for i, count in enumerate(counts)]
        if out:
            block = transposed([plane[place] * scale.spread() for place in places])
            for source, value in zip(sources, block, strict=True):
                array.write(*source, value)
        else:
            block = transposed([array.read(*source) for source in sources])
            for place, value in zip(places, block, strict=True):
                plane[place] = value

    for out in (0, 1):
        with (
            code.when(outward.compare("==", out)),
            code.range(columns, LANES) as column,
            code.range(rows, LANES) as row,
        ):
            left = [
                code.choose((column + i).compare("<", columns), rows - row, 0) for i in range(LANES)
            ]
            with code.either(left[-1].compare(">=", LANES)) as (whole, ragged):
                with whole:
                    move(out, row, column, [None] * LANES)
                with ragged:
                    move(out, row, column, left)
