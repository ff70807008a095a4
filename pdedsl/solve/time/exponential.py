"""The exponential method ETDRK4 in Fourier space. It takes each state's linear part exactly.

The kernel is pointwise here: it reads the jets that the other terms need, and writes those terms, and after them
the factors of the linear part.
"""

from __future__ import annotations

import cmath
from typing import Any, NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper
from pdedsl.solve.time.block import Block, Step, call, copy, stepper
from pdedsl.solve.time.fourier import Plan, to_nodes, to_waves

# Slots of `waves`: the state and the forcing there, those of the step's end, three stages' forcings, and scratch.
_NOW, _FORCING, _NEW, _NEW_FORCING, _AT_A, _AT_B, _AT_C, _A, _STAGE = range(9)
WHOLE, HALF, PUSH, FIRST, MIDDLE, FINAL, RATE = range(7)


class Items(NamedTuple):
    """Things that are transformed: for each its state, first real array and number of them, and its derivative."""

    table: np.ndarray
    # (item, part, wave and lane)
    symbols: np.ndarray


class Steady(NamedTuple):
    """A steady state's waves follow from the others' by one division. Where that is by 0, as for a mean, they are 0."""

    is_steady: np.ndarray
    # The jets that its sources may need, those sources, and the derivatives of states that drive it as they are.
    jets: Items
    sources: Items
    driven: Items
    drives: np.ndarray
    # (item or state, part, wave and lane): what each of `driven` is multiplied by, and what each source is.
    gains: np.ndarray
    inverses: np.ndarray


class Exponential(NamedTuple):
    plan: Plan
    states: Items
    jets: Items
    terms: Items
    linear: Items
    steady: Steady
    is_timed: bool
    # Both (slot, state, part, wave and lane).
    waves: np.ndarray
    factors: np.ndarray
    # The kernel's input, its output, and zeros as long as that.
    nodes: np.ndarray
    # The step that `factors` hold.
    memory: np.ndarray


@helper
def _multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray, add: bool) -> None:
    """Complex arrays (2, size): out = a * b, or out += a * b."""
    ar, ai, br, bi, real, imaginary = a[0], a[1], b[0], b[1], out[0], out[1]
    if add:
        for j in range(len(real)):
            real[j], imaginary[j] = (
                real[j] + ar[j] * br[j] - ai[j] * bi[j],
                imaginary[j] + ar[j] * bi[j] + ai[j] * br[j],
            )
    else:
        for j in range(len(real)):
            real[j], imaginary[j] = ar[j] * br[j] - ai[j] * bi[j], ar[j] * bi[j] + ai[j] * br[j]


@helper
def _synthesise(plan: Plan, items: Items, waves: np.ndarray, nodes: np.ndarray, volume: int) -> None:
    for k in range(len(items.table)):
        _multiply(items.symbols[k], waves[items.table[k, 0]], plan.buffers[0], np.bool_(False))
        to_nodes(plan, nodes[items.table[k, 1] * volume :], items.table[k, 2])


@helper
def solve_steady(work: Exponential, block: Block, slot: int, t: float, volume: int) -> None:
    steady, waves, table = work.steady, work.waves[slot], work.steady.sources.table
    if len(table):
        _synthesise(work.plan, steady.jets, waves, work.nodes[0], volume)
        call(block.kernels.advance, block, work.nodes[0], work.nodes[2], work.nodes[1], 1.0, t)
    for state in range(len(steady.inverses)):
        is_begun: Any = np.bool_(False)
        for k in range(len(table)):
            if table[k, 0] == state:
                found = work.plan.buffers[to_waves(work.plan, work.nodes[1, table[k, 1] * volume :], table[k, 2])]
                _multiply(steady.sources.symbols[k], found, waves[state], is_begun)
                is_begun = np.bool_(True)
        if is_begun:
            _multiply(steady.inverses[state], waves[state], waves[state], np.bool_(False))
        for k in range(len(steady.drives)):
            if steady.drives[k] == state:
                _multiply(steady.gains[k], waves[steady.driven.table[k, 0]], waves[state], is_begun)
                is_begun = np.bool_(True)


