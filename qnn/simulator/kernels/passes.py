"""Run the passes of a plan, tile by tile."""

import math
from typing import Any

import numpy as np

from qnn._compiled import inlined
from qnn.simulator.kernels import diagonals, mixers, plan, tiles
from qnn.simulator.kernels.layout import Group
from qnn.simulator.kernels.plan import Instruction
from qnn.simulator.kernels.simd import LANES, at, vectorised
from qnn.simulator.kernels.threads import Queue, next_chunk
from qnn.simulator.kernels.tiles import Tile

# A tangent must stay finite.
_LEAST_COSINE = 1e-15


@inlined
def _group(row: Any) -> Group:
    return Group(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8])


@inlined
def _instruction(row: Any) -> Instruction:
    return Instruction(row[0], row[1], row[2], row[3], row[4], row[5])


@inlined
def _part(tile: Any, offset: int, step: int, direction: int) -> Any:
    """The entries from `offset` on, in rows that are `step` apart."""
    psi, back = at(tile.psi, offset), at(tile.back, offset)
    table, products = at(tile.table, offset), at(tile.products, offset)
    return Tile(psi, back, table, products, tile.pitch, step, direction)


@inlined
def _plane(tile: Any, plane: int) -> Any:
    if plane >= plan.TABLE:
        return tile.table if plane == plan.TABLE else tile.products
    return at(tile.psi if plane < 2 else tile.back, plane % 2 * tile.pitch)


@inlined
def _tangents(matrix: Any, bits: int, tangents: Any) -> float:
    """Write some bits' tangents, the fastest first, and return the product of their cosines."""
    cosines = 1.0
    for bit in range(bits):
        # A bit's matrix is stored as cos, 0, 0, −sin, and so on.
        own = at(matrix, -2 * mixers.BIT_ENTRIES * bit)
        cos = own[0] if abs(own[0]) > _LEAST_COSINE else _LEAST_COSINE
        tangents[bit] = -own[3] / cos
        cosines *= cos
    return cosines


