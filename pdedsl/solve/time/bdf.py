"""Backward differences of orders 1 to 5 for d(amount)/dt = rate, with Newton's method in each step.

It carries the amounts themselves from step to step, so it conserves them to rounding, and it needs no amount to
grow with its state: a saturated soil, a dry one and a steady equation are all alike to it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper
from pdedsl.solve.time.band import Linear, differentiate, factorise, solve
from pdedsl.solve.time.block import Block, Step, add_scaled, advance, call, copy, prepare, stepper
from pdedsl.solve.time.errors import measure, relative_size

_HIGHEST = 5
_KEPT = _HIGHEST + 2
# Slots of `counters`: the newest of the past, their number, the order, the steps since it changed, and rejections.
_HEAD, _COUNT, _ORDER, _SINCE, _REJECTED = range(5)
# Slots of `memory`: the last step, the leading coefficient in the factors, the order that would have suited it,
# and by how much an iteration shrinks the next one's change.
_DT, _FACTORED, _BEST, _RATIO = range(4)
# Slots of `arrays`.
_PREDICTED, _EARLIER, _CHANGE, _AMOUNT, _GAIN, _SPARE = range(6)
# Factors of a band this narrow cost less than an iteration with stale ones.
_NARROW = 16
_ROUNDING = 1e-13
# Laws have their kinks and cusps at zero, so near it the Jacobian's differences shrink to this share of their size.
_NEAR_ZERO = 1e-5


class Bdf(NamedTuple):
    linear: Linear
    # Its kernel writes each state's amount, and then their derivatives.
    storage: Block
    tolerance: float
    # Minus the Jacobian of the rates, which serves for as long as the iteration converges fast.
    jacobian: np.ndarray
    # What the storage kernel wrote, and the same when the matrix was factorised.
    stored: np.ndarray
    # Rings of earlier states and amounts, and how long ago each was, newest first.
    states: np.ndarray
    amounts: np.ndarray
    ages: np.ndarray
    arrays: np.ndarray
    counters: np.ndarray
    memory: np.ndarray


def workspace(linear: Linear, storage: Block, tolerance: float) -> Bdf:
    size, states = len(storage.zeros), len(storage.live)
    return Bdf(
        linear,
        storage,
        tolerance,
        np.zeros(linear.matrix.size),
        np.zeros((3, size * (1 + states))),
        np.zeros((_KEPT, size)),
        np.zeros((_KEPT, size)),
        np.zeros(_KEPT),
        np.zeros((6, size)),
        np.zeros(5, np.int64),
        np.zeros(4),
    )


@helper
def _store(work: Bdf, u: np.ndarray, t: float) -> None:
    call(work.storage.kernels.advance, work.storage, u, work.stored[2], work.stored[0], 1.0, t)


@helper
def _share(work: Bdf, j: int, points: int, dt: float) -> float:
    """The weight of past point j in the polynomial through so many, at the end of the step."""
    share = 1.0
    for other in range(points):
        if other != j:
            share *= (dt + work.ages[other]) / (work.ages[other] - work.ages[j])
    return share


@helper
def _predict(work: Bdf, block: Block, past: np.ndarray, points: int, dt: float, out: np.ndarray) -> None:
    copy(block.zeros, out)
    for j in range(points):
        add_scaled(_share(work, j, points, dt), past[(work.counters[_HEAD] + j) % _KEPT], out)


@helper
def _remember(work: Bdf, block: Block, u: np.ndarray, step: Step) -> None:
    """Takes the last attempt into the past if it was accepted, and sets the order."""
    counters = work.counters
    if not step.accepted and not step.afresh:
        counters[_REJECTED] += 1
        if counters[_REJECTED] > 1:
            counters[_ORDER], counters[_SINCE] = max(1, counters[_ORDER] - 1), 0
        return
    if step.afresh:
        prepare(work.storage, 0.0)
        _store(work, u, step.t)
        copy(work.stored[0], work.arrays[_AMOUNT])
        counters[_COUNT], counters[_ORDER], counters[_SINCE], work.memory[_BEST] = 0, 1, 0, 1.0
    for j in range(_KEPT - 1, 0, -1):
        work.ages[j] = work.ages[j - 1] + work.memory[_DT]
    counters[_HEAD], counters[_COUNT] = (counters[_HEAD] + _KEPT - 1) % _KEPT, min(_KEPT, counters[_COUNT] + 1)
    copy(u, work.states[counters[_HEAD]])
    copy(work.arrays[_AMOUNT], work.amounts[counters[_HEAD]])
    counters[_SINCE] = counters[_SINCE] + 1 if work.memory[_BEST] == counters[_ORDER] else 0
    counters[_ORDER], counters[_REJECTED] = int(work.memory[_BEST]), 0
    if step.afresh or counters[_SINCE] % 4 == 1:
        measure(work.storage, work.arrays[_AMOUNT], step.afresh, np.bool_(True))


@helper
def _refactorise(work: Bdf, block: Block, leading: float) -> None:
    """matrix = leading * d(amount)/d(state) - Jacobian."""
    band, matrix, capacities = work.linear.band, work.linear.matrix, work.stored[1]
    (states, lanes), volume = block.scale.shape, block.live.shape[1]
    copy(work.jacobian, matrix.reshape(-1))
    for j in range(len(capacities)):
        capacities[j] = work.stored[0, j] if abs(work.stored[0, j]) < 1e300 else 0.0
    for row in range(len(band.node)):
        node = band.node[row] - band.state[row] * volume
        for state in range(states):
            column, at = band.row[state * volume + node], ((1 + band.state[row]) * states + state) * volume + node
            for lane in range(lanes * (column >= 0)):
                matrix[row, column - row + band.below, lane] += leading * capacities[at * lanes + lane]
    factorise(work.linear, block)
    work.memory[_FACTORED] = leading


@helper
def _times_capacity(work: Bdf, block: Block, factor: float, change: np.ndarray, out: np.ndarray) -> None:
    states, size = len(block.live), len(out) // len(block.live)
    copy(block.zeros, out)
    for row in range(states):
        for column in range(states):
            target, source = out[row * size :], change[column * size :]
            capacities = work.stored[1, ((1 + row) * states + column) * size :]
            for j in range(size):
                target[j] += factor * capacities[j] * source[j]


@helper
def _hold_back(work: Bdf, block: Block, new: np.ndarray, leading: float, t: float, wanted: float) -> None:
    """Where a node's amount overshot what the linear model foresaw, bisects its move until the two agree.

    From a dry or a saturated cell, where the amount is flat, Newton's step would overshoot by any distance. What the
    node exchanges with its neighbours counts too, so one that stores nothing keeps its move.
    """
    band, lanes = work.linear.band, block.scale.shape[1]
    change, amount, gain = work.arrays[_CHANGE], work.arrays[_AMOUNT], work.arrays[_GAIN]
    # How far each node has been moved back, and its last move; that is 0 once it may stay.
    back, stride = work.arrays[_PREDICTED], work.arrays[_SPARE]
    copy(block.zeros, back)
    copy(change, stride)
    for bisection in range(60):
        _store(work, new, t)
        moved = 0
        for row in range(len(band.node)):
            for lane in range(lanes):
                j = np.uint64(band.node[row] * lanes + lane)
                exchange = abs(work.jacobian[np.uint64((row * band.width + band.below) * lanes + lane)]) / leading
                excess = (work.stored[0, j] - amount[j] - exchange * back[j]) * (1.0 if change[j] > 0 else -1.0)
                allowed = (0.01 if bisection else 1.0) * (abs(gain[j]) + exchange * abs(change[j] - back[j]))
                allowed += _ROUNDING * abs(amount[j]) + wanted * work.storage.scale[band.state[row], lane]
                if stride[j] != 0.0 and (excess > allowed or (bisection > 0 and excess < -allowed)):
                    stride[j] = math.copysign(0.5 * stride[j], change[j] * excess)
                    new[j], back[j] = new[j] - stride[j], back[j] + stride[j]
                    moved += 1
                else:
                    stride[j] = 0.0
        if not moved:
            return


@helper
def _stop_past_zero(new: np.ndarray, change: np.ndarray) -> bool:
    """Shortens each move that has crossed zero, where the slope of a law may jump or be infinite. Says if one did."""
    has_crossed = False
    for j in range(len(new)):
        if new[j] * (new[j] - change[j]) < 0.0:
            new[j], change[j], has_crossed = 0.01 * new[j], change[j] - 0.99 * new[j], True
    return has_crossed


@helper
def _beyond_rounding(work: Bdf, block: Block, change: np.ndarray, leading: float) -> float:
    """The size of a change, without the nodes where the amount sets the state and is too coarse to show it.

    So it is when a state rises from 0 and its amount, such as exp(u), does not.
    """
    band, left = work.linear.band, work.arrays[_SPARE]
    (states, lanes), volume = block.scale.shape, block.live.shape[1]
    copy(change, left)
    for row in range(len(band.node)):
        own = (1 + band.state[row]) * states * volume + band.node[row]
        for lane in range(lanes):
            j, capacity = band.node[row] * lanes + lane, abs(work.stored[1, own * lanes + lane])
            exchange = abs(work.jacobian[(row * band.width + band.below) * lanes + lane]) / leading
            if capacity > exchange and capacity * abs(change[j]) < _ROUNDING * abs(work.stored[0, j]):
                left[j] = 0.0
    return relative_size(block, left)


@helper
def _iterate(work: Bdf, block: Block, new: np.ndarray, step: Step, leading: float) -> bool:
    """Newton's method from `new`. Gives whether it converged."""
    change, amount, gain, t = work.arrays[_CHANGE], work.arrays[_AMOUNT], work.arrays[_GAIN], step.t + step.dt
    is_stale, previous, ratio = step.afresh or work.counters[_REJECTED] > 0, np.inf, 1.0
    # Where the state is recorded, it must give back its amount to rounding.
    wanted = _ROUNDING if step.is_recorded else 0.1 * work.tolerance
    is_narrow, mismatch = work.linear.band.width <= _NARROW, 0.0
    _store(work, new, t)
    patience = 30 if step.is_recorded or not step.accepted else 6
    for iteration in range(30):
        if iteration >= patience:
            break
        if is_stale:
            differentiate(work.linear, block, new, change, t, work.jacobian, _NEAR_ZERO)
        is_due = not iteration or mismatch > work.tolerance
        if is_stale or (is_due and (is_narrow or abs(leading / work.memory[_FACTORED] - 1) > 0.2)):
            _refactorise(work, block, leading)
        copy(work.stored[0], amount)
        for j in range(len(new)):
            gain[j] = -leading * amount[j] - work.arrays[_EARLIER, j]
        advance(block, new, gain, gain, 1.0, t)
        copy(block.zeros, change)
        solve(work.linear, block, gain, change)
        # The amounts that balance the linear model's fluxes exactly, however far it is from the true one.
        _times_capacity(work, block, work.memory[_FACTORED] / leading, change, gain)
        add_scaled(1.0, gain, amount)
        add_scaled(1.0, change, new)
        size = relative_size(block, change)
        has_crossed = iteration > 1 and _stop_past_zero(new, change)
        if has_crossed:
            # A shorter step would not help here, and a full cell turns what is left over into a spike of pressure.
            patience, wanted = 30, min(wanted, 1e-3 * work.tolerance)
        _hold_back(work, block, new, leading, t, wanted)
        for j in range(len(new)):
            gain[j] = work.stored[0, j] - amount[j]
        mismatch, ratio = relative_size(work.storage, gain), size / previous
        # A Jacobian ages, so the ratio that was last seen is trusted less with each step.
        ratio = work.memory[_RATIO] = (
            ratio if iteration else 0.5 if is_stale else min(0.5, 0.01 + 1.5 * work.memory[_RATIO])
        )
        left = max(size * min(1.0, ratio / max(1 - ratio, 0.01)), mismatch)
        has_stalled = ratio > 0.5 and is_stale and mismatch < 0.1 * work.tolerance
        has_stalled = has_stalled and _beyond_rounding(work, block, change, leading) < 0.1 * work.tolerance
        if left <= wanted or has_stalled or block.abandoned[0]:
            return True
        if is_stale and ratio > 0.9:
            # Across a kink, whole steps can go back and forth for ever.
            add_scaled(-0.5, change, new)
            _store(work, new, t)
        is_stale, previous = has_crossed or (iteration > 0 and ratio > 0.2), size
    return False


