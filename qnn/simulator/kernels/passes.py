"""Plan the passes over a state, and run them tile by tile.

The variables are cut into a few groups. A pass copies each tile of one group into the cache, runs
a list of instructions on it, and copies it back. Mixers of different groups commute, so one pass
ends a layer, applies the next phase and begins the next layer: g groups take g − 1 passes a layer.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from qnn._compiled import inlined
from qnn.simulator.kernels import tiles as kernels
from qnn.simulator.kernels.simd import LANES, at, take_ticket, vectorised
from qnn.simulator.kernels.tiles import MOST_BITS

# An instruction is a code and a number: a group for BEGIN, a plane for LOAD and STORE, or a layer.
BEGIN, LOAD, STORE, FILL, OBSERVE, MIX, PHASE = range(7)
# Planes 0 and 1 are ψ, and 2 and 3 are the adjoint state λ.
TABLE = 4
# A bit's matrix is stored as cos, 0, 0, −sin, and so on.
_BIT_MATRIX_FLOATS = 8
# A tangent must stay finite.
_LEAST_COSINE = 1e-15
Pass = tuple[int | None, np.ndarray]


@lru_cache(maxsize=256)
def plan(
    groups: int, depth: int, backward: bool, given: bool, keep_weights: bool = False
) -> list[Pass]:
    """Each pass's instructions, with the layer whose phase it applies, if any.

    Args:
        groups: The number of groups, at least two, so that no pass has two phases.
        depth: The number of layers.
        backward: Whether the layers are undone, on ψ and λ together.
        given: Whether the caller has written the start: ψ, or going backward, λ. Otherwise ψ is
            the uniform state, and λ is ψ times an observable that is passed as the first table.
        keep_weights: Whether a backward phase overwrites the table with Im(conj(λ)·ψ).
    """
    order = list(range(groups))
    visits: list[tuple[int, list[tuple[int, int]]]] = [(0, [])]
    for layer in range(depth):
        visits[-1][1].extend([(PHASE, layer), (MIX, layer)])
        visits += [(group, [(MIX, layer)]) for group in order[1:]]
        order.reverse()

    passes = []
    for index, (group, work) in enumerate(reversed(visits) if backward else visits):
        state = range(4 if backward else 2)
        program = [(BEGIN, group), *((LOAD, plane) for plane in state)]
        if index == 0 and not given:
            program[1:] = [*program[1:3], (LOAD, TABLE), (OBSERVE, 0)] if backward else [(FILL, 0)]
        phase = None
        for code, layer in reversed(work) if backward else work:
            if code == PHASE:
                phase = layer
                program += [(LOAD, TABLE), (PHASE, layer)]
                if keep_weights:
                    program.append((STORE, TABLE))
            else:
                program.append((MIX, layer))
        if not backward or index + 1 < len(visits):
            program += [(STORE, plane) for plane in state]
        passes.append((phase, np.array(program, dtype=np.int64)))
    return passes


@lru_cache(maxsize=256)
def joined_plan(groups: int, depth: int, backward: bool, given: bool, skip: int) -> np.ndarray:
    """All passes but the first `skip`, as one list of instructions."""
    return np.concatenate([program for _, program in plan(groups, depth, backward, given)[skip:]])


@inlined
def _copy(
    plane: Any, array: Any, shape: Any, start: int, folded: int, scale: float, outward: bool
) -> None:
    """Copy one plane of a tile in from a flat array, or out to it."""
    rows, inner, columns, width = shape
    if inner == 1:
        kernels.copy_rows(plane, at(array, start), rows, columns, width, scale, outward)
    else:
        # A folded tile's second half is the stored state read backwards.
        halves = 2 if folded else 1
        part = rows // halves
        for half in range(halves):
            sign = -1 if half else 1
            source = at(array, part * inner - 1 - start if half else start)
            target = at(plane, half * part * width)
            kernels.copy_columns(
                target, source, part, sign * inner, columns, width, sign, scale, outward
            )


@inlined
def _x_rotations(matrix: Any, x_only: Any, layer: int, first: int, last: int, tans: Any) -> Any:
    """How many bits from `last` back can turn at once, and their cosines' product. Fills `tans`."""
    bits, cosines = 0, 1.0
    while bits < min(MOST_BITS, last - first + 1) and x_only[layer, last - bits]:
        own = at(matrix, -_BIT_MATRIX_FLOATS * bits)
        cos = own[0] if abs(own[0]) > _LEAST_COSINE else _LEAST_COSINE
        tans[bits] = -own[3] / cos
        bits, cosines = bits + 1, cosines * cos
    return bits, cosines


