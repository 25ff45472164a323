"""Run the passes of a plan, tile by tile."""

import math
from typing import Any, NamedTuple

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


class _Place(NamedTuple):
    """A tile's start in the arrays, its columns, and the floats of a row and of a plane."""

    start: int
    columns: int
    width: int
    length: int
    in_place: bool


class _Work(NamedTuple):
    """What the tiles of one chunk share. `sums` has a row of `sums_row` floats for each layer."""

    variables: np.ndarray
    gammas: np.ndarray
    matrices: np.ndarray
    sums: Any
    sums_row: int
    spare: Any
    states: int
    keep_products: bool


@inlined
def _tiles_across(group: Group, in_place: bool) -> tuple[int, int]:
    """How many tiles a block is cut into, and the columns of each but the last."""
    most = group.width_in_place if in_place else group.width
    return (group.columns + most - 1) // most, most


@inlined
def _place(group: Group, index: int, in_place: bool) -> _Place:
    across, most = _tiles_across(group, in_place)
    block, column = index // across, index % across * most
    columns = min(most, group.columns - column)
    if in_place:
        # Here the row is the fastest index. In a copy the column is.
        return _Place(column * group.rows, columns, 1, group.rows * columns, True)
    start = column * group.rows if group.inner == 1 else block * group.rows * group.inner + column
    width = (columns + LANES - 1) // LANES * LANES
    return _Place(start, columns, width, group.rows * width, False)


@inlined
def _follow(
    program: np.ndarray, group: Group, place: _Place, tile: Tile, arrays: Tile, work: _Work
) -> None:
    """Follow one pass's instructions on one tile."""
    start, columns, width, length, in_place = place
    variables, gammas, matrices, sums, sums_row, spare, states, keep = work
    # The product of the cosines that `turn_bits` has left out so far.
    owed = 1.0
    for line in range(len(program)):
        code, subject, layer, bits, stride, way = _instruction(program[line])
        inside, outward = way == plan.INSIDE, way == plan.OUTWARD
        stride = length if code == plan.PHASE and inside else stride * width
        offset = variables[subject, 1] if code >= plan.TURN_BITS else 0
        matrix = at(matrices, 2 * (layer * matrices.shape[1] + offset))
        totals = at(sums, layer * sums_row)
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
                scale = owed if subject < plan.TABLE else 1.0
                how = rows, columns, width, scale, outward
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
                total = at(totals, sums_row - 1)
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
                mixers.turn_lanes(tile, length, states, spare, owed, at(totals, offset + 1))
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
    end, keep = 0, len(products) > 0
    while end < len(program):
        begin, end = end, end + 1
        while end < len(program) and _instruction(program[end]).code != plan.BEGIN:
            end += 1
        group = _group(groups[_instruction(program[begin]).subject])
        in_place = _instruction(program[begin]).way == plan.INSIDE
        count = group.blocks * _tiles_across(group, in_place)[0]
        # Joined passes share one queue, which has only the first one's chunk.
        chunk = 0 if chunks == 1 else next_chunk(queue, chunks)
        while chunk < chunks:
            own_sums = at(sums, chunk * depth * sums_row)
            work = _Work(variables, gammas, matrices, own_sums, sums_row, spare, states, keep)
            for index in range(chunk * count // chunks, (chunk + 1) * count // chunks):
                place = _place(group, index, in_place)
                tile = _part(arrays, place.start, 1, 1) if in_place else cached
                _follow(program[begin + 1 : end], group, place, tile, arrays, work)
            chunk = 1 if chunks == 1 else next_chunk(queue, chunks)
    # numba frees an array after its last mention, whatever still points into it.
    scratch[0] = 0.0
