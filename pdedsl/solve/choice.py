"""Chooses the scheme and the stepper for a grid, from the symbolic form and the stiffness."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import cast, get_args

import numpy as np
import sympy as sp

from pdedsl.errors import InputError
from pdedsl.language.calculus import TIME, Apply, Diff, Jet, at_zero
from pdedsl.lowering.closures import is_mirror
from pdedsl.lowering.poles import saturating_divisors
from pdedsl.lowering.scheme import as_supplies
from pdedsl.lowering.seepage import seeping_terms, without_seepage
from pdedsl.lowering.spectral import spectral_form
from pdedsl.lowering.stability import is_dissipative, linearise
from pdedsl.lowering.system import System, as_real
from pdedsl.lowering.transport import bare_densities, waves_along, with_floor
from pdedsl.solve.backends.devices import CPU, Placement
from pdedsl.solve.finite import FiniteSolver
from pdedsl.solve.parameters import Layout
from pdedsl.solve.solution import Resolution, Stepper
from pdedsl.solve.space.grading import Gradings
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.stiffness import Frozen, crossing_rates, evaluated
from pdedsl.solve.survey import UNSURVEYED, Survey
from pdedsl.solve.time.events import Calendar, frames_per_step

SCHEMES = (*get_args(Stepper), "upwind")
# By number of axes: where refinement of an undeclared grid ends.
MOST_COUNT = {1: 8192, 2: 256, 3: 64}
# Work under this takes a millisecond, which no other stepper's compilation would repay.
_TRIFLE = 3e6
# After the usual scheme come order 2 with upwinding, order 1, and last backward differences.
_FIRST_ORDER, FALLBACKS = 2, 3
_WIDEST_BAND = 300
_PATIENCE = 30_000
_COURANT = 1.0
# The longest explicit step, times the spectral radius.
_STABLE = 3.0
# And times the frequency of a wave that nothing damps.
_STABLE_TURNING = 1.0
# Centred differences oscillate from a cell Péclet number of 2 on, which round numbers may hit exactly.
RESOLVED = 2 - 1e-6
# The cost of solving the steady equations, in evaluations of the rate.
_STEADY_SOLVE = 30

_grid = lru_cache(maxsize=64)(Grid)


@dataclass(frozen=True)
class Chooser:
    """`step` is the declared step, and `scheme` the one that the user named. `inputs` are the functions that come
    from samples, and `start_formulas` the starts that a formula gives.
    """

    system: System
    layout: Layout
    step: float | None = None
    scheme: str | None = None
    rough: frozenset[str] = frozenset()
    placement: Placement = CPU
    inputs: frozenset[str] = frozenset()
    start_formulas: tuple[sp.Expr, ...] = ()

    @property
    def grid_is_declared(self) -> bool:
        return all(axis.count for axis in self.system.axes)

    @property
    def takes_euler_steps(self) -> bool:
        if self.scheme or not self.step:
            return self.scheme == "ftcs"
        is_unbounded = any(axis.is_unbounded for axis in self.system.axes)
        return is_dissipative(self.system) and not (self._has_balance or is_unbounded or self.system.readings)

    @property
    def _has_balance(self) -> bool:
        return any(state.balance for state in self.system.states)

    @property
    def _has_profile_readings(self) -> bool:
        """Those that vary along an axis are left out of the Jacobian, which only a stepper that iterates can bear."""
        return any(reading.axes for reading in self.system.readings)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.system, self.layout, self.inputs)

    def patience(self, times: np.ndarray) -> int:
        """The steps after which a solve is more likely stuck than long, unless its waves need them."""
        return _PATIENCE + 20 * len(times)

    def grid(self, counts: tuple[int, ...], gradings: Gradings = ()) -> Grid:
        return _grid(self.system.axes, counts, gradings)

    def solver(self, resolution: Resolution) -> FiniteSolver:
        return FiniteSolver(self.system, self.layout, resolution, self.calendar, self.rough, self.placement)

    def choose(
        self, counts: tuple[int, ...], parameters: np.ndarray, start: np.ndarray, times: np.ndarray, tolerance: float,
        survey: Survey = UNSURVEYED, fallback: int = 0, is_final: bool = False,
    ) -> Resolution:  # fmt: skip
        """The cheapest stable way to solve on this grid, or a `fallback` from that. A grid that `is_final` will not be
        refined until diffusion resolves the flow.
        """
        self._check_scheme()
        grid, horizon = self.grid(counts, survey.gradings), float(times[-1] - times[0]) or 1.0
        resolution = Resolution(
            counts, "ftcs", 2, False, self.step or np.inf, tolerance / 30, survey.gradings, fallback
        )
        if self.takes_euler_steps and not fallback:
            return resolution if self.step else replace(resolution, step=horizon * min(0.01, 10 * tolerance))
        frozen = self.frozen(grid, parameters, start, times, survey)
        resolution = replace(resolution, positive=self._positive_divisors(grid, parameters, start, times))
        scheme = None if fallback else self.scheme
        if fallback or self._has_balance:
            upwind = self._carries
        else:
            upwind = scheme == "upwind" or (
                scheme != "exponential" and frozen.peclet(self._finest(grid, is_final)) > RESOLVED and self._carries
            )
        # On a declared grid the scheme is part of the model, so it must not depend on which signals are in the batch.
        is_spectral = not (scheme or fallback or grid.graded or self._has_balance) and spectral_form(self.system)
        if (
            is_spectral
            and not (upwind and self.steepens and not self.grid_is_declared)
            and not _amplifies_rounding(frozen, start, horizon, tolerance)
        ):
            scheme = "exponential"
        if scheme == "exponential":
            return replace(resolution, stepper="exponential")
        is_plain = not (upwind or fallback or survey.is_fragile or grid.graded or any(axis.count for axis in grid.axes))
        accuracy = 4 if is_plain and self.is_smooth() else 1 if fallback == _FIRST_ORDER and upwind else 2
        resolution = replace(resolution, accuracy=accuracy, upwind=upwind, floor=self._floor(start) if upwind else 0.0)
        named = cast(Stepper | None, "bdf" if fallback == FALLBACKS else None if scheme == "upwind" else scheme)
        if self._has_balance and named in (None, "implicit"):
            named = "bdf"
        stepper = named or self._cheapest(resolution, frozen, grid, times, len(start))
        resolution = replace(
            resolution, stepper="bdf" if stepper == "implicit" and self._has_profile_readings else stepper
        )
        if upwind and resolution.stepper == "explicit":
            # A front is never smooth enough for a tight error estimate; the Courant number sets the step instead.
            crossings = crossing_rates(
                with_floor(self.system, resolution.floor), self.layout, grid, parameters, start, times
            )
            if survey.reached and survey.reached.grid.graded == grid.graded:
                crossings = np.maximum(crossings, survey.reached.crossings * counts)
            courant = _COURANT / (crossings.sum() + 1e-300)
            return replace(resolution, step=min(resolution.step, courant), tolerance=tolerance)
        return resolution

    def frozen(
        self, grid: Grid, parameters: np.ndarray, start: np.ndarray, times: np.ndarray, survey: Survey
    ) -> Frozen:
        """The equations linearised at the start, and at the states that the survey reached."""
        frozen = Frozen.at(self.system, self.layout, grid, parameters, start, times)
        if survey.reached and survey.reached.grid.graded == grid.graded:
            return frozen.joined(survey.reached.frozen)
        return frozen

    def _finest(self, grid: Grid, is_final: bool) -> tuple[float, ...]:
        """The spacings at which the flow must be resolved for centred differences to serve."""
        if grid.graded:
            return grid.spacings
        most = [4 * n if is_final else MOST_COUNT[len(grid.counts)] // 2 for n in grid.counts]
        return tuple(
            h * n / (a.count or m) for a, h, n, m in zip(grid.axes, grid.spacings, grid.counts, most, strict=True)
        )

    @cached_property
    def steepens(self) -> bool:
        """Whether a state's speed depends on that state, so that a smooth start can end in a shock."""
        parts = self.system.parts
        own = [c for c in linearise(self.system) if c.row == c.column and sum(c.orders) == 1]
        return any(coupling.value.has(Jet.of(parts[coupling.row])) for coupling in own)

    @cached_property
    def slow_calls(self) -> int:
        """How many functions in the rates take far longer than a product does."""
        rates = [state.rate for state in as_supplies(self.system).states]
        calls = {call for rate in rates for call in rate.atoms(sp.exp, sp.log, sp.tanh, sp.Pow) if call.has(Jet)}
        return sum(not (call.is_Pow and call.exp.is_Integer) for call in calls)

    @cached_property
    def has_shocks(self) -> bool:
        """Whether some wave has no diffusion at all, so that no grid resolves its fronts."""
        system = as_real(as_supplies(self.system))
        waves = [wave for axis in range(len(system.axes)) for wave in waves_along(system, axis)]
        return any(member.diffusivity == 0 for wave in waves for member in wave.members.values())

    def _positive_divisors(
        self, grid: Grid, parameters: np.ndarray, start: np.ndarray, times: np.ndarray
    ) -> tuple[sp.Expr, ...]:
        if not (divisors := saturating_divisors(self.system)):
            return ()
        values = next(evaluated(divisors, self.system, self.layout, grid, parameters, start, times))
        return tuple(divisor for divisor, value in zip(divisors, values, strict=True) if np.all(value > 0))

    def _floor(self, start: np.ndarray) -> float:
        rows = [self.system.parts.index(name) for name in bare_densities(as_real(as_supplies(self.system)))]
        return 10.0 ** round(math.log10(abs(start[:, rows]).max() or 1) - 9) if rows else 0.0

    @cached_property
    def _carries(self) -> bool:
        """Whether there is anything to upwind."""
        system = without_seepage(as_real(as_supplies(self.system)))
        return any(waves_along(system, axis) for axis in range(len(system.axes)))

    def fallback_method(self, fallback: int, failed: Resolution) -> tuple[bool, int, bool] | None:
        """`Resolution.method` of that fallback; None where it would take far longer than the solve that failed."""
        if (
            fallback == FALLBACKS
            and math.prod(failed.counts) / max(failed.counts) * len(self.system.parts) > _WIDEST_BAND
        ):
            return None
        is_first_order = fallback == _FIRST_ORDER and self._carries
        return fallback == FALLBACKS or self._has_balance, 1 if is_first_order else 2, self._carries

    def rough_choices(
        self, counts: tuple[int, ...], parameters: np.ndarray, start: np.ndarray, times: np.ndarray, tolerance: float,
        survey: Survey,
    ) -> Iterator[Resolution]:  # fmt: skip
        """Resolutions with no fixed step, to try in turn on a grid that is not refined."""
        free = replace(self, step=None, scheme=None if self.scheme == "ftcs" else self.scheme)
        first = free.choose(counts, parameters, start, times, tolerance, survey, is_final=True)
        yield first
        for fallback in range(1, FALLBACKS + 1):
            if self.fallback_method(fallback, first) not in (None, first.method):
                yield free.choose(counts, parameters, start, times, tolerance, survey, fallback)

    def frequency(self, resolution: Resolution, parameters: np.ndarray, start: np.ndarray, times: np.ndarray) -> float:
        """Of the fastest wave on the grid, where it is not damped."""
        if is_dissipative(self.system) or resolution.stepper == "exponential":
            return 0.0
        grid = self.grid(resolution.counts, resolution.gradings)
        frozen = Frozen.at(self.system, self.layout, grid, parameters, start, times, pooled=True)
        return float(frozen.spectrum(grid.spacings)[2].max()) * (resolution.stepper == "explicit")

    def restep(
        self, resolution: Resolution, parameters: np.ndarray, start: np.ndarray, times: np.ndarray
    ) -> Resolution:
        """The same grid with the stepper that suits these coefficients, which a fit keeps changing."""
        if self.scheme or resolution.upwind or resolution.stepper in ("ftcs", "exponential", "bdf"):
            return resolution
        grid = self.grid(resolution.counts, resolution.gradings)
        frozen = Frozen.at(self.system, self.layout, grid, parameters, start, times, pooled=True)
        return replace(resolution, stepper=self._cheapest(resolution, frozen, grid, times, len(start)))

    def differentiable(
        self, resolution: Resolution, parameters: np.ndarray, start: np.ndarray, times: np.ndarray
    ) -> Resolution:
        """With steps that a change of any shape can follow."""
        if resolution.stepper != "explicit":
            return resolution
        # Only an implicit step carries a change through the steady equations.
        if self.system.is_constrained:
            return replace(resolution, stepper="implicit")
        # A smooth solution can take unstable steps for a while, and a rough change would blow up on them.
        grid = self.grid(resolution.counts, resolution.gradings)
        frozen = Frozen.at(self.system, self.layout, grid, parameters, start, times, pooled=True)
        _, damping, frequency = frozen.spectrum(grid.spacings)
        radius = _radius(
            damping, frequency * (1 if resolution.upwind else _STABLE / _STABLE_TURNING), resolution.accuracy
        )
        # Rounded, so that nearby values share a solver.
        return replace(
            resolution, step=min(resolution.step, 1.1 ** math.floor(math.log(_STABLE / (radius + 1e-300), 1.1)))
        )

    def robust(
        self, counts: tuple[int, ...], parameters: np.ndarray, start: np.ndarray, times: np.ndarray, survey: Survey
    ) -> Resolution:
        """A rough resolution with no fixed step, for searching over coefficients."""
        # With a looser tolerance, explicit steps amplify undamped waves.
        resolution = self.choose(
            counts, parameters, start, times, 1e-2 if is_dissipative(self.system) else 5e-4, survey
        )
        return (
            replace(resolution, stepper="explicit", step=np.inf)
            if resolution.stepper == "ftcs" and not self.scheme
            else resolution
        )

    def _check_scheme(self) -> None:
        if self.scheme not in (None, *SCHEMES):
            raise InputError(f"unknown scheme '{self.scheme}'; choose from {', '.join(SCHEMES)}")
        if self.scheme == "exponential" and not spectral_form(self.system):
            raise InputError(
                "the exponential scheme needs a periodic domain and a constant factor on each field's "
                "highest derivative, and no lumped states, integrals or measured definitions"
            )
        if self.scheme == "upwind" and not self._carries:
            raise InputError("the upwind scheme needs a flow to lean against, but this equation has no advection")
        if self.scheme in ("ftcs", "chebyshev") and not is_dissipative(self.system):
            raise InputError(
                f"the {self.scheme} scheme cannot be stable: no diffusion damps this equation's shortest waves"
            )

    @cached_property
    def _is_rough_in_space(self) -> bool:
        """An input that jumps in time alone is no matter to the stencils, as steps land on its samples."""
        calls = {call for formula in self.system.formulas for call in formula.atoms(Apply)}
        return bool(self.rough - {call.function for call in calls if sp.Tuple(*call.arguments).free_symbols == {TIME}})

    def is_smooth(self) -> bool:
        """Whether order 4 is safe: no jumps or fronts, and no flux whose conservation rests on order 2."""
        system, coordinates = as_real(self.system), [axis.symbol for axis in self.system.axes]
        if not system.is_local:
            return False
        for state in system.states:
            roots = [p for p in state.rate.atoms(sp.Pow) if p.base.has(Jet) and not p.exp.is_integer]
            degenerate = any(map(_vanishes, state.rate.atoms(Diff))) or seeping_terms(system, state)
            # Near the pole of a factor such as 1/r, order 2 still conserves the flux, and order 4 is far off.
            poles = [p for p in state.rate.atoms(sp.Pow) if p.exp.is_negative and p.base in coordinates]
            if (
                self._is_rough_in_space
                or state.balance
                or roots
                or poles
                or degenerate
                or state.rate.has(sp.Piecewise, sp.Max, sp.Min)
            ):
                return False
        names = [axis.name for axis in system.axes]
        for condition in system.conditions:
            # A condition with the slopes of several fields spells out a flux.
            is_flux = len({jet.field for jet in condition.residual.atoms(Jet) if jet.along}) > 1
            is_flux |= condition.kind in ("no flux", "regular")
            needs_second_order = is_flux or system.order(condition.field, condition.axis) not in (2, 4)
            if needs_second_order and not is_mirror(system, names.index(condition.axis), condition.side):
                return False
        return True

    def _cheapest(self, resolution: Resolution, frozen: Frozen, grid: Grid, times: np.ndarray, signals: int) -> Stepper:
        """Costs are in evaluations of the rate."""
        # Frozen coefficients do not show how stiff a coupling through readings is.
        is_coupled = bool(self.system.readings) or any(state.is_lumped for state in self.system.states)
        if self.system.is_constrained + is_coupled + (len(grid.axes) == 1) > 1:
            return "implicit"
        horizon, frames = float(times[-1] - times[0]) or 1.0, len(times)
        _, damping, frequency = frozen.spectrum(grid.spacings)
        if (
            resolution.upwind
            and not (grid.graded or self.system.is_constrained)
            and damping.max() < 8 * frequency.max()
        ):
            return "explicit"
        radius = _radius(damping, frequency, resolution.accuracy)
        landings = max(frames / frames_per_step(self.system) ** 0.5, horizon / resolution.step)
        frames = max(frames, int(horizon / resolution.step))
        steps = landings + (2 + frozen.growth() * horizon / 8) * resolution.tolerance**-0.25
        if resolution.upwind:
            # A front takes some steps to cross each cell, whatever the stepper.
            steps += min(frequency.max() * horizon, 2 * max(grid.counts))
        elif not is_dissipative(self.system):
            # So does a wave, for as long as it lasts: an implicit step may pass over only those that are not there.
            steps += max(grid.counts) * frozen.transits(grid, horizon)
        reach = (self.system.highest_order + resolution.accuracy - 1) // 2 + resolution.upwind
        states = len(self.system.parts)
        band = states * (reach + 0.5) * grid.size / max(grid.counts) * (1 + any(axis.periodic for axis in grid.axes))
        costs: dict[Stepper, float] = {
            "explicit": 15 * max((steps + frames - landings) / 2, frames, radius * horizon / _STABLE),
            "implicit": steps * (40 + 3 * states * (2 * reach + 1) ** len(grid.axes) + 20 * band + band**2),
        }
        if self._has_profile_readings:
            del costs["implicit"]
        if self.system.is_constrained:
            costs["explicit"] *= _STEADY_SOLVE
            return min(costs, key=lambda name: costs[name])
        # Eight signals share a vector.
        if costs["explicit"] * grid.size * states * (1 + 3 * self.slow_calls) * math.ceil(signals / 8) < _TRIFLE:
            return "explicit"
        # At order 2 the errors of many steps add up, which along one axis a band makes cheap to avoid.
        if len(grid.axes) > 1 and is_dissipative(self.system) and frequency.max() < 0.1 * damping.max():
            steps = frames + 4 * resolution.tolerance ** (-1 / 3)
            costs["chebyshev"] = 2.5 * steps * (3 + math.sqrt(2 * radius * horizon / steps))
        return min(costs, key=lambda name: costs[name])


def _radius(damping: np.ndarray, frequency: np.ndarray, accuracy: int) -> float:
    return float(np.hypot(damping, frequency).max()) * accuracy**0.5 / 1.4


def _amplifies_rounding(frozen: Frozen, start: np.ndarray, horizon: float, tolerance: float) -> bool:
    """Whether part of the domain rests on a state so unstable that a transform's rounding would grow to matter."""
    if frozen.growth() * horizon < math.log(tolerance / 1e-16):
        return False
    changes = abs(np.diff(start.reshape(*start.shape[:2], -1))).max(axis=1)
    return bool(((changes[:, 1:] + changes[:, :-1]).min(axis=1) < 1e-13 * changes.max(axis=1)).any())


def _vanishes(flux: Diff) -> bool:
    """Whether diffusion stops where the field is zero, as in (u*u_x)_x or (u^2)_xx."""
    inner = flux.args[0]
    for jet in inner.atoms(Jet):
        if len(jet.along) + flux.args[2] == 2 and at_zero(inner.diff(jet), [Jet.of(jet.field)]) == 0:
            return True
    return False
