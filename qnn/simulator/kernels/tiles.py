"""The inner loops, on a tile: a part of the state, copied to where it stays in the cache.

A tile has planes of `length` floats, `pitch` apart: the real part of a state, then its imaginary
part. A plane is a tensor over a few variables whose last axis is whole vectors of other indices,
so no operation mixes the lanes of a vector. `stride` is the distance between a variable's levels.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from numpy.polynomial import Chebyshev, Polynomial

from qnn.simulator.kernels.simd import LANES, Code, Memory, Value, kernel

MOST_BITS = 4
MOST_UNROLLED = 5
# The processor does not foresee a jump from row to row, so rows are asked for this far ahead.
_ROWS_AHEAD = 4
Complex = tuple[Value, Value]
Half = list[tuple[Value, bool]]


@contextmanager
def _fibres(code: Code, length: Value, stride: Value, levels: Value | int) -> Iterator[Value]:
    """Loop over the places where a variable is at level 0."""
    with code.range(length, stride * levels) as outer, code.range(stride, LANES) as inner:
        yield outer + inner


def _load(tile: Memory, pitch: Value, stride: Value, levels: int) -> list[Complex]:
    return [(tile[stride * a], tile[stride * a + pitch]) for a in range(levels)]


def _half(pitch: Value, stride: Value, bits: int, parity: int) -> Half:
    """For each level of some bits, the place of one of its two parts, and whether it is real.

    i·X joins a real part only to imaginary parts at levels of the other parity. So the parts fall
    into two halves that never meet, and one half of four bits fits in the registers.
    """
    real = [level.bit_count() % 2 == parity for level in range(2**bits)]
    return [(stride * a if real[a] else stride * a + pitch, real[a]) for a in range(2**bits)]


def _turn(state: Memory, half: Half, tangents: list[Value], scale: Value) -> None:
    """Multiply a half by `scale`, and by 1 − i·tan(β)·X on each bit."""
    parts = [state[place] for place, _ in half]
    for bit, tangent in enumerate(tangents):
        for a, (_, real) in enumerate(half):
            if real:
                re, im = parts[a], parts[a ^ 2**bit]
                parts[a], parts[a ^ 2**bit] = re + tangent * im, im - tangent * re
    for (place, _), part in zip(half, parts, strict=True):
        state[place] = part * scale


@kernel
def turn_bits(
    code: Code, tile: Memory, pitch: Value, length: Value, stride: Value, bits: Value, tans: Memory
) -> None:
    """1 − i·tan(β)·X on neighbouring bits, the fastest first. The caller owes the cosines."""
    for width in range(1, MOST_BITS + 1):
        with code.when(bits.compare("==", width)):
            tangents = [tans.scalar(bit).spread() for bit in range(width)]
            for parity in (0, 1):
                half = _half(pitch, stride, width, parity)
                with _fibres(code, length, stride, 2**width) as start:
                    _turn(tile + start, half, tangents, code.constant(1.0))


@kernel
def turn_bits_back(
    code: Code,
    tile: Memory,
    pitch: Value,
    length: Value,
    stride: Value,
    bits: Value,
    tans: Memory,
    cosines: Value,
    sums: Memory,
) -> None:
    """As `turn_bits`, with the cosines, on ψ and on λ, which follows it in the tile.

    It also adds each bit's Im⟨λ|X|ψ⟩ to sums[0], sums[−4], ...
    """
    scale = cosines.spread()
    for width in range(1, MOST_BITS + 1):
        with code.when(bits.compare("==", width)):
            tangents = [tans.scalar(bit).spread() for bit in range(width)]
            # Separate sums, so that no addition waits for the one before.
            totals = [code.registers(2) for _ in range(width)]
            for parity in (0, 1):
                half = _half(pitch, stride, width, parity)
                with _fibres(code, length, stride, 2**width) as start:
                    psi, back = tile + start, tile + start + pitch * 2
                    parts = [psi[place] for place, _ in half]
                    for a, (place, real) in enumerate(half):
                        for bit, cells in enumerate(totals):
                            cells[real][0] += back[place] * parts[a ^ 2**bit]
                    _turn(psi, half, tangents, scale)
                    _turn(back, half, tangents, scale)
            for bit, (of_imaginary, of_real) in enumerate(totals):
                sums.accumulate(-4 * bit, (of_real[0] - of_imaginary[0]).total())


@kernel
def multiply(
    code: Code,
    tile: Memory,
    pitch: Value,
    length: Value,
    stride: Value,
    levels: Value,
    matrix: Memory,
    spare: Memory,
) -> None:
    """A complex matrix along one variable. `spare` holds two vectors for each level."""

    def entry(index: Value | int) -> Complex:
        return matrix.scalar(index * 2).spread(), matrix.scalar(index * 2 + 1).spread()

    for size in range(1, MOST_UNROLLED + 1):
        with code.when(levels.compare("==", size)), _fibres(code, length, stride, size) as start:
            psi = _load(tile + start, pitch, stride, size)
            for a in range(size):
                # Adding to −0 changes nothing, so the compiler drops the first addition.
                new_re = new_im = code.constant(-0.0)
                for b, (re, im) in enumerate(psi):
                    x, y = entry(a * size + b)
                    new_re, new_im = new_re + x * re - y * im, new_im + x * im + y * re
                tile[start + stride * a], tile[start + stride * a + pitch] = new_re, new_im

    large = levels.compare(">", MOST_UNROLLED)
    with code.when(large), _fibres(code, length, stride, levels) as start:
        with code.range(levels) as level:
            [old] = _load(tile + start + stride * level, pitch, stride, 1)
            spare[level * 2 * LANES], spare[level * 2 * LANES + LANES] = old
        with code.range(levels) as row:
            cells = code.registers(4)
            with code.range(levels) as column:
                re, im = spare[column * 2 * LANES], spare[column * 2 * LANES + LANES]
                x, y = entry(row * levels + column)
                for cell, product in zip(cells, (x * re, y * im, x * im, y * re), strict=True):
                    cell[0] += product
            tile[start + stride * row] = cells[0][0] - cells[1][0]
            tile[start + stride * row + pitch] = cells[2][0] + cells[3][0]


@kernel
def overlap(
    code: Code,
    tile: Memory,
    pitch: Value,
    length: Value,
    stride: Value,
    levels: Value,
    sums: Memory,
) -> None:
    """With R[a, b] = ⟨λ|a⟩⟨b|ψ⟩ on one variable, add to the matrix `sums` all that Im⟨λ|G|ψ⟩ needs.

    For a < b that is Im(R[a, b] + R[b, a]) at [a, b] and Re(R[a, b] − R[b, a]) at [b, a]. The
    diagonal gets Im R[a, a]. A variable of one level turns only the global phase, and gets nothing.
    """

    def load(start: Value, step: Value, count: int) -> tuple[list[Complex], list[Complex]]:
        psi, back = tile + start, tile + start + pitch * 2
        return _load(psi, pitch, step, count), _load(back, pitch, step, count)

    def add(cells: list[Memory], psi: list[Complex], back: list[Complex]) -> None:
        for a, (x, y) in enumerate(back):
            for b, (re, im) in enumerate(psi):
                low, high = sorted((a, b))
                upper, lower = cells[low * len(psi) + high], cells[high * len(psi) + low]
                upper[0] = upper[0] + x * im - y * re
                if a < b:
                    lower[0] = lower[0] + x * re + y * im
                elif a > b:
                    lower[0] = lower[0] - x * re - y * im

    for size in range(2, MOST_UNROLLED + 1):
        with code.when(levels.compare("==", size)):
            cells = code.registers(size * size)
            with _fibres(code, length, stride, size) as start:
                add(cells, *load(start, stride, size))
            for index, cell in enumerate(cells):
                sums.accumulate(index, cell[0].total())

    with code.when(levels.compare(">", MOST_UNROLLED)), code.range(levels) as b, code.range(b) as a:
        cells = code.registers(4)
        with _fibres(code, length, stride, levels) as start:
            add(cells, *load(start + stride * a, stride * (b - a), 2))
        sums.accumulate(a * levels + b, cells[1][0].total())
        sums.accumulate(b * levels + a, cells[2][0].total())
        # Each level meets the first, so those pairs give the diagonal.
        with code.when(a.compare("==", 0)):
            sums.accumulate(b * levels + b, cells[3][0].total())
            with code.when(b.compare("==", 1)):
                sums.accumulate(0, cells[0][0].total())


def _half_turn_series(odd: int, terms: int) -> list[float]:
    """cos(πx), or sin(πx)/x, as a polynomial in x², to rounding error for |x| ≤ 1/2."""
    powers = range(odd, 30, 2)
    taylor = Polynomial([(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in powers])
    economised = taylor.convert(kind=Chebyshev, domain=[0, 0.25]).truncate(terms)
    return list(economised.convert(kind=Polynomial).coef)


@kernel
def shift_phase(
    code: Code,
    tile: Memory,
    pitch: Value,
    length: Value,
    states: Value,
    table: Memory,
    turns: Value,
    scale: Value,
    sums: Memory,
) -> None:
    """Multiply by scale·exp(2πi·turns·table).

    With two states, also add Σ table·w to sums[0] and leave w = Im(conj(λ)·ψ) in `table`.
    """
    series = _half_turn_series(0, 9), _half_turn_series(1, 8)
    turns, scale = turns.spread(), scale.spread()
    for count in (1, 2):
        with code.when(states.compare("==", count)):
            [total] = code.registers(1)
            with code.range(length, LANES) as i:
                cost = table[i]
                angle = cost * turns
                x = angle - angle.rounded()
                square, halves = x * x, []
                for coefficients in series:
                    value = code.constant(coefficients[-1])
                    for coefficient in coefficients[-2::-1]:
                        value = value * square + coefficient
                    halves.append(value)
                half_sin = halves[1] * x
                doubled = half_sin * (scale * 2.0)
                cos, sin = scale - doubled * half_sin, doubled * halves[0]
                old = _load(tile + i, pitch, pitch * 2, count)
                new = [(re * cos - im * sin, im * cos + re * sin) for re, im in old]
                for state, (re, im) in enumerate(new):
                    tile[i + pitch * (2 * state)], tile[i + pitch * (2 * state + 1)] = re, im
                if count == 2:
                    table[i] = weight = new[1][0] * new[0][1] - new[1][1] * new[0][0]
                    total[0] += weight * cost
            if count == 2:
                sums.accumulate(0, total[0].total())


@kernel
def fill(code: Code, tile: Memory, pitch: Value, length: Value, amplitude: Value) -> None:
    """The uniform state."""
    with code.range(length, LANES) as i:
        tile[i], tile[i + pitch] = amplitude.spread(), code.constant(0.0)


@kernel
def observe(code: Code, tile: Memory, pitch: Value, length: Value, table: Memory) -> None:
    """λ = table·ψ."""
    with code.range(length, LANES) as i:
        tile[i + pitch * 2], tile[i + pitch * 3] = table[i] * tile[i], table[i] * tile[i + pitch]


@kernel
def copy_columns(
    code: Code,
    plane: Memory,
    array: Memory,
    rows: Value,
    row_step: Value,
    columns: Value,
    width: Value,
    direction: Value,
    scale: Value,
    outward: Value,
) -> None:
    """Copy array[r·row_step + c·direction] to plane[r·width + c], or back times `scale`.

    `direction` is 1 or −1, and −1 needs whole vectors.
    """
    backwards = list(reversed(range(LANES)))

    def copy(out: int, reverse: bool) -> None:
        def move(place: Value, source: Value, count: Value | None) -> None:
            value = plane[place] * scale.spread() if out else array.read(source, count)
            value = value.shuffled(value, backwards) if reverse else value
            array.write(source, count, value) if out else plane.write(place, None, value)

        whole = columns - (LANES - 1)
        with code.range(rows) as row:
            with code.range(whole, LANES) as c:
                source = row * row_step - c - (LANES - 1) if reverse else row * row_step + c
                array.prefetch(source + row_step * _ROWS_AHEAD)
                move(row * width + c, source, None)
            if not reverse:
                with code.when(columns.compare("<", width)):
                    last = width - LANES
                    move(row * width + last, row * row_step + last, columns - last)

    for out in (0, 1):
        for sign in (1, -1):
            with code.when(outward.compare("==", out)), code.when(direction.compare("==", sign)):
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