@helper
def _symbol(work: Exponential, items: Items, k: int, j: int, lane: int, volume: int) -> complex:
    """What one linear term multiplies wave j by."""
    at = items.table[k, 1] * volume + lane
    factor = complex(work.nodes[1, at], work.nodes[1, at + volume] if items.table[k, 2] == 2 else 0.0)
    return factor * complex(items.symbols[k, 0, j], items.symbols[k, 1, j])


@helper
def set_symbols(work: Exponential, block: Block, t: float, lanes: int, volume: int) -> None:
    """The linear parts, for these signals' coefficients."""
    steady = work.steady
    call(block.kernels.advance, block, work.nodes[2], work.nodes[2], work.nodes[1], 1.0, t)
    for state in range(work.factors.shape[1]):
        for j in range(work.factors.shape[3]):
            z = 0j
            for k in range(len(work.linear.table)):
                if work.linear.table[k, 0] == state:
                    z += _symbol(work, work.linear, k, j, j % lanes, volume)
            work.factors[RATE, state, 0, j], work.factors[RATE, state, 1, j] = z.real, z.imag
            if steady.is_steady[state]:
                inverse = -1.0 / z if z != 0 else 0j
                steady.inverses[state, 0, j], steady.inverses[state, 1, j] = inverse.real, inverse.imag
                for k in range(len(steady.drives)):
                    if steady.drives[k] == state:
                        gain = inverse * _symbol(work, steady.driven, k, j, j % lanes, volume)
                        steady.gains[k, 0, j], steady.gains[k, 1, j] = gain.real, gain.imag


@helper
def force(work: Exponential, block: Block, source: int, target: int, t: float, volume: int) -> None:
    """The waves of all but the linear part, at the waves in the slot `source`, whose steady states it sets."""
    solve_steady(work, block, source, t, volume)
    other_terms(work, block, source, target, t, volume)


@helper
def other_terms(work: Exponential, block: Block, source: int, target: int, t: float, volume: int) -> None:
    _synthesise(work.plan, work.jets, work.waves[source], work.nodes[0], volume)
    call(block.kernels.advance, block, work.nodes[0], work.nodes[2], work.nodes[1], 1.0, t)
    table = work.terms.table
    for k in range(len(table)):
        found = work.plan.buffers[to_waves(work.plan, work.nodes[1, table[k, 1] * volume :], table[k, 2])]
        _multiply(
            work.terms.symbols[k], found, work.waves[target, table[k, 0]], k > 0 and table[k - 1, 0] == table[k, 0]
        )


@helper
def set_factors(work: Exponential, dt: float) -> None:
    for state in range(work.factors.shape[1]):
        for j in range(work.factors.shape[3] * (not work.steady.is_steady[state])):
            z = dt * complex(work.factors[RATE, state, 0, j], work.factors[RATE, state, 1, j])
            half, size = cmath.exp(0.5 * z), z.real**2 + z.imag**2
            if size < 0.04:  # The formulas cancel near 0, so the series takes over.
                third = 0j
                for order in range(11, 2, -1):
                    third = (1.0 + z * third) * (1.0 / order)
                third *= 0.5
                second = 0.5 + z * third
                first = 1.0 + z * second
                push = first * (half + 1.0).conjugate() * (1.0 / ((half.real + 1.0) ** 2 + half.imag**2))
            else:
                inverse = z.conjugate() * (1.0 / size)
                first, push = (half * half - 1.0) * inverse, (half - 1.0) * inverse
                second = (first - 1.0) * inverse
                third = (second - 0.5) * inverse
            values = (
                half * half,
                half,
                dt * push,
                dt * (first - 3 * second + 4 * third),
                dt * (2 * second - 4 * third),
                dt * (4 * third - second),
            )
            for slot in range(6):
                work.factors[slot, state, 0, j], work.factors[slot, state, 1, j] = values[slot].real, values[slot].imag


@helper
def _combine(work: Exponential, target: int, factor: int, source: int, add: bool) -> None:
    for state in range(work.waves.shape[1]):
        if not work.steady.is_steady[state]:
            _multiply(work.factors[factor, state], work.waves[source, state], work.waves[target, state], add)


