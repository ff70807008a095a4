"""Derivatives through ETDRK4 steps. A step keeps each stage's jets, and its waves too if the linear part varies.

Weights are held as their transform over the number of nodes, on which the adjoint of a product is its conjugate.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper
from pdedsl.solve.sweeps.passage import Taken, pulls, pushes, replays
from pdedsl.solve.time.block import Block, call, copy
from pdedsl.solve.time.exponential import (
    FINAL,
    FIRST,
    HALF,
    MIDDLE,
    PUSH,
    RATE,
    WHOLE,
    Exponential,
    Items,
    force,
    from_states,
    other_terms,
    set_factors,
    set_symbols,
    solve_steady,
    to_state,
)
from pdedsl.solve.time.fourier import to_nodes, to_waves

# Stage k has its state in the slot 2k and its forcing in the next. The last stage is the step's end.
_SHARES = np.array([0, 0.5, 0.5, 1, 1])
# Each row adds to a stage's state: so many times a factor times a slot.
_TERMS = np.array(
    [
        *[(1, 1, HALF, 0), (1, 1, PUSH, 1)],
        *[(2, 1, HALF, 0), (2, 1, PUSH, 3)],
        *[(3, 1, HALF, 2), (3, 2, PUSH, 5), (3, -1, PUSH, 1)],
        *[(4, 1, WHOLE, 0), (4, 1, FIRST, 1), (4, 1, MIDDLE, 3), (4, 1, MIDDLE, 5), (4, 1, FINAL, 7)],
    ]
)
# The slopes of the factors are differences over this much of the linear part times the step.
_NUDGE = 1e-7


class Waves(NamedTuple):
    stepper: Exponential
    # The same with the waves and nodes of the changes or weights, and with the slopes of its factors.
    linear: Exponential
    sloped: Exponential
    # The changes or weights of each state's linear part, and then of what drives the steady ones. Empty if none varies.
    symbols: np.ndarray
    spare: np.ndarray
    # The numbers in one stage's jets, and in all states.
    jets: int
    size: int

    def memory(self, costs: np.ndarray) -> np.ndarray:
        return np.full(len(costs), self.size + 5 * self.jets + self.stepper.waves.size * bool(len(self.symbols)))

    def forget(self) -> None:
        self.stepper.memory[:] = 0


def workspace(stepper: Exponential, jets: int, size: int, is_varied: bool) -> Waves:
    linear = stepper._replace(waves=np.zeros_like(stepper.waves), nodes=np.zeros_like(stepper.nodes))
    shape, count = stepper.waves.shape[2:], (stepper.waves.shape[1] + len(stepper.steady.drives)) * is_varied
    sloped = stepper._replace(factors=np.zeros_like(stepper.factors))
    return Waves(stepper, linear, sloped, np.zeros((count, *shape)), np.zeros(shape), jets, size)


@helper
def _add_product(scale: float, sign: float, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Complex arrays (2, size): out += scale * a * b. A negative `sign` takes the conjugate of a."""
    ar, ai, br, bi, real, imaginary = a[0], a[1], b[0], b[1], out[0], out[1]
    for j in range(len(real)):
        one, other = scale * ar[j], scale * sign * ai[j]
        real[j], imaginary[j] = real[j] + one * br[j] - other * bi[j], imaginary[j] + one * bi[j] + other * br[j]


@helper
def _add_terms(factors: np.ndarray, waves: np.ndarray, stage: int, state: int, out: np.ndarray) -> None:
    for row in range(len(_TERMS)):
        if _TERMS[row, 0] == stage:
            _add_product(float(_TERMS[row, 1]), 1.0, factors[_TERMS[row, 2], state], waves[_TERMS[row, 3], state], out)


@helper
def _set_stage(work: Exponential, stage: int) -> None:
    for state in range(work.waves.shape[1]):
        if not work.steady.is_steady[state]:
            work.waves[2 * stage, state] = 0.0
            _add_terms(work.factors, work.waves, stage, state, work.waves[2 * stage, state])


