"""Tables of sums of terms of any degree, and the transpose: every term's sum over a table.

A term is a product over its wires, of Z or of the bit itself. So it factors into a slow part, which
is constant along a row of the table, and a fast part. Terms that share their fast part are added up
before they meet the row, and a quadratic cost then takes about ten operations an entry however
many terms it has.

The cut may fall inside a fixed-weight variable. The weight left for the fast part then depends on
the row, and there is one kind of row for each such weight.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qnn._compiled import inlined
from qnn.simulator.kernels import threads
from qnn.simulator.kernels.bases import Basis, FixedWeight
from qnn.simulator.kernels.buffers import aligned
from qnn.simulator.kernels.simd import (
    LANES,
    Code,
    Memory,
    Value,
    at,
    count_ones,
    kernel,
    vectorised,
)
from qnn.simulator.kernels.threads import Queue, next_chunk

# What a row and an entry of the fast part cost, in additions of one vector to the table.
_ROW_COST, _FAST_ENTRY_COST = 64, 256
# Bits are unpacked for this many levels at a time.
_BATCH = 2**16
_MASK_BITS = 64
# A sweep along a row takes up to this many groups of terms.
_GROUPS_AT_ONCE = 6


class Placed(NamedTuple):
    """A variable's states, and the wires that they are on."""

    basis: Basis
    wires: tuple[int, ...]


def _limbs(masks: Sequence[int], length: int) -> np.ndarray:
    """Masks of any width as rows of `length` 64-bit integers."""
    joined = bytearray(b"".join(mask.to_bytes(8 * length, "little") for mask in masks))
    return np.frombuffer(joined, dtype="<u8").reshape(-1, length)


def _masks(variable: Placed, length: int) -> np.ndarray:
    """The mask of each level."""
    basis, values = variable.basis, _limbs([1 << wire for wire in variable.wires], length)
    batches = (np.arange(i, min(i + _BATCH, basis.count)) for i in range(0, basis.count, _BATCH))
    return np.concatenate([basis.bits(levels).view(np.uint8) @ values for levels in batches])


