"""The inner loop of a sparse mixer: rotations of listed pairs of levels.

A variable's levels are cut into sectors. A sector has many copies of a few rows, and the gates act
on every copy alike. So eight copies are gathered into a tile, one to each lane of a vector, and a
whole stage of gates runs there on a short list of pairs. Other variables supply copies too.
"""

import math
from typing import Any

import numpy as np

from qnn._compiled import inlined
from qnn.simulator.kernels.simd import (
    LANES,
    Code,
    Memory,
    Value,
    at,
    kernel,
    vectorised,
)
from qnn.simulator.kernels.threads import Queue, next_chunk
from qnn.simulator.kernels.tiles import fill, transposed

# A vector does the work of its lanes at about twice the cost of one.
_FEWEST_LANES = 3


@kernel
def _rotate(
    code: Code,
    psi: Memory,
    back: Memory,
    pitch: Value,
    stride: Value,
    lanes: Value,
    states: Value,
    pairs: Memory,
    count: Value,
    about_y: Value,
    cos: Value,
    sin: Value,
    overlap: Memory,
) -> None:
    """Apply cos − i·sin·G to `count` pairs of rows, where G is X or Y on each pair.

    Rows are `stride` apart, and the imaginary part is `pitch` after the real. With two states, λ
    in `back` turns as well, and Im⟨λ|G|ψ⟩ is added to `overlap`.
    """

    def write(vector: bool, n_states: int, y: bool) -> None:
        c, s = (cos.spread(), sin.spread()) if vector else (cos, sin)
        [total] = code.registers(1)
        with code.range(count) as pair:
            a, b = (pairs.integer(pair * 2 + side, 32) * stride for side in (0, 1))
            places = [a, a + pitch, b, b + pitch]
            memories = [psi, back][:n_states]
            old = [[m[p] if vector else m.scalar(p) for p in places] for m in memories]
            for memory, (a_re, a_im, b_re, b_im) in zip(memories, old, strict=True):
                if y:
                    new = [c * a_re - s * b_re, c * a_im - s * b_im]
                    new += c * b_re + s * a_re, c * b_im + s * a_im
                else:
                    new = [c * a_re + s * b_im, c * a_im - s * b_re]
                    new += c * b_re + s * a_im, c * b_im - s * a_re
                for place, value in zip(places, new, strict=True):
                    memory[place] = value
            if n_states == 2:
                (a_re, a_im, b_re, b_im), (c_re, c_im, d_re, d_im) = old
                if y:
                    term = d_re * a_re + d_im * a_im - c_re * b_re - c_im * b_im
                else:
                    term = c_re * b_im - c_im * b_re + d_re * a_im - d_im * a_re
                total[0] = (total[0] if vector else total.scalar(0)) + term
        if n_states == 2:
            overlap.accumulate(0, total[0].total())

    for width in code.cases(lanes, (1, LANES)):
        for n_states in code.cases(states, (1, 2)):
            for y in code.cases(about_y, (0, 1)):
                write(width > 1, n_states, bool(y))


@inlined
def _rotate_all(place: Any, pairs: Any, bounds: Any, gates: Any, turns: Any, sums: Any) -> None:
    """Run a stage's gates on one place, or with two states, undo them."""
    psi, back, pitch, stride, lanes, states = place
    for step in range(len(gates)):
        gate = step if states == 1 else len(gates) - 1 - step
        start, stop = bounds[gates[gate, 1]], bounds[gates[gate, 1] + 1]
        listed, about_y = at(pairs, start), gates[gate, 2]
        cos, sin, total = turns[gate, 0], turns[gate, 1], at(sums, gate)
        _rotate(
            psi, back, pitch, stride, lanes, states, listed, stop - start, about_y, cos, sin, total
        )


