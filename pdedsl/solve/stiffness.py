"""Stable steps and stiffness, from the equations frozen at a state."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.language.calculus import TIME, Jet
from pdedsl.lowering.stability import Coupling, linearise
from pdedsl.lowering.system import System, as_real
from pdedsl.lowering.transport import waves_along
from pdedsl.solve.parameters import Layout
from pdedsl.solve.space.grid import Grid

_PHASES = np.pi * np.array([1 / 64, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1])


@dataclass(frozen=True)
class Frozen:
    """The least and greatest value of each coupling over the grid, as (coupling, signal)."""

    couplings: tuple[Coupling, ...]
    low: np.ndarray
    high: np.ndarray
    states: int
    # On a graded grid, (axis, signal): the largest cell Péclet number at any one node, for each unit of spacing.
    steepness: np.ndarray | None = None

    @classmethod
    @np.errstate(all="ignore")
    def at(
        cls,
        system: System,
        layout: Layout,
        grid: Grid,
        parameters: np.ndarray,
        state: np.ndarray,
        times: np.ndarray,
        pooled: bool = False,
        least_order: int = 0,
    ) -> Frozen:
        """`pooled` takes all signals as one, which bounds each of them at a fraction of the cost.

        On a graded grid each value is scaled to what would act alike on cells of the grid's even spacing.
        """
        couplings = tuple(coupling for coupling in linearise(system) if sum(coupling.orders) >= least_order)
        rows, formulas = 1 if pooled else len(state), tuple(coupling.value for coupling in couplings)
        low, steepness = np.full((len(couplings), rows), np.inf), np.zeros((len(grid.axes), rows))
        high = -low
        for values in evaluated(formulas, system, layout, grid, parameters, state, times):
            if grid.graded:
                values = [value * _fineness(grid, c.orders) for c, value in zip(couplings, values, strict=True)]
            for k, value in enumerate(values):
                value = _by_signal(value, pooled)
                low[k], high[k] = np.minimum(low[k], value.min(axis=1)), np.maximum(high[k], value.max(axis=1))
            for axis, carriers, diffuser in _flows(couplings, len(grid.axes)) if grid.graded else ():
                spread = 0.0 if diffuser is None else abs(values[diffuser])
                for k in carriers:
                    ratio = abs(values[k]) / (spread + 1e-12 * abs(values[k]) * grid.spacings[axis] + 1e-300)
                    steepness[axis] = np.maximum(steepness[axis], _by_signal(ratio, pooled).max(axis=1))
        return cls(couplings, low, high, len(system.parts), steepness if grid.graded else None)

    def joined(self, other: Frozen) -> Frozen:
        """With the other's signals after its own."""
        low, high = np.hstack([self.low, other.low]), np.hstack([self.high, other.high])
        if self.steepness is None or other.steepness is None:
            return Frozen(self.couplings, low, high, self.states)
        return Frozen(self.couplings, low, high, self.states, np.hstack([self.steepness, other.steepness]))

    def growth(self) -> float:
        """The fastest rate at which a state feeds itself."""
        own = [k for k, c in enumerate(self.couplings) if c.row == c.column and not any(c.orders)]
        return float(self.high[own].max(initial=0))

    def spectrum(self, spacings: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The least damping, the most damping and the frequency of grid waves, each (state, signal, wave)."""
        least, most, turning = np.zeros((3, self.states, self.low.shape[1], len(_PHASES)))
        coupled = np.zeros((self.states, *least.shape))
        for coupling, low, high in zip(self.couplings, self.low[:, :, None], self.high[:, :, None], strict=True):
            if coupling.is_steady:
                continue
            symbol = np.ones(len(_PHASES))
            for order, spacing in zip(coupling.orders, spacings, strict=True):
                symbol *= (
                    (2 * np.sin(_PHASES / 2)) ** (order - order % 2) * np.sin(_PHASES) ** (order % 2) / spacing**order
                )
            size, row = np.maximum(-low, high) * symbol, coupling.row
            if row != coupling.column:
                coupled[row, coupling.column] += size
            elif sum(coupling.orders) % 2:
                turning[row] += size
            elif any(order % 2 for order in coupling.orders):
                most[row] += size
            else:
                weakest, strongest = (low, high) if sum(coupling.orders) % 4 else (-high, -low)
                least[row] += weakest * symbol
                most[row] += strongest * symbol
        turning += np.sqrt(coupled * coupled.swapaxes(0, 1)).sum(axis=1)
        return least, most, turning

    def transits(self, grid: Grid, horizon: float) -> float:
        """How often the longest wave crosses the domain before it dies away or the time is over."""
        # On these cells the lowest phase is half a wave over the domain. A graded grid's values are its finest cell's.
        cells = zip(grid.spacings, grid.counts, grid.widths, strict=True)
        spacings = tuple(n * h * _PHASES[0] / np.pi * h / np.min(widths) for h, n, widths in cells)
        _, damping, frequency = (part[..., 0].max(axis=0) for part in self.spectrum(spacings))
        return float((frequency / np.pi * horizon / (1 + damping * horizon / 2)).max())

    def euler_step(self, spacings: tuple[float, ...], horizon: float) -> np.ndarray:
        """The longest FTCS step under which no wave grows by more than e^0.5 of its own accord over the horizon."""
        least, most, turning = self.spectrum(spacings)
        with np.errstate(divide="ignore"):
            limits = [(2 * d + 1 / horizon) / (d**2 + turning**2) for d in (least.clip(0), most.clip(0))]
        return np.minimum(*limits).min(axis=(0, 2))

    def ill_posed(self, anywhere: bool = False) -> np.ndarray:
        """The signals in which a state's own highest even derivative amplifies short waves everywhere, or
        `anywhere`.
        """
        bad = np.zeros(self.low.shape[1], bool)
        low, high = (self.high, self.low) if anywhere else (self.low, self.high)
        for row in range(self.states):
            own = [
                k for k, c in enumerate(self.couplings) if c.row == c.column == row and max(c.orders) == sum(c.orders)
            ]
            order = max((sum(self.couplings[k].orders) // 2 * 2 for k in own), default=0)
            for k in own:
                if order and sum(self.couplings[k].orders) == order:
                    bad |= high[k] < 0 if order % 4 else low[k] > 0
        return bad

    def peclet(self, spacings: tuple[float, ...]) -> float:
        """The largest cell Péclet number among states with no derivative above the second."""
        worst = 0.0
        for axis, carriers, diffuser in _flows(self.couplings, len(spacings)):
            if diffuser is None and any(self.couplings[k].value.has(Jet) for k in carriers):
                return np.inf  # Whatever the speed is now, nothing would damp it later.
            speed = np.maximum(-self.low[carriers], self.high[carriers]).max(axis=0) * spacings[axis]
            spread = 0.0 if diffuser is None else abs(self.high[diffuser])
            numbers = speed / (spread + 1e-12 * speed + 1e-300)
            worst = max(worst, (numbers if self.steepness is None else self.steepness[axis] * spacings[axis]).max())
        return float(worst)


@lru_cache(maxsize=64)
def _flows(couplings: tuple[Coupling, ...], axes: int) -> list[tuple[int, list[int], int | None]]:
    """For each state that is carried along an axis: that axis, the couplings that carry it, and the one that
    diffuses it.
    """
    flows = []
    for row, axis in itertools.product(sorted({c.row for c in couplings if not c.is_steady}), range(axes)):
        pure = {k: c.orders[axis] for k, c in enumerate(couplings) if c.row == row and c.orders[axis] == sum(c.orders)}
        own = {order: k for k, order in pure.items() if couplings[k].column == row}
        carriers = [own[1]] if 1 in own else [k for k, order in pure.items() if order == 1 and 2 not in own]
        if carriers and max(pure.values()) <= 2:
            flows.append((axis, carriers, own.get(2)))
    return flows


def crossing_rates(
    system: System, layout: Layout, grid: Grid, parameters: np.ndarray, state: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """For each axis, the most cells that a wave crosses in unit time."""
    axes, speeds = _speeds(system)
    rates = np.zeros(len(grid.axes))
    for values in evaluated(speeds, system, layout, grid, parameters, state, times):
        for axis, speed in zip(axes, values, strict=True):
            scaled = speed * _fineness(grid, tuple(int(k == axis) for k in range(len(rates))))
            rates[axis] = max(rates[axis], _by_signal(scaled, True).max() / grid.spacings[axis])
    return rates


@lru_cache(maxsize=64)
def _speeds(system: System) -> tuple[list[int], tuple[sp.Expr, ...]]:
    waves = [(axis, wave) for axis in range(len(system.axes)) for wave in waves_along(as_real(system), axis)]
    return [axis for axis, _ in waves], tuple(wave.speed for _, wave in waves)


def evaluated(
    formulas: tuple[sp.Expr, ...],
    system: System,
    layout: Layout,
    grid: Grid,
    parameters: np.ndarray,
    state: np.ndarray,
    times: np.ndarray,
) -> Iterator[Sequence[np.ndarray]]:
    """The formulas at the state, at each of a few times."""
    values = layout.unpack(parameters, len(grid.axes)) | grid.mesh
    for jet in _jets(formulas):
        values[jet.name] = state[:, system.parts.index(jet.field)]
        for name in jet.along:
            axis = [axis.name for axis in grid.axes].index(name)
            spacing = grid.coordinates[axis] if axis in grid.graded else grid.spacings[axis]
            values[jet.name] = np.gradient(values[jet.name], spacing, axis=1 + axis)
    for time in np.linspace(times[0], times[-1], 7) if _is_timed(formulas) else times[:1]:
        yield numpy_function(formulas)(values | {"t": np.float64(time)})


@lru_cache(maxsize=256)
def _jets(formulas: tuple[sp.Expr, ...]) -> set[Jet]:
    return set().union(*(formula.atoms(Jet) for formula in formulas))


@lru_cache(maxsize=256)
def _is_timed(formulas: tuple[sp.Expr, ...]) -> bool:
    return any(formula.has(TIME) for formula in formulas)


def _fineness(grid: Grid, orders: tuple[int, ...]) -> np.ndarray | float:
    """By how much a derivative of these orders acts more strongly than on even cells."""
    if not grid.graded:
        return 1.0
    factors = [(spacing / widths) ** k for spacing, widths, k in zip(grid.spacings, grid.widths, orders, strict=True)]
    return reduce(np.multiply.outer, factors)[None]


def _by_signal(value: np.ndarray, pooled: bool) -> np.ndarray:
    value = np.reshape(value, (len(value) if np.ndim(value) and not pooled else 1, -1))
    return value if np.isfinite(value).all() else np.nan_to_num(value, posinf=0, neginf=0)
