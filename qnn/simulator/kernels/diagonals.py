"""Multiply a tile by a table, or by the phases that a table gives."""

import math

from numpy.polynomial import Chebyshev, Polynomial

from qnn.simulator.kernels.simd import LANES, Code, Memory, Value, kernel
from qnn.simulator.kernels.tiles import Tile


def _half_turn_series(odd: int, terms: int) -> list[float]:
    """cos(πx), or sin(πx)/x, as a polynomial in x², to rounding error for |x| ≤ 1/2."""
    powers = range(odd, 30, 2)
    taylor = Polynomial([(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in powers])
    economised = taylor.convert(kind=Chebyshev, domain=[0, 0.25]).truncate(terms)
    return list(economised.convert(kind=Polynomial).coef)


def _cos_and_sin(code: Code, turns: Value, scale: Value) -> tuple[Value, Value]:
    """scale·cos(2π·turns) and scale·sin(2π·turns), from the series of half the angle."""
    x = turns - turns.rounded()
    square, halves = x * x, []
    for coefficients in _half_turn_series(0, 9), _half_turn_series(1, 8):
        value = code.constant(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            value = value * square + coefficient
        halves.append(value)
    half_cos, half_sin = halves[0], halves[1] * x
    doubled = half_sin * (scale * 2.0)
    return scale - doubled * half_sin, doubled * half_cos


@kernel
def shift_phase(
    code: Code,
    tile: Tile,
    tables: Tile,
    rows: Value,
    width: Value,
    states: Value,
    turns: Value,
    scale: Value,
    sums: Memory,
    keep: Value,
    ahead: Value,
    table_ahead: Value,
) -> None:
    """Multiply the states of `tile` by scale·exp(2πi·turns·table), with the table of `tables`.

    With two states, also add Σ table·Im(conj(λ)·ψ) to sums[0], and if asked, `keep` the products.
    This loop computes much and reads little, so it fetches what lies `ahead` in the states and
    `table_ahead` in the table.
    """
    backwards = tables.direction.compare("<", 0)
    for n_states in code.cases(states, (1, 2)):
        [total] = code.registers(1)
        with code.range(rows) as row, code.range(width, LANES) as column:
            i, j = tile.step * row + column, tables.step * row + tables.direction * column
            tables.table.prefetch(j + table_ahead)
            for state in range(n_states):
                for place in (i, i + tile.pitch):
                    tile.state(state).prefetch(place + ahead, to_write=True)
            cost = code.choose(backwards, tables.table[j].reversed(), tables.table[j])
            cos, sin = _cos_and_sin(code, cost * turns.spread(), scale.spread())
            new = [(re * cos - im * sin, im * cos + re * sin) for re, im in tile.read(i, n_states)]
            tile.write(i, new)
            if n_states == 2:
                (re, im), (back_re, back_im) = new
                product = back_re * im - back_im * re
                total[0] += product * cost
                with code.when(keep.compare("==", 1)):
                    tables.products[j] = code.choose(backwards, product.reversed(), product)
        if n_states == 2:
            sums.accumulate(0, total[0].total())


@kernel
def observe(code: Code, tile: Tile, length: Value) -> None:
    """λ = table·ψ."""
    with code.range(length, LANES) as i:
        for place in (i, i + tile.pitch):
            tile.back[place] = tile.table[i] * tile.psi[place]