@inlined
def _cosines_and_sines(gates: Any, angles: Any, states: int) -> Any:
    turns = np.empty((len(gates), 2))
    angle, cos, sin = 0.0, 1.0, 0.0
    for gate in range(len(gates)):
        if angles[gates[gate, 0]] != angle:
            angle = angles[gates[gate, 0]]
            cos, sin = math.cos(angle), math.sin(angle if states == 1 else -angle)
        turns[gate, 0], turns[gate, 1] = cos, sin
    return turns


@kernel
def _exchange(
    code: Code,
    tile: Memory,
    pitch: Value,
    state: Memory,
    state_pitch: Value,
    outward: Value,
    index: Memory,
    origins: Memory,
    rows: Value,
    inner: Value,
    lanes: Value,
    used: Value,
) -> None:
    """Gather the real and imaginary parts of `used` copies into a tile, or scatter them back.

    Row r of the copy in lane l is at origins[0, l] + inner·index[origins[1, l] + r], which grows
    with both r and l. Amplitudes that are neighbours in either direction move as vectors.
    """
    planes = [(tile, state), (tile + pitch, state + state_pitch)]

    def source(lane: Value | int, row: Value) -> Value:
        level = index.integer(origins.integer(lane + LANES, 64) + row, 32)
        return origins.integer(lane, 64) + level * inner

    def move_square(out: int, row: Value, sources: list[Value]) -> None:
        places = [(row + i) * LANES for i in range(LANES)]
        for own, theirs in planes:
            if out:
                for origin, value in zip(
                    sources, transposed([own[p] for p in places]), strict=True
                ):
                    theirs[origin] = value
            else:
                for place, value in zip(
                    places, transposed([theirs[s] for s in sources]), strict=True
                ):
                    own[place] = value

    def move(out: int, place: Value, origin: Value, vector: bool) -> None:
        for own, theirs in planes:
            if out:
                theirs[origin] = own[place] if vector else own.scalar(place)
            else:
                own[place] = theirs[origin] if vector else theirs.scalar(origin)

    def move_row(out: int, row: Value) -> None:
        first, last = source(0, row), source(LANES - 1, row)
        with code.either((last - first).compare("==", LANES - 1)) as (together, apart):
            with together:
                move(out, row * LANES, first, True)
            with apart:
                for lane in range(LANES):
                    move(out, row * LANES + lane, source(lane, row), False)

    def move_full(out: int) -> None:
        with code.range(rows, LANES) as row:
            count = code.choose((rows - row).compare("<", LANES), rows - row, LANES)
            firsts = [source(lane, row) for lane in range(LANES)]
            spans = [source(lane, row + count - 1) - first for lane, first in enumerate(firsts)]
            # Eight rows span at least seven places, and exactly seven if they are neighbours.
            total = code.choose(count.compare("==", LANES), sum(spans[1:], spans[0]), 0)
            runs = total.compare("==", LANES * (LANES - 1))
            with code.either(runs) as (square, single):
                with square:
                    move_square(out, row, firsts)
                with single, code.range(count) as offset:
                    move_row(out, row + offset)

    for out in (0, 1):
        with code.when(outward.compare("==", out)), code.either(used.compare("==", LANES)) as cases:
            with cases[0]:
                move_full(out)
            with cases[1], code.range(used) as lane, code.range(rows) as row:
                move(out, row * lanes + lane, source(lane, row), False)