def _joint(parts: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Every union of one mask from each part, the first part slowest."""
    masks = np.zeros((1, length), dtype=np.uint64)
    for part in parts:
        masks = (masks[:, None] | part).reshape(-1, length)
    return masks


def _shares(basis: FixedWeight, slow_wires: int) -> list[tuple[FixedWeight, FixedWeight]]:
    """Each way to share a variable's weight between its first wires and the rest."""
    fast_wires = basis.wires - slow_wires
    return [
        (FixedWeight(slow_wires, weight), FixedWeight(fast_wires, basis.weight - weight))
        for weight in range(max(0, basis.weight - fast_wires), min(slow_wires, basis.weight) + 1)
    ]


def _best_cut(bases: Sequence[Basis]) -> tuple[int, int]:
    """The variable in which the fast part starts, and how many of its wires are still slow."""
    counts = [basis.count for basis in bases]
    total = math.prod(counts)
    options = {(len(bases), 0): (total, 1)}
    for index, basis in enumerate(bases):
        before, after = math.prod(counts[:index]), math.prod(counts[index + 1 :])
        options[index, 0] = before, basis.count * after
        if isinstance(basis, FixedWeight) and basis.weight > 1:
            for wires in range(1, basis.wires):
                slow, fast = np.sum([(a.count, b.count) for a, b in _shares(basis, wires)], axis=0)
                options[index, wires] = before * int(slow), int(fast) * after

    def cost(cut: tuple[int, int]) -> float:
        rows, fast = options[cut]
        return rows * _ROW_COST + fast * _FAST_ENTRY_COST + total * math.log2(fast) / LANES

    return min(options, key=cost)


def split(variables: Sequence[Placed], length: int) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """The mask of each row, its kind, and for each kind the masks along the row."""
    index, cut = _best_cut([variable.basis for variable in variables])
    slow = [_masks(variable, length) for variable in variables[:index]]
    fast = [_masks(variable, length) for variable in variables[index + (cut > 0) :]]
    if not cut:
        rows = _joint(slow, length)
        return rows, np.zeros(len(rows), dtype=np.int32), [_joint(fast, length)]
    basis, wires = variables[index]
    assert isinstance(basis, FixedWeight)
    heads, tails = zip(*_shares(basis, cut), strict=True)
    bits = np.concatenate([head.bits(np.arange(head.count)) for head in heads])
    order = np.lexsort(np.packbits(bits, axis=1).T[::-1])[::-1]
    masks = np.concatenate([_masks(Placed(head, wires[:cut]), length) for head in heads])
    rows = _joint([*slow, masks[order]], length)
    kinds = np.repeat(np.arange(len(heads), dtype=np.int32), [head.count for head in heads])[order]
    along = [_joint([_masks(Placed(tail, wires[cut:]), length), *fast], length) for tail in tails]
    return rows, np.resize(kinds, len(rows)), along


class Words:
    """Terms over some variables. A term is given as the mask of its wires, called a word.

    Args:
        words: The terms.
        variables: The variables, the slowest first.
        spin: Whether a term is a product of Z = 1 − 2·bit, and not of the bits.
    """

    def __init__(self, words: Sequence[int], variables: Sequence[Placed], spin: bool) -> None:
        last_wire = max((wire for variable in variables for wire in variable.wires), default=0)
        length = last_wire // _MASK_BITS + 1
        rows, kinds, along = split(variables, length)
        fast = np.concatenate(along)
        fast_wires = int.from_bytes(np.bitwise_or.reduce(fast).astype("<u8").tobytes(), "little")

        groups: dict[int, list[int]] = {}
        inside: list[int] = []
        for index, word in enumerate(words):
            if word & ~fast_wires:
                groups.setdefault(word & fast_wires, []).append(index)
            else:
                inside.append(index)
        # Words wholly inside the fast part add the same to every row of a kind.
        self._inside = np.array(inside, dtype=np.intp)
        self._inside_values = _values(fast, _factors([words[i] for i in inside], length), spin)
        self._across = np.array([i for group in groups.values() for i in group], dtype=np.intp)
        fast_values = aligned(len(groups) * len(fast)).reshape(len(groups), len(fast))
        fast_values[:] = _values(fast, _factors(list(groups), length), spin).T

        kind_starts = np.cumsum([0, *map(len, along)])
        row_starts = np.append(0, np.diff(kind_starts)[kinds].cumsum())
        self.count = int(row_starts[-1])
        self._rows = rows, row_starts.astype(np.uint64), kind_starts.astype(np.uint32)[kinds]
        self._terms = (
            _factors([words[i] & ~fast_wires for i in self._across], length),
            np.cumsum([0, *map(len, groups.values())], dtype=np.uint64),
            fast_values,
            spin,
        )

    def fill(self, table: np.ndarray, weights: np.ndarray, constant: float = 0.0) -> None:
        """Write constant + Σ weights[t]·term[t] into `table`."""
        # einsum, since a matrix product would wake threads of its own.
        common = np.einsum("lt,t->l", self._inside_values, weights[self._inside]) + constant
        arguments = table, threads.chunks(self.count), common, weights[self._across]
        threads.share(_fill, self.count, *arguments, *self._rows, *self._terms)

    def sums(self, table: np.ndarray) -> np.ndarray:
        """Σ table·term, for each term."""
        chunks = threads.chunks(self.count)
        common = np.zeros((chunks, len(self._inside_values)))
        across = np.zeros((chunks, len(self._across)))
        threads.share(_sum, self.count, table, common, across, *self._rows, *self._terms)
        sums = np.empty(len(self._inside) + len(self._across))
        sums[self._inside] = np.einsum("lt,l->t", self._inside_values, common.sum(axis=0))
        sums[self._across] = across.sum(axis=0)
        return sums


def _factors(words: Sequence[int], length: int) -> np.ndarray:
    """Words as columns, so that a loop over them vectorises."""
    return _limbs(words, length).T.copy()


@inlined
def _evaluate(out: Any, masks: Any, row: Any, words: Any, spin: bool) -> None:
    """The value of each word in the state masks[row]."""
    for t in range(len(out)):
        out[t] = 1.0
    for limb in range(len(words)):
        state = masks[row, limb]
        if spin:
            for t in range(len(out)):
                out[t] = -out[t] if count_ones(state & words[limb, t]) & 1 else out[t]
        else:
            for t in range(len(out)):
                out[t] = 0.0 if ~state & words[limb, t] else out[t]


@vectorised
def _values(masks: np.ndarray, words: np.ndarray, spin: bool) -> np.ndarray:
    """The value of each word in each state, of shape (states, words)."""
    values, one = np.empty((len(masks), words.shape[1]), dtype=np.int8), np.empty(words.shape[1])
    for row in range(len(masks)):
        _evaluate(one, masks, row, words, spin)
        for t in range(len(one)):
            values[row, t] = one[t]
    return values


@kernel
def _add_groups(
    code: Code,
    row: Memory,
    before: Memory,
    width: Value,
    fast: Memory,
    pitch: Value,
    groups: Value,
    weights: Memory,
) -> None:
    """row = before + Σ weights[g]·fast[g], for a few rows of `fast` that are `pitch` apart."""
    for count in range(_GROUPS_AT_ONCE + 1):
        with code.when(groups.compare("==", count)):
            factors = [weights.scalar(group).spread() for group in range(count)]
            for j, lanes in code.vectors(width):
                terms = (w * fast.read(pitch * g + j, lanes) for g, w in enumerate(factors))
                row.write(j, lanes, sum(terms, before.read(j, lanes)))


@kernel
def _sum_groups(
    code: Code, row: Memory, width: Value, fast: Memory, pitch: Value, groups: Value, sums: Memory
) -> None:
    """Add row·fast[g] to sums[g], for a few rows of `fast` that are `pitch` apart."""
    for count in range(1, _GROUPS_AT_ONCE + 1):
        with code.when(groups.compare("==", count)):
            totals = code.registers(count)
            for j, lanes in code.vectors(width):
                entries = row.read(j, lanes)
                for group, total in enumerate(totals):
                    total[0] += entries * fast.read(pitch * group + j, lanes)
            for group, total in enumerate(totals):
                sums.accumulate(group, total[0].total())


@vectorised
def _fill(
    queue: Queue,
    table: np.ndarray,
    chunks: int,
    common: np.ndarray,
    weights: np.ndarray,
    masks: np.ndarray,
    starts: np.ndarray,
    fast_starts: np.ndarray,
    words: np.ndarray,
    bounds: np.ndarray,
    fast: np.ndarray,
    spin: bool,
) -> None:
    rows, slow = len(masks), np.empty(len(weights))
    (groups, pitch), totals = fast.shape, np.empty(len(fast))
    chunk = next_chunk(queue, chunks)
    while chunk < chunks:
        for row in range(chunk * rows // chunks, (chunk + 1) * rows // chunks):
            start, width, along = starts[row], starts[row + 1] - starts[row], fast_starts[row]
            _evaluate(slow, masks, row, words, spin)
            for group in range(groups):
                totals[group] = 0.0
                for t in range(bounds[group], bounds[group + 1]):
                    totals[group] += weights[t] * slow[t]
            out, before = at(table, start), at(common, along)
            # With no groups, one sweep still copies the common part.
            for first in range(0, max(groups, 1), _GROUPS_AT_ONCE):
                count, values = (
                    min(_GROUPS_AT_ONCE, groups - first),
                    at(fast, first * pitch + along),
                )
                _add_groups(out, before, width, values, pitch, count, at(totals, first))
                before = out
        chunk = next_chunk(queue, chunks)


@vectorised
def _sum(
    queue: Queue,
    table: np.ndarray,
    common: np.ndarray,
    sums: np.ndarray,
    masks: np.ndarray,
    starts: np.ndarray,
    fast_starts: np.ndarray,
    words: np.ndarray,
    bounds: np.ndarray,
    fast: np.ndarray,
    spin: bool,
) -> None:
    rows, chunks, slow = len(masks), len(sums), np.empty(sums.shape[1])
    (groups, pitch), totals = fast.shape, np.empty(len(fast))
    chunk = next_chunk(queue, chunks)
    while chunk < chunks:
        for row in range(chunk * rows // chunks, (chunk + 1) * rows // chunks):
            start, width, along = starts[row], starts[row + 1] - starts[row], fast_starts[row]
            _evaluate(slow, masks, row, words, spin)
            for j in range(width):
                common[chunk, along + j] += table[start + j]
            totals[:] = 0.0
            for first in range(0, groups, _GROUPS_AT_ONCE):
                count, values = (
                    min(_GROUPS_AT_ONCE, groups - first),
                    at(fast, first * pitch + along),
                )
                _sum_groups(at(table, start), width, values, pitch, count, at(totals, first))
            for group in range(groups):
                for t in range(bounds[group], bounds[group + 1]):
                    sums[chunk, t] += totals[group] * slow[t]
        chunk = next_chunk(queue, chunks)
