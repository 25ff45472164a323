"""Plan the passes over a state, as lists of instructions that `passes.run` follows on each tile.

The variables are cut into a few groups. Mixers of different groups commute, so one pass over a
group ends a layer, applies the next phase and begins the next layer: g groups take g − 1 passes a
layer. A tile is copied into the cache and back, which for bits is mostly avoided: the fastest group
is turned where it lies, and the others turn some bits on the way.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qnn.simulator.kernels.layout import Group, Layout
from qnn.simulator.kernels.mixers import LANE_BITS, MOST_BITS
from qnn.simulator.kernels.simd import LANES

BEGIN, COPY, FILL, OBSERVE, PHASE, TURN_BITS, TURN_LANES, MULTIPLY = range(8)
# Planes 0 and 1 are ψ, and 2 and 3 are the adjoint state λ. The products are Im(conj(λ)·ψ).
TABLE, PRODUCTS = 4, 5
# Whether an instruction stays in the tile, reads from the whole arrays, or writes to them.
INSIDE, INWARD, OUTWARD = range(3)


class Instruction(NamedTuple):
    """One step on a tile.

    Attributes:
        code: What to do.
        subject: The group to BEGIN, the plane to COPY, or the fastest variable to mix.
        layer: Whose angles to use.
        bits: How many bits to turn.
        stride: The distance between the variable's levels, in rows of the tile.
        way: INSIDE, INWARD or OUTWARD. A pass that begins INSIDE copies nothing: its tiles are
            runs of the whole arrays.
    """

    code: int
    subject: int = 0
    layer: int = 0
    bits: int = 0
    stride: int = 1
    way: int = INSIDE


class Pass(NamedTuple):
    """The layer whose phase a pass applies, if any, and its instructions as rows."""

    layer: int | None
    program: np.ndarray


class _Visit(NamedTuple):
    """A pass in outline: a group's mixer in one layer, a phase, and its mixer in another."""

    group: int
    before: int | None
    phase: int | None
    after: int | None


def _visits(groups: int, depth: int, backward: bool) -> list[_Visit]:
    order = list(range(groups))
    visits = [_Visit(0, None, None, None)]
    for layer in range(depth):
        group, _, _, earlier = visits.pop()
        visits.append(_Visit(group, earlier, layer, layer))
        visits += [_Visit(other, None, None, layer) for other in order[1:]]
        order.reverse()
    if not backward:
        return visits
    return [
        visit if visit.phase is None else visit._replace(before=visit.after, after=visit.before)
        for visit in reversed(visits)
    ]


def _mixer(
    sizes: Sequence[int], group: Group, layer: int | None, x_only: np.ndarray, in_place: bool
) -> list[Instruction]:
    """One layer's mixer on a group, from its fastest variable to its slowest."""
    if layer is None:
        return []
    steps, stop = [], group.stop
    if in_place:
        steps.append(Instruction(TURN_LANES, stop - 1, layer, LANE_BITS))
        stop -= LANE_BITS
    while stop > group.first:
        run = 0
        while stop - run > group.first and x_only[layer, stop - 1 - run]:
            run += 1
        bits = min(run, MOST_BITS)
        if in_place and run:
            # Sweeps of equal size, since one of a single bit takes nearly as long as any.
            bits = math.ceil(run / math.ceil(run / MOST_BITS))
        stride = math.prod(sizes[stop : group.stop])
        steps.append(Instruction(TURN_BITS if bits else MULTIPLY, stop - 1, layer, bits, stride))
        stop -= max(bits, 1)
    return steps


def _works_in_place(group: Group, visit: _Visit, x_only: np.ndarray) -> bool:
    """Whether the lanes of a stored vector are bits of this group that turn about X."""
    if group.inner > 1 or group.stop - group.first < LANE_BITS:
        return False
    layers = [layer for layer in (visit.before, visit.after) if layer is not None]
    return bool(x_only[layers, group.stop - LANE_BITS : group.stop].all())