@helper
def _begin(work: Waves, block: Block, step: Taken) -> int:
    """Sets the factors, and gives the numbers in one array of nodes."""
    stepper, lanes = work.stepper, block.scale.shape[1]
    if not stepper.memory[0]:
        set_symbols(stepper, block, step.t, lanes, block.live.shape[1] * lanes)
    if abs(step.dt - stepper.memory[0]) > 1e-11 * step.dt:
        stepper.memory[0] = step.dt
        set_factors(stepper, step.dt)
        if len(work.symbols):
            factors, slopes = stepper.factors.reshape(-1), work.sloped.factors.reshape(-1)
            copy(factors, slopes)
            for state in range(stepper.factors.shape[1]):
                for j in range(stepper.factors.shape[3]):
                    work.sloped.factors[RATE, state, 0, j] += _NUDGE / step.dt
            set_factors(work.sloped, step.dt)
            for j in range(len(slopes)):
                slopes[j] = (slopes[j] - factors[j]) * (step.dt / _NUDGE)
    return block.live.shape[1] * lanes


@helper
def _recall_jets(work: Waves, kept: np.ndarray, stage: int) -> None:
    """As the state that the derivative's kernel reads."""
    copy(kept[work.size + stage * work.jets :], work.linear.nodes[2, : work.jets])


@helper
def _recall_waves(work: Waves, kept: np.ndarray) -> None:
    if len(work.symbols):
        copy(kept[work.size + 5 * work.jets :], work.stepper.waves.reshape(-1))


@replays(Waves)
def _replay(work: Waves, block: Block, kept: np.ndarray, step: Taken, out: np.ndarray, wants_end: bool) -> None:
    stepper, volume = work.stepper, _begin(work, block, step)
    from_states(stepper, kept, np.int64(0), volume)
    for stage in range(5):
        if stage:
            _set_stage(stepper, stage)
        if stage < 4:
            force(stepper, block, 2 * stage, 2 * stage + 1, step.t + _SHARES[stage] * step.dt, volume)
        else:
            solve_steady(stepper, block, 2 * stage, step.t + step.dt, volume)
        copy(stepper.nodes[0], kept[work.size + stage * work.jets :][: work.jets])
    if len(work.symbols):
        copy(stepper.waves.reshape(-1), kept[work.size + 5 * work.jets :][: stepper.waves.size])
    for state in range(stepper.waves.shape[1] * wants_end):
        to_state(stepper, np.int64(8), state, out, volume)


@pushes(Waves)
def _push(work: Waves, block: Block, tangent: Block, kept: np.ndarray, step: Taken, change: np.ndarray) -> None:
    linear, steady, volume, waves = work.linear, work.linear.steady, _begin(work, block, step), work.stepper.waves
    _recall_waves(work, kept)
    states = waves.shape[1]
    from_states(linear, change, np.int64(0), volume)
    for stage in range(5):
        t, own = step.t + _SHARES[stage] * step.dt, linear.waves[2 * stage]
        if stage:
            _set_stage(linear, stage)
        for state in range(states * (len(work.symbols) > 0)):
            if not steady.is_steady[state]:
                work.spare[:] = 0.0
                _add_terms(work.sloped.factors, waves, stage, state, work.spare)
                _add_product(1.0, 1.0, work.symbols[state], work.spare, own[state])
        _recall_jets(work, kept, stage)
        solve_steady(linear, tangent, 2 * stage, t, volume)
        for k in range(len(work.symbols)):
            state, source = (k, k) if k < states else (steady.drives[k - states], steady.driven.table[k - states, 0])
            if steady.is_steady[state]:
                work.spare[:] = 0.0
                _add_product(1.0, 1.0, work.symbols[k], waves[2 * stage, source], work.spare)
                _add_product(1.0, 1.0, steady.inverses[state], work.spare, own[state])
        if stage < 4:
            other_terms(linear, tangent, 2 * stage, 2 * stage + 1, t, volume)
    for state in range(states):
        to_state(linear, np.int64(8), state, change, volume)


