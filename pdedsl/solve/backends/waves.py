"""Sets up the exponential stepper for a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from pdedsl.lowering.spectral import Item, SpectralForm
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.time.exponential import Exponential, Items, Steady
from pdedsl.solve.time.fourier import as_stored, make_plan, wave_shape


def exponential_workspace(form: SpectralForm, grid: Grid, lanes: int) -> Exponential:
    is_complex = any(state.parts == 2 for state in form.states)
    shape, plan = wave_shape(grid.counts, is_complex), make_plan(grid.counts, lanes, is_complex)
    size = math.prod(shape) * lanes

    def symbol(along: tuple[str, ...]) -> np.ndarray:
        """What the derivative multiplies each wave by."""
        factors = []
        for axis, count, kept, spacing in zip(grid.axes, grid.counts, shape, grid.spacings, strict=True):
            order = along.count(axis.name)
            factors.append((2j * np.pi * np.fft.fftfreq(count, spacing)[:kept]) ** order)
            if order % 2 and count % 2 == 0:  # The shortest wave has no slope at the nodes.
                factors[-1][count // 2] = 0
        return np.repeat(as_stored(reduce(np.multiply.outer, factors)), lanes)

    def items(entries: Sequence[Item], scale: float) -> Items:
        symbols = np.reshape([scale * symbol(entry.along) for entry in entries], (len(entries), size))
        table = np.array([(entry.state, entry.first, entry.parts) for entry in entries], np.int64).reshape(-1, 3)
        return Items(table, np.stack([symbols.real, symbols.imag], axis=1))

    nodes = np.zeros((3, max(len(form.scheme.inputs), len(form.scheme.rates)) * grid.size * lanes))
    is_steady = np.array([form.scheme.system.states[state.first].algebraic for state in form.states])
    steady = Steady(
        is_steady,
        items([jet for jet in form.jets if form.sources and not is_steady[jet.state]], 1 / grid.size),
        items(form.sources, 1),
        items(form.driven, 1),
        np.array(form.drives, np.int64),
        np.zeros((len(form.driven), 2, size)),
        np.zeros((len(form.states) * is_steady.any(), 2, size)),
    )
    parts = (
        items(form.states, 1 / grid.size),
        items(form.jets, 1 / grid.size),
        items(form.terms, 1),
        items(form.linear, 1),
    )
    waves, factors = (np.zeros((slots, len(form.states), 2, size)) for slots in (9, 7))
    is_timed = not form.scheme.system.autonomous
    return Exponential(plan, *parts, steady, is_timed, waves, factors, nodes, np.zeros(1))