@vectorised
def turn_in_tiles(
    queue: Queue,
    psi: np.ndarray,
    back: np.ndarray,
    shape: tuple[int, int, int, int],
    pairs: np.ndarray,
    bounds: np.ndarray,
    gates: np.ndarray,
    angles: np.ndarray,
    sums: np.ndarray,
    sectors: np.ndarray,
    index: np.ndarray,
) -> None:
    """Run one stage of gates on the middle axis of a state.

    Args:
        queue: Hands out the chunks of the work, one for each row of `sums`.
        psi: The real and imaginary parts of the state.
        back: Those of the adjoint state.
        shape: The sizes of the slower variables, of this one and of the faster ones, and the
            number of states: 1 to run the gates, or 2 to undo them and sum their overlaps.
        pairs: Pairs of rows, of shape (pairs, 2).
        bounds: For each sector, where each list of pairs starts.
        gates: For each gate, its place in `angles`, its list of pairs, and whether it is about Y.
        angles: The angles of all the mixer's gates.
        sums: Gets Im⟨λ|G|ψ⟩ for each chunk and gate.
        sectors: For each sector, its start in `index`, its rows and its copies.
        index: The level of each row of each copy.
    """
    outer, levels, inner, states = shape
    turns, chunks, most_rows = _cosines_and_sines(gates, angles, states), len(sums), 0
    for sector in range(len(sectors)):
        most_rows = max(most_rows, sectors[sector, 1])
    # An odd number of vectors keeps the planes out of each other's cache sets.
    pitch = (most_rows | 1) * LANES
    scratch = np.empty(2 * states * pitch + LANES)
    tile = at(scratch, -(np.int64(scratch.ctypes.data) // 8) % LANES)
    origins = np.empty((2, LANES), dtype=np.uint64)
    chunk = next_chunk(queue, chunks)
    while chunk < chunks:
        for sector in range(len(sectors)):
            start, rows, copies = sectors[sector, 0], sectors[sector, 1], sectors[sector, 2]
            columns = outer * copies * inner
            lanes = LANES if columns >= _FEWEST_LANES else 1
            tiles = (columns + lanes - 1) // lanes
            for number in range(chunk * tiles // chunks, (chunk + 1) * tiles // chunks):
                used = min(lanes, columns - number * lanes)
                for lane in range(used):
                    rest, fast = divmod(number * lanes + lane, inner)
                    slow, copy = divmod(rest, copies)
                    origins[0, lane] = slow * levels * inner + fast
                    origins[1, lane] = start + copy * rows
                if used < lanes:
                    # Idle lanes must add nothing to the overlaps.
                    for state in range(states):
                        fill(at(tile, 2 * state * pitch), pitch, rows * lanes, 0.0)
                extent = at(index, 0), at(origins, 0), rows, inner, lanes, used
                for state in range(states):
                    part, whole = at(tile, 2 * state * pitch), at(back if state else psi, 0)
                    _exchange(part, pitch, whole, psi.shape[1], False, *extent)
                place = tile, at(tile, 2 * pitch), pitch, lanes, lanes, states
                _rotate_all(place, pairs, bounds[sector], gates, turns, sums[chunk])
                for state in range(states):
                    part, whole = at(tile, 2 * state * pitch), at(back if state else psi, 0)
                    _exchange(part, pitch, whole, psi.shape[1], True, *extent)
        chunk = next_chunk(queue, chunks)
    # numba frees an array after its last mention, whatever still points into it.
    scratch[0] = origins[0, 0] = 0


@vectorised
def turn_in_place(
    queue: Queue,
    psi: np.ndarray,
    back: np.ndarray,
    shape: tuple[int, int, int, int],
    pairs: np.ndarray,
    bounds: np.ndarray,
    gates: np.ndarray,
    angles: np.ndarray,
    sums: np.ndarray,
) -> None:
    """As `turn_in_tiles`, where the pairs are of the levels themselves."""
    outer, levels, inner, states = shape
    turns, chunks = _cosines_and_sines(gates, angles, states), len(sums)
    vectors, singles = divmod(inner, LANES)
    columns = outer * (vectors + singles)
    chunk = next_chunk(queue, chunks)
    while chunk < chunks:
        for column in range(chunk * columns // chunks, (chunk + 1) * columns // chunks):
            slow, fast = divmod(column, vectors + singles)
            lanes = LANES if fast < vectors else 1
            start = slow * levels * inner + fast + min(fast, vectors) * (LANES - 1)
            place = at(psi, start), at(back, start), psi.shape[1], inner, lanes, states
            _rotate_all(place, pairs, bounds[0], gates, turns, sums[chunk])
        chunk = next_chunk(queue, chunks)