@helper
def _weigh_terms(
    work: Exponential, adjoint: Block, terms: Items, jets: Items, source: int, target: int, t: float, volume: int
) -> None:
    """From the weights of these terms in the slot `source`, to those of the states whose jets they read."""
    if not len(terms.table):
        return
    plan = work.plan
    work.nodes[:2] = 0.0
    for k in range(len(terms.table)):
        plan.buffers[0] = 0.0
        _add_product(1.0, -1.0, terms.symbols[k], work.waves[source, terms.table[k, 0]], plan.buffers[0])
        to_nodes(plan, work.nodes[0, terms.table[k, 1] * volume :], terms.table[k, 2])
    call(adjoint.kernels.advance, adjoint, work.nodes[0], work.nodes[2], work.nodes[1], 1.0, t)
    for k in range(len(jets.table)):
        found = plan.buffers[to_waves(plan, work.nodes[1, jets.table[k, 1] * volume :], jets.table[k, 2])]
        _add_product(1.0, -1.0, jets.symbols[k], found, work.waves[target, jets.table[k, 0]])


@helper
def _weigh_steady(work: Waves, adjoint: Block, slot: int, t: float, volume: int) -> None:
    linear, steady, waves = work.linear, work.linear.steady, work.stepper.waves[slot]
    own, states, is_varied = linear.waves[slot], len(waves), len(work.symbols) > 0
    for state in range(len(steady.inverses)):
        if not steady.is_steady[state]:
            continue
        work.spare[:] = 0.0
        _add_product(1.0, -1.0, steady.inverses[state], own[state], work.spare)
        if is_varied:
            _add_product(1.0, -1.0, work.spare, waves[state], work.symbols[state])
        for k in range(len(steady.drives)):
            if steady.drives[k] == state:
                _add_product(1.0, -1.0, steady.gains[k], own[state], own[steady.driven.table[k, 0]])
                if is_varied:
                    _add_product(1.0, -1.0, work.spare, waves[steady.driven.table[k, 0]], work.symbols[states + k])
        copy(work.spare.reshape(-1), own[state].reshape(-1))
    _weigh_terms(linear, adjoint, steady.sources, steady.jets, slot, slot, t, volume)


@pulls(Waves)
def _pull(work: Waves, block: Block, adjoint: Block, kept: np.ndarray, step: Taken, weights: np.ndarray) -> None:
    linear, volume, waves = work.linear, _begin(work, block, step), work.stepper.waves
    _recall_waves(work, kept)
    table: Any = linear.states.table
    from_states(linear, weights, np.int64(0), volume)
    linear.waves[1:] = 0.0
    for state in range(len(table)):
        _add_product(1.0, 1.0, linear.states.symbols[state], linear.waves[0, state], linear.waves[8, state])
    linear.waves[0] = 0.0
    for stage in range(4, -1, -1):
        t, own = step.t + _SHARES[stage] * step.dt, linear.waves[2 * stage]
        _recall_jets(work, kept, stage)
        if stage < 4:
            _weigh_terms(linear, adjoint, linear.terms, linear.jets, 2 * stage + 1, 2 * stage, t, volume)
        _weigh_steady(work, adjoint, 2 * stage, t, volume)
        for state in range(len(table) * (stage > 0)):
            if linear.steady.is_steady[state]:
                continue
            for row in range(len(_TERMS)):
                if _TERMS[row, 0] == stage:
                    factor, target = linear.factors[_TERMS[row, 2], state], linear.waves[_TERMS[row, 3], state]
                    _add_product(float(_TERMS[row, 1]), -1.0, factor, own[state], target)
            if len(work.symbols):
                work.spare[:] = 0.0
                _add_terms(work.sloped.factors, waves, stage, state, work.spare)
                _add_product(1.0, -1.0, own[state], work.spare, work.symbols[state])
    weights[:] = 0.0
    for state in range(len(table)):
        if not linear.steady.is_steady[state]:
            copy(linear.waves[0, state].reshape(-1), linear.plan.buffers[0].reshape(-1))
            to_nodes(linear.plan, weights[table[state, 1] * volume :], table[state, 2])
