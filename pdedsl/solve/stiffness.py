"""Stable steps and stiffness, from the equations frozen at a state."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.language.calculus import Jet
from pdedsl.lowering.stability import Coupling, linearise
from pdedsl.lowering.system import System
from pdedsl.solve.grid import Grid
from pdedsl.solve.parameters import Layout

_PHASES = np.pi * np.array([1 / 64, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1])


@dataclass(frozen=True)
class Frozen:
    """The least and greatest value of each coupling over the grid, as (coupling, signal)."""

    couplings: tuple[Coupling, ...]
    low: np.ndarray
    high: np.ndarray
    states: int

    @classmethod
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
        """`pooled` takes all signals as one, which bounds each of them at a fraction of the cost."""
        couplings = tuple(coupling for coupling in linearise(system) if sum(coupling.orders) >= least_order)
        values = layout.unpack(parameters, len(grid.axes)) | grid.mesh
        for jet in set().union(*(coupling.value.atoms(Jet) for coupling in couplings)):
            values[jet.name] = state[:, system.parts.index(jet.field)]
            for name in jet.along:
                axis = [axis.name for axis in grid.axes].index(name)
                values[jet.name] = np.gradient(values[jet.name], grid.spacings[axis], axis=1 + axis)
        low = np.full((len(couplings), 1 if pooled else len(state)), np.inf)
        high = -low
        for time in times[:1] if system.autonomous else np.linspace(times[0], times[-1], 7):
            values["t"] = np.float64(time)
            for k, value in enumerate(numpy_function(tuple(c.value for c in couplings))(values)):
                value = np.reshape(value, (len(value) if np.ndim(value) and not pooled else 1, -1))
                value = value if np.isfinite(value).all() else np.nan_to_num(value, posinf=0, neginf=0)
                low[k], high[k] = np.minimum(low[k], value.min(axis=1)), np.maximum(high[k], value.max(axis=1))
        return cls(couplings, low, high, len(system.parts))

    def spectrum(self, spacings: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The least damping, the most damping and the frequency of grid waves, each (state, signal, wave)."""
        least, most, turning = np.zeros((3, self.states, self.low.shape[1], len(_PHASES)))
        coupled = np.zeros((self.states, *least.shape))
        for coupling, low, high in zip(self.couplings, self.low[:, :, None], self.high[:, :, None], strict=True):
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
        for row in range(self.states):
            here = [k for k, coupling in enumerate(self.couplings) if coupling.row == row]
            for axis, spacing in enumerate(spacings):
                pure = {k: c.orders[axis] for k in here if (c := self.couplings[k]).orders[axis] == sum(c.orders)}
                own = {order: k for k, order in pure.items() if self.couplings[k].column == row}
                carriers = [own[1]] if 1 in own else [k for k, order in pure.items() if order == 1 and 2 not in own]
                if carriers and max(pure.values()) <= 2:
                    speed = np.maximum(-self.low[carriers], self.high[carriers]).max(axis=0)
                    spread = abs(self.high[own[2]]) if 2 in own else 0.0
                    worst = max(worst, float((speed * spacing / (spread + 1e-12 * speed * spacing + 1e-300)).max()))
        return worst