@helper
def _mix(work: Exponential, target: int, a: float, first: int, b: float, second: int) -> None:
    for state in range(work.waves.shape[1]):
        for part in range(2 * (not work.steady.is_steady[state])):
            out, one, other = (
                work.waves[target, state, part],
                work.waves[first, state, part],
                work.waves[second, state, part],
            )
            for j in range(len(out)):
                out[j] = a * one[j] + b * other[j]


@helper
def to_state(work: Exponential, slot: int, state: int, out: np.ndarray, volume: int) -> None:
    _multiply(work.states.symbols[state], work.waves[slot, state], work.plan.buffers[0], np.bool_(False))
    to_nodes(work.plan, out[work.states.table[state, 1] * volume :], work.states.table[state, 2])


@helper
def from_states(work: Exponential, u: np.ndarray, slot: int, volume: int) -> None:
    for state in range(len(work.states.table)):
        first, parts = work.states.table[state, 1], work.states.table[state, 2]
        found = work.plan.buffers[to_waves(work.plan, u[first * volume :], parts)]
        for part in range(2):
            copy(found[part], work.waves[slot, state, part])


@stepper(Exponential)
def _attempt(
    work: Exponential, block: Block, u: np.ndarray, new: np.ndarray, error: np.ndarray, step: Step
) -> tuple[float, float]:
    t, dt, accepted = step.t, step.dt, step.accepted
    lanes = block.scale.shape[1]
    volume = block.live.shape[1] * lanes
    # Slots pass through np.int64, or numba would compile each helper again for every constant.
    now, forcing, end, end_forcing = np.int64(_NOW), np.int64(_FORCING), np.int64(_NEW), np.int64(_NEW_FORCING)
    at_a, at_b, at_c, a, stage = np.int64(_AT_A), np.int64(_AT_B), np.int64(_AT_C), np.int64(_A), np.int64(_STAGE)
    whole, half, push = np.int64(WHOLE), np.int64(HALF), np.int64(PUSH)
    first, middle, final = np.int64(FIRST), np.int64(MIDDLE), np.int64(FINAL)
    add, set_ = np.bool_(True), np.bool_(False)
    if accepted:
        _mix(work, now, 0.5, end, 0.5, end)
        _mix(work, forcing, 0.5, end_forcing, 0.5, end_forcing)
    elif step.afresh:
        set_symbols(work, block, t, lanes, volume)
        from_states(work, u, now, volume)
        force(work, block, now, forcing, t, volume)
    if step.afresh or abs(dt - work.memory[0]) > 1e-11 * dt:
        set_factors(work, dt)
        work.memory[0] = dt
    for target, drifting, pushing, result, share in (
        (a, now, forcing, at_a, 0.5),
        (stage, now, at_a, at_b, 0.5),
        (stage, a, end, at_c, 1.0),
    ):
        if share == 1.0:
            _mix(work, end, 2.0, at_b, -1.0, forcing)
        _combine(work, target, half, drifting, set_)
        _combine(work, target, push, pushing, add)
        force(work, block, target, result, t + share * dt, volume)
    _mix(work, stage, 1.0, at_a, 1.0, at_b)
    for factor, source in ((whole, now), (first, forcing), (middle, stage), (final, at_c)):
        _combine(work, end, factor, source, factor != whole)
    force(work, block, end, end_forcing, t + dt, volume)
    # The same step with the forcing at its true end is of order 3, and the difference estimates the error.
    _mix(work, stage, 1.0, end_forcing, -1.0, at_c)
    _combine(work, a, final, stage, set_)
    if work.is_timed:
        # That difference is blind to a source that depends on time alone. Simpson's error is a fourth difference.
        _mix(work, stage, 0.18, forcing, 0.0, forcing)
        for quarter, weight in ((1, -4.0), (2, 6.0), (3, -4.0), (4, 1.0)):
            force(work, block, now, at_a, t + quarter * dt / 4, volume)
            _mix(work, stage, 1.0, stage, 0.18 * weight, at_a)
        _combine(work, a, push, stage, add)
    for state in range(len(work.states.table)):
        # Between frames a steady state matters only through the others.
        if not work.steady.is_steady[state]:
            to_state(work, a, state, error, volume)
        if not work.steady.is_steady[state] or step.is_recorded or step.afresh:
            to_state(work, end, state, new, volume)
    return 1.0, 4.0