@helper
def _best_order(work: Bdf, block: Block, new: np.ndarray, dt: float) -> int:
    """The order, at most one away, whose error would have been the least."""
    order, spare = work.counters[_ORDER], work.arrays[_SPARE]
    best, least = order, np.inf
    for trial in range(max(1, order - 1), min(order + 2, _HIGHEST + 1, work.counters[_COUNT])):
        _predict(work, block, work.states, trial + 1, dt, spare)
        add_scaled(-1.0, new, spare)
        size = relative_size(block, spare) * dt / (dt + work.ages[trial])
        if size < least:
            best, least = trial, size
    return best


@stepper(Bdf)
def _attempt(
    work: Bdf, block: Block, u: np.ndarray, new: np.ndarray, error: np.ndarray, step: Step
) -> tuple[float, float]:
    _remember(work, block, u, step)
    counters, dt, earlier, predicted = work.counters, step.dt, work.arrays[_EARLIER], work.arrays[_PREDICTED]
    order, leading = counters[_ORDER], 0.0
    points = min(order + 1, counters[_COUNT])
    _predict(work, block, work.states, points, dt, new)
    copy(block.zeros, earlier)
    for j in range(order):
        leading += 1.0 / (dt + work.ages[j])
        add_scaled(
            -_share(work, j, order, dt) / (dt + work.ages[j]), work.amounts[(counters[_HEAD] + j) % _KEPT], earlier
        )
    converged = _iterate(work, block, new, step, leading)
    # The amounts change smoothly where the states may not. Through the step's own matrix their error becomes that of
    # the states, and a second pass leaves out what follows at once from the rest, as a saturated soil's pressure does.
    _predict(work, block, work.amounts, points, dt, predicted)
    factor = leading * dt / (dt + work.ages[points - 1])
    for j in range(len(new)):
        amount = work.arrays[_AMOUNT, j]
        # No shorter step would remove the amount's own rounding.
        error[j] = 0.0 if abs(amount - predicted[j]) < _ROUNDING * abs(amount) else factor * (amount - predicted[j])
    solve(work.linear, block, error, predicted)
    _times_capacity(work, block, work.memory[_FACTORED], predicted, error)
    solve(work.linear, block, error, error)
    for j in range(len(new) * (not converged)):
        error[j] = abs(error[j]) + 100.0 * abs(work.arrays[_CHANGE, j])
    is_due = counters[_SINCE] > order and counters[_SINCE] % 3 == (order + 1) % 3
    work.memory[_DT], work.memory[_BEST] = dt, _best_order(work, block, new, dt) if is_due else order
    return 1.0, order + 1.0
