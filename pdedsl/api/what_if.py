"""Simulates with the coefficients of a fit, and carries their uncertainty into a band."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pdedsl.api.inputs import require, say
from pdedsl.errors import InputError
from pdedsl.estimate.normal import outer
from pdedsl.language.complete import in_context
from pdedsl.language.family import Family, Unknown
from pdedsl.language.printing import call
from pdedsl.language.source import Source
from pdedsl.language.units.inference import states_units
from pdedsl.language.units.spelling import conversion
from pdedsl.progress import log
from pdedsl.results.forecasts import MARGIN
from pdedsl.results.saved import SavedFit, SavedSignal, load_fit
from pdedsl.results.values import Result
from pdedsl.solve.space.splines import Spline
from pdedsl.synthetic.datasets import with_units
from pdedsl.synthetic.simulation import Simulation


@dataclass(frozen=True)
class Fitted:
    """A family, and the `unknowns` of it that a fit gives. `chosen` are the values that the user sets."""

    saved: SavedFit
    family: Family
    unknowns: tuple[Unknown, ...]
    chosen: Mapping[str, float]

    @classmethod
    def of(cls, fit: Result | str | os.PathLike[str], family: Family, chosen: Mapping[str, float]) -> Fitted:
        saved = load_fit(fit)
        family = _in_units_of(saved, family)
        for unknown in (unknown for unknown in family.unknowns if unknown.name not in (*chosen, *saved.fixed)):
            name, has = unknown.name, f"it has {', '.join(saved.arguments) or 'no unknowns'}"
            is_needed = name not in family.recipe and name in (
                other.name for other in in_context(family, observed=family.observed).unknowns
            )
            require(name in saved.arguments or not is_needed, f"the fit has no {name}; {has}; give --set {name}=NUMBER")
            own = saved.arguments.get(name, unknown.arguments)
            require(
                own == unknown.arguments,
                f"the fit has {call(name, own)}, but the family {call(name, unknown.arguments)}",
            )
        unknowns = tuple(u for u in family.unknowns if u.name in saved.arguments and u.name not in chosen)
        return cls(saved, family, unknowns, chosen)

    def require_experiment(self, started: Collection[str]) -> None:
        """Where a simulation would draw an input or a start at random, a what-if has no answer."""
        family = self.family
        covered = {*family.recipe, *self.settings, *started, *(s.field for s in family.starts if s.value is not None)}
        for given in (given for given in family.givens if given.name not in covered):
            own = call(given.name, given.arguments)
            hint = f"give --set {given.name}=NUMBER, or a line `{own} = ...` under `simulate:`"
            raise InputError(f"the fit does not hold the input {own}; {hint}")
        for field in (field for field in family.fields if field.time_order and field.name not in covered):
            hint = f"add `{field.name} = ... at t = 0`, or give --initial FILE"
            raise InputError(f"the fit does not hold the start of {field.name}; {hint}")

    @property
    def settings(self) -> dict[str, float]:
        """For the first signal. A function's only holds its place."""
        signal = self.saved.signals[0]
        values = {
            u.name: float(self._converted(u.name, signal.values[signal.layout.slices[u.name]]).mean())
            for u in self.unknowns
        }
        return (
            self._known(signal)
            | {name: self._inside(name, value) for name, value in values.items()}
            | dict(self.chosen)
        )

    def _inside(self, name: str, value: float) -> float:
        require(
            np.isfinite(value), f"the fit does not determine {name}; give --set {name}=NUMBER, and fit again with that"
        )
        return value

    def _known(self, signal: SavedSignal) -> dict[str, float]:
        """What was set or given in the fit, where the family does not give it anew."""
        wanted = {*self.family.arguments} - {
            given.name for given in self.family.givens if given.name in self.family.recipe
        }
        known = {name: value for name, value in {**self.saved.fixed, **signal.given}.items() if name in wanted}
        return {name: float(self._converted(name, np.array(value))) for name, value in known.items()}

    def _converted(self, name: str, values: np.ndarray) -> np.ndarray:
        old = self.saved.units.get(name, "")
        new = {**self.family.presumed_units, **self.family.units}.get(name, old) if old else old
        factors = conversion(old, new)
        require(factors is not None, f"the fit has {name} in {old}, which cannot be converted to {new}")
        assert factors is not None
        return values * factors[0] + factors[1]

    def simulated(self, plan: Simulation, fixed_axes: Collection[str]) -> xr.Dataset:
        parts: list[xr.Dataset] = []
        for number, signal in enumerate(self.saved.signals):
            if signal.status not in ("ok", "approximate"):
                log.warning(
                    "signal %s of the fit is %s, so its band may not hold the truth",
                    signal.label or number,
                    signal.status,
                )
            own = self._plan_for(signal, plan, number)
            # All signals are written on the first one's coordinates.
            own = own.surveyed(fixed_axes if not parts else own.coordinates)
            plan = replace(plan, coordinates=own.coordinates)
            parts.append(self._with_band(own.whole(), signal))
            if parts[-1]["signal_status"].item() == "ok" and (note := self._extrapolation(own, parts[-1], signal)):
                log.warning("signal %s is out_of_range: %s", signal.label or number, note)
                parts[-1]["signal_status"] = ("signal", ["out_of_range"])
        tables = [name for name in parts[0].coords if "_" in str(name) and len(parts) > 1]
        data = xr.concat([part.drop_dims(tables) for part in parts], "signal")
        if any(labels := [signal.label for signal in self.saved.signals]):
            data["signal_label"] = ("signal", labels)
        say(f"the band holds the 95% intervals of {', '.join(unknown.name for unknown in self.unknowns) or 'nothing'}")
        return with_units(
            self.family, data.assign_attrs(max((part.attrs for part in parts), key=lambda own: own["solver_error"]))
        )

    def _extrapolation(self, plan: Simulation, best: xr.Dataset, signal: SavedSignal) -> str:
        """Says where a fitted function is used outside the range that the data showed, as a forecast does."""
        spans = [
            (unknown.name, argument, span)
            for unknown in self.unknowns
            for argument, span in zip(unknown.arguments, signal.spans.get(unknown.name, ()), strict=True)
        ]
        fields = self.family.field_names
        if plan.family.sensors and any(argument in fields for _, argument, _ in spans):
            # Sensors show only a part of what the fields visit.
            best = replace(plan, family=replace(plan.family, sensors=()), count=1).whole()
        for name, argument, (low, high) in spans:
            visited = best[argument].values if argument in fields else plan.coordinates[argument]
            least, most = float(np.min(visited)), float(np.max(visited))
            margin = 1e-6 if argument == "t" else MARGIN
            if max(low - least, most - high) > margin * (high - low):
                known = f"{name} is known only for {argument} from {low:.3g} to {high:.3g}"
                return f"{known}; the simulation spans {least:.3g} to {most:.3g}, and extrapolates it"
        return ""

    def _plan_for(self, signal: SavedSignal, plan: Simulation, number: int) -> Simulation:
        points, fitted, first = self._points(signal), dict[str, np.ndarray | Spline](), 0
        for unknown in self.unknowns:
            knots, part = signal.layout.knots[unknown.name], signal.layout.slices[unknown.name]
            self._inside(unknown.name, signal.values[part].sum())
            own = self._converted(unknown.name, points[:, first : first + part.stop - part.start]).clip(
                unknown.lower, unknown.upper
            )
            fitted[unknown.name], first = Spline(knots, own) if knots else own[:, 0], first + own.shape[1]
        initial = plan.initial and replace(
            plan.initial, values={n: v[[number % len(v)]] for n, v in plan.initial.values.items()}
        )
        settings = {**plan.settings, **self._known(signal), **self.chosen}
        return replace(plan, count=len(points), settings=settings, fitted=fitted, initial=initial)

    @np.errstate(all="ignore")
    def _points(self, signal: SavedSignal) -> np.ndarray:
        """The best values, and then a pair at the edge of the 95% region along each of its principal axes.

        A constant whose interval keeps its sign varies by factors.
        """
        places = np.array(
            [k for u in self.unknowns for k in range(signal.layout.size)[signal.layout.slices[u.name]]], int
        )
        best, of_maps, is_head = signal.values[places], signal.edges[..., places], places < len(signal.covariance)
        places = places[is_head]
        values, covariance = signal.values[places], np.nan_to_num(signal.covariance[np.ix_(places, places)])
        widths, ends = np.sqrt(np.diag(covariance).clip(1e-300)), signal.intervals[places]
        by_factors = (ends * values[:, None] > 0).all(axis=1)
        reach = np.where(
            by_factors[:, None], abs(values[:, None] * np.log(ends / values[:, None])), abs(ends - values[:, None])
        )
        stretch = np.max(reach / widths[:, None], initial=1, where=np.isfinite(reach))
        strengths, axes = np.linalg.eigh(covariance / outer(widths))
        moves = stretch * widths * (axes * np.sqrt(strengths.clip(0))).T
        edges, moves = np.tile(best, (2, len(moves), 1)), np.array([moves, -moves])
        edges[..., is_head] = np.where(by_factors, values * np.exp(moves / values), values + moves)
        return np.vstack([best, *np.concatenate([edges, of_maps], axis=1)])

    def _with_band(self, data: xr.Dataset, signal: SavedSignal) -> xr.Dataset:
        best = data.isel(signal=[0])
        for name in dict(self.family.sensors) or self.family.field_names:
            changes = (data[name].values[1:] - data[name].values[0]).reshape(2, -1, *data[name].shape[1:])
            for part, unit in ((changes.real, 1), (changes.imag, 1j))[: 1 + np.iscomplexobj(changes)]:
                for suffix, way in (("_lower", -1), ("_upper", 1)):
                    reach = np.sqrt(((way * part).max(axis=0).clip(0) ** 2).sum(axis=0))
                    best[name + suffix] = best.get(name + suffix, best[name]) + way * unit * reach
        return best


def _in_units_of(saved: SavedFit, family: Family) -> Family:
    """With the units of the fit's data, and with those of its coefficients where the family does not settle them."""
    of_data = ("t", *family.space_names, *family.measurable, *(given.name for given in family.givens))
    family = in_context(family, units=tuple((name, saved.units[name]) for name in of_data if name in saved.units))
    if not states_units(Source(saved.text)):
        # Nothing was converted in that fit, so its values go with the data's units as they are.
        return family
    settled = family.units if states_units(family.source) else ()
    names = [unknown.name for unknown in family.unknowns if unknown.name not in settled]
    return in_context(family, declared=tuple((name, saved.units[name]) for name in names if name in saved.units))