def _instructions(
    layout: Layout,
    visit: _Visit,
    x_only: np.ndarray,
    start: int,
    planes: range,
    results: Sequence[int],
) -> list[Instruction]:
    """One pass on these planes. It opens with COPY, FILL or OBSERVE, and leaves the `results`."""
    group = layout.groups[visit.group]
    in_place = _works_in_place(group, visit, x_only)
    # Only whole vectors that need no transposing can be worked on as they come and go.
    on_the_way = group.inner > 1 and group.columns % LANES == 0

    def copies(which: Iterable[int], way: int) -> list[Instruction]:
        return [] if in_place else [Instruction(COPY, plane, way=way) for plane in which]

    def can_copy(step: Instruction) -> bool:
        fastest = step.code == TURN_BITS and step.stride == 1 and step.bits == MOST_BITS
        # The halves of a folded tile are copied apart, so the bit that joins them cannot turn.
        return on_the_way and fastest and (not group.folded or group.rows > 2**MOST_BITS)

    work = _mixer(layout.sizes, group, visit.before, x_only, in_place)
    if visit.phase is not None and on_the_way:
        work.append(Instruction(PHASE, layer=visit.phase, way=INWARD))
    elif visit.phase is not None:
        work += [*copies([TABLE], INWARD), Instruction(PHASE, layer=visit.phase)]
        work += copies([PRODUCTS] if PRODUCTS in results else [], OUTWARD)
    # A layer's mixers commute, so the fastest variable can both open the pass and close it.
    work += reversed(_mixer(layout.sizes, group, visit.after, x_only, in_place))

    opening = copies(planes, INWARD)
    if start == FILL:
        opening = [Instruction(FILL)]
    elif start == OBSERVE:
        opening = [*copies([0, 1, TABLE], INWARD), Instruction(OBSERVE)]
    elif work and can_copy(work[0]):
        opening = [work.pop(0)._replace(way=INWARD)]
    closing = copies([plane for plane in planes if plane in results], OUTWARD)
    if closing and work and can_copy(work[-1]):
        closing = [work.pop()._replace(way=OUTWARD)]
    begin = Instruction(BEGIN, visit.group, way=INSIDE if in_place else INWARD)
    return [begin, *opening, *work, *closing]


@lru_cache(maxsize=512)
def plan(
    layout: Layout, x_only: bytes, backward: bool, given: bool, keep_products: bool, joined: bool
) -> list[Pass]:
    """The passes that apply all layers, or undo them.

    Args:
        layout: It has at least two groups, so that no pass has two phases.
        x_only: For each layer and variable, whether it is a bit that turns about X.
        backward: Whether the layers are undone, on ψ and λ together.
        given: Whether the caller has written the start: ψ, or going backward, λ. Otherwise ψ is
            the uniform state, and λ is ψ times an observable that is passed as the first table.
        keep_products: Whether a backward phase writes Im(conj(λ)·ψ).
        joined: Whether to make one program of all the passes that read the layers' table.
    """
    flags = np.frombuffer(x_only, dtype=bool).reshape(-1, len(layout.sizes))
    visits = _visits(len(layout.groups), len(flags), backward)
    if not backward and len(visits) > 1 and not layout.offsets[-1]:
        # The last pass would apply only matrices, and there are none.
        visits.pop()
    planes, opening = (range(4), OBSERVE) if backward else (range(2), FILL)
    passes: list[Pass] = []
    for visit in visits:
        start = COPY if passes or given else opening
        # Nothing reads the states once they are undone.
        results = [] if backward and visit is visits[-1] else list(planes)
        results += [PRODUCTS] if keep_products else []
        steps = _instructions(layout, visit, flags, start, planes, results)
        passes.append(Pass(visit.phase, np.array(steps, dtype=np.int64)))
    apart = 1 if backward else 0
    if joined and len(passes) > apart:
        passes[apart:] = [Pass(None, np.concatenate([each.program for each in passes[apart:]]))]
    return passes