@vectorised
def run(
    counter: np.ndarray,
    program: np.ndarray,
    groups: np.ndarray,
    variables: np.ndarray,
    pitch: int,
    psi: np.ndarray,
    back: np.ndarray,
    table: np.ndarray,
    gammas: np.ndarray,
    matrices: np.ndarray,
    x_only: np.ndarray,
    sums: np.ndarray,
    states: int,
) -> None:
    """Run passes. Several threads may share one pass; one thread may run several in a row.

    With two states the phases are undone, and `sums[chunk, layer]` gets each variable's overlaps,
    laid out as the matrices are, and then the table's.
    """
    most = 2
    for variable in range(len(variables)):
        most = max(most, variables[variable, 0])
    scratch = np.empty(5 * pitch + 2 * LANES * (most + 1))
    tile = at(scratch, -(np.int64(scratch.ctypes.data) // 8) % LANES)
    costs, spare = at(tile, TABLE * pitch), at(tile, 5 * pitch)
    chunks, depth, sums_row = sums.shape
    count = groups[0, 2] * groups[0, 3]
    end = 0
    while end < len(program):
        begin, end = end, end + 1
        while end < len(program) and program[end, 0] != BEGIN:
            end += 1
        g = program[begin, 1]
        first, last, rows, inner = groups[g, 0], groups[g, 1], groups[g, 2], groups[g, 3]
        all_columns, full_width, folded = groups[g, 5], groups[g, 6], groups[g, 7]
        across = (all_columns + full_width - 1) // full_width
        tiles = groups[g, 4] * across
        chunk = 0 if chunks == 1 else take_ticket(counter)
        while chunk < chunks:
            for index in range(chunk * tiles // chunks, (chunk + 1) * tiles // chunks):
                column = index % across * full_width
                columns = min(full_width, all_columns - column)
                width = (columns + LANES - 1) // LANES * LANES
                length = rows * width
                start = column * rows if inner == 1 else index // across * rows * inner + column
                # The product of the cosines that `turn_bits` has left out so far.
                owed = 1.0
                for instruction in range(begin + 1, end):
                    code, number = program[instruction, 0], program[instruction, 1]
                    totals = at(sums, (chunk * depth + number) * sums_row)
                    if code <= STORE:
                        array, scale, out = at(table, 0), 1.0, code == STORE
                        if number < TABLE:
                            array = at(psi, 0) if number < 2 else at(back, 0)
                            array, scale = at(array, number % 2 * psi.shape[1]), owed
                        plane = at(tile, number * pitch)
                        _copy(
                            plane, array, (rows, inner, columns, width), start, folded, scale, out
                        )
                    elif code == FILL:
                        kernels.fill(tile, pitch, length, 1 / math.sqrt(count))
                    elif code == OBSERVE:
                        kernels.observe(tile, pitch, length, costs)
                    elif code == PHASE:
                        turns = gammas[number] / (2 * math.pi) * (-1 if states == 1 else 1)
                        total = at(totals, sums_row - 1)
                        kernels.shift_phase(tile, pitch, length, states, costs, turns, owed, total)
                        owed = 1.0
                    else:
                        variable, stride = last - 1, width
                        while variable >= first:
                            levels, offset = variables[variable, 0], variables[variable, 1]
                            matrix = at(matrices, 2 * (number * matrices.shape[1] + offset))
                            bits, cos = _x_rotations(matrix, x_only, number, first, variable, spare)
                            if bits and states == 1:
                                kernels.turn_bits(tile, pitch, length, stride, bits, spare)
                                owed *= cos
                            elif bits:
                                total = at(totals, offset + 1)
                                kernels.turn_bits_back(
                                    tile, pitch, length, stride, bits, spare, cos, total
                                )
                            else:
                                if states == 2:
                                    total = at(totals, offset)
                                    kernels.overlap(tile, pitch, length, stride, levels, total)
                                for state in range(states):
                                    one = at(tile, 2 * state * pitch)
                                    kernels.multiply(
                                        one, pitch, length, stride, levels, matrix, spare
                                    )
                            stride *= 1 << bits if bits else levels
                            variable -= max(bits, 1)
            chunk = 1 if chunks == 1 else take_ticket(counter)
    # numba frees an array after its last mention, whatever still points into it.
    scratch[0] = 0.0