@vectorised
def run(
    queue: Queue,
    program: np.ndarray,
    groups: np.ndarray,
    variables: np.ndarray,
    pitch: int,
    psi: np.ndarray,
    back: np.ndarray,
    table: np.ndarray,
    products: np.ndarray,
    gammas: np.ndarray,
    matrices: np.ndarray,
    sums: np.ndarray,
    states: int,
) -> None:
    """Run passes. Several threads may share one pass; one thread may run several in a row.

    With two states the phases are undone, and `sums[chunk, layer]` gets each variable's overlaps,
    laid out as the matrices are, and then the table's. `products` is written unless it is empty.
    """
    most = 2
    for variable in range(len(variables)):
        most = max(most, variables[variable, 0])
    scratch = np.empty(5 * pitch + 2 * LANES * (most + 1))
    room = at(scratch, -(np.int64(scratch.ctypes.data) // 8) % LANES)
    costs, spare = at(room, plan.TABLE * pitch), at(room, 5 * pitch)
    # A copied table is read once, so the products may take its place.
    cached = Tile(room, at(room, 2 * pitch), costs, costs, pitch, 1, 1)
    arrays = Tile(at(psi, 0), at(back, 0), at(table, 0), at(products, 0), psi.shape[1], 1, 1)
    chunks, depth, sums_row = sums.shape
    end = 0
    while end < len(program):
        begin, end = end, end + 1
        while end < len(program) and _instruction(program[end]).code != plan.BEGIN:
            end += 1
        group = _group(groups[_instruction(program[begin]).subject])
        in_place = _instruction(program[begin]).way == plan.INSIDE
        most_columns = group.width_in_place if in_place else group.width
        across = (group.columns + most_columns - 1) // most_columns
        count = group.blocks * across
        # Joined passes share one queue, which has only the first one's chunk.
        chunk = 0 if chunks == 1 else next_chunk(queue, chunks)
        while chunk < chunks:
            for index in range(chunk * count // chunks, (chunk + 1) * count // chunks):
                column = index % across * most_columns
                columns = min(most_columns, group.columns - column)
                block = index // across * group.rows * group.inner
                start = column * group.rows if group.inner == 1 else block + column
                # In place, the fastest index is the row. In a copy it is the column.
                width = 1 if in_place else (columns + LANES - 1) // LANES * LANES
                length = group.rows * (columns if in_place else width)
                tile = _part(arrays, start, 1, 1) if in_place else cached
                # The product of the cosines that `turn_bits` has left out so far.
                owed = 1.0
                for line in range(begin + 1, end):
                    code, subject, layer, bits, stride, way = _instruction(program[line])
                    inside, outward = way == plan.INSIDE, way == plan.OUTWARD
                    stride = length if code == plan.PHASE and inside else stride * width
                    offset = variables[subject, 1] if code >= plan.TURN_BITS else 0
                    matrix = at(matrices, 2 * (layer * matrices.shape[1] + offset))
                    totals = at(sums, (chunk * depth + layer) * sums_row)
                    owed *= _tangents(matrix, bits, spare)
                    halves = 2 if group.folded and not inside else 1
                    rows = length // stride // halves
                    for half in range(halves):
                        here = there = _part(tile, half * rows * stride, stride, 1)
                        if half:
                            # This half is the stored state, read backwards.
                            last_vector = rows * group.inner - LANES
                            there = _part(arrays, last_vector - start, -group.inner, -1)
                        elif not inside:
                            there = _part(arrays, start, group.inner, 1)

                        if code == plan.COPY:
                            planes = _plane(here, subject), _plane(there, subject)
                            how = (
                                rows,
                                columns,
                                width,
                                owed if subject < plan.TABLE else 1.0,
                                outward,
                            )
                            if group.inner == 1:
                                tiles.copy_rows(*planes, *how)
                            else:
                                tiles.copy_columns(*planes, there.step, there.direction, *how)
                        elif code == plan.FILL:
                            amplitude = 1 / math.sqrt(group.rows * group.inner)
                            tiles.fill(tile.psi, tile.pitch, length, amplitude)
                        elif code == plan.OBSERVE:
                            diagonals.observe(tile, length)
                        elif code == plan.PHASE:
                            turns = gammas[layer] / (2 * math.pi) * (-1 if states == 1 else 1)
                            total, keep = at(totals, sums_row - 1), len(products) > 0
                            # A thread's next tile is mostly the one after this.
                            ahead = length if in_place else 0
                            table_ahead = ahead if inside else there.step * tiles.ROWS_AHEAD
                            diagonals.shift_phase(
                                *(here, there, rows, stride, states, turns, owed),
                                *(total, keep, ahead, table_ahead),
                            )
                        elif code == plan.TURN_BITS:
                            source, target = (here, there) if outward else (there, here)
                            mixers.turn_bits(
                                *(source, target, not inside, rows, stride, states),
                                *(bits, spare, owed, at(totals, offset + 1)),
                            )
                        elif code == plan.TURN_LANES:
                            mixers.turn_lanes(
                                tile, length, states, spare, owed, at(totals, offset + 1)
                            )
                        else:
                            axis = length, stride, variables[subject, 0]
                            if states == 2:
                                mixers.overlap(tile, *axis, at(totals, offset))
                            for state in range(states):
                                one = tile.back if state else tile.psi
                                mixers.multiply(one, tile.pitch, *axis, matrix, spare)
                    copied_bits = code == plan.TURN_BITS and not inside
                    if code in (plan.PHASE, plan.TURN_LANES) or copied_bits or states == 2:
                        owed = 1.0
            chunk = 1 if chunks == 1 else next_chunk(queue, chunks)
    # numba frees an array after its last mention, whatever still points into it.
    scratch[0] = 0.0
