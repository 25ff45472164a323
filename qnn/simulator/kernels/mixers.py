"""Apply a mixer to a tile, and sum the overlaps that its derivatives need."""

from collections.abc import Iterator
from contextlib import contextmanager

from qnn.simulator.kernels.simd import LANES, Code, Memory, Value, kernel
from qnn.simulator.kernels.tiles import Tile

# How many bits turn in one sweep, and how many tell the lanes of a vector apart.
MOST_BITS, LANE_BITS = 4, LANES.bit_length() - 1
MOST_UNROLLED = 5
# The entries of a bit's matrix, which is also the distance between two bits' overlaps.
BIT_ENTRIES = 4
Complex = tuple[Value, Value]
Half = list[tuple[Value, bool]]


@contextmanager
def _fibres(code: Code, length: Value, stride: Value, levels: Value | int) -> Iterator[Value]:
    """Loop over the places where a variable is at level 0. Its levels are `stride` apart."""
    with code.range(length, stride * levels) as outer, code.range(stride, LANES) as inner:
        yield outer + inner


def _load(tile: Memory, pitch: Value, stride: Value, levels: int) -> list[Complex]:
    return [(tile[stride * a], tile[stride * a + pitch]) for a in range(levels)]


def _half(tile: Tile, bits: int, parity: int) -> Half:
    """For each level of some bits, the place of one of its two parts, and whether it is real.

    i·X joins a real part only to imaginary parts at levels of the other parity. So the parts fall
    into two halves that never meet, and one half of four bits fits in the registers.
    """
    real = [level.bit_count() % 2 == parity for level in range(2**bits)]
    return [(tile.step * a + (0 if real[a] else tile.pitch), real[a]) for a in range(2**bits)]


def _turned(parts: list[Value], half: Half, tangents: list[Value]) -> list[Value]:
    """A half times 1 − i·tan(β)·X on each bit."""
    parts = list(parts)
    for bit, tangent in enumerate(tangents):
        for a, (_, real) in enumerate(half):
            if real:
                re, im = parts[a], parts[a ^ 2**bit]
                parts[a], parts[a ^ 2**bit] = re + tangent * im, im - tangent * re
    return parts


@kernel
def turn_bits(
    code: Code,
    source: Tile,
    target: Tile,
    copying: Value,
    rows: Value,
    width: Value,
    states: Value,
    bits: Value,
    tans: Memory,
    cosines: Value,
    sums: Memory,
) -> None:
    """1 − i·tan(β)·X on the fastest bits of the row's number, with the fastest first in `tans`.

    It works in `source`, or if `copying`, takes `MOST_BITS` bits from there to `target`. A copy is
    multiplied by `cosines`, and so are two states; otherwise the caller owes them. With two states,
    it also adds each bit's Im⟨λ|X|ψ⟩ to sums[0], sums[−BIT_ENTRIES], and so on.
    """
    scale = cosines.spread()

    def write(n_states: int, n_bits: int, to: Tile, reverse: bool) -> None:
        tangents = [tans.scalar(bit).spread() for bit in range(n_bits)]
        # Separate sums, so that no addition waits for the one before.
        totals = [code.registers(2) for _ in range(n_bits)] if n_states == 2 else []
        for parity in (0, 1):
            half, new_half = _half(source, n_bits, parity), _half(to, n_bits, parity)
            with code.range(rows, 2**n_bits) as row, code.range(width, LANES) as column:
                old, new = (
                    tile.step * row + (tile.direction * column if reverse else column)
                    for tile in (source, to)
                )
                for state in range(n_states):
                    origin, end = source.state(state) + old, to.state(state) + new
                    if to is not source:
                        for place, _ in half:
                            origin.prefetch(place + source.step * 2**n_bits, to_write=True)
                    parts = [origin[place] for place, _ in half]
                    for a, (place, real) in enumerate(half if state == 0 else []):
                        for bit, cells in enumerate(totals):
                            cells[real][0] += source.back[old + place] * parts[a ^ 2**bit]
                    for (place, _), part in zip(
                        new_half, _turned(parts, half, tangents), strict=True
                    ):
                        part = part * scale if to is not source or n_states == 2 else part
                        end[place] = part.reversed() if reverse else part
        for bit, (of_imaginary, of_real) in enumerate(totals):
            sums.accumulate(-BIT_ENTRIES * bit, (of_real[0] - of_imaginary[0]).total())

    for n_states in code.cases(states, (1, 2)):
        with code.either(copying.compare("==", 1)) as (copy, stay):
            with copy:
                for sign in code.cases(source.direction * target.direction, (1, -1)):
                    write(n_states, MOST_BITS, target, reverse=sign < 0)
            with stay:
                for n_bits in code.cases(bits, range(1, MOST_BITS + 1)):
                    write(n_states, n_bits, source, reverse=False)


@kernel
def turn_lanes(
    code: Code, tile: Tile, length: Value, states: Value, tans: Memory, cosines: Value, sums: Memory
) -> None:
    """As `turn_bits`, on the bits that tell the lanes apart, and always times `cosines`."""
    tangents, scale = [tans.scalar(bit).spread() for bit in range(LANE_BITS)], cosines.spread()
    for n_states in code.cases(states, (1, 2)):
        totals = [code.registers(2) for _ in tangents] if n_states == 2 else []
        with code.range(length, LANES) as i:
            now = tile.read(i, n_states)
            for bit, tangent in enumerate(tangents):
                flipped = [(re.permuted(2**bit), im.permuted(2**bit)) for re, im in now]
                if totals:
                    (back_re, back_im), (re, im) = now[1], flipped[0]
                    totals[bit][0][0] += back_re * im
                    totals[bit][1][0] += back_im * re
                now = [
                    (re + tangent * other_im, im - tangent * other_re)
                    for (re, im), (other_re, other_im) in zip(now, flipped, strict=True)
                ]
            tile.write(i, [(re * scale, im * scale) for re, im in now])
        for bit, (of_real, of_imaginary) in enumerate(totals):
            total = of_real[0] - of_imaginary[0]
            # Both states then lacked the cosines of the bits that had already turned.
            for tangent in tangents[:bit]:
                total = total / (tangent * tangent + 1.0)
            sums.accumulate(-BIT_ENTRIES * bit, total.total())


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

    for size in code.cases(levels, range(1, MOST_UNROLLED + 1)):
        with _fibres(code, length, stride, size) as start:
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
    tile: Tile,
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
        psi, back = tile.psi + start, tile.back + start
        return _load(psi, tile.pitch, step, count), _load(back, tile.pitch, step, count)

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

    for size in code.cases(levels, range(2, MOST_UNROLLED + 1)):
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
