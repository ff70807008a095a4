"""Draws the coefficients, inputs and starts behind synthetic data, as the `simulate:` block describes them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.errors import InputError
from pdedsl.language.calculus import TIME, Jet, plain
from pdedsl.language.family import Bounds, Draw, Family, Unknown
from pdedsl.language.source import did_you_mean
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.space.resample import tabulate
from pdedsl.solve.space.splines import Spline
from pdedsl.synthetic.default_recipe import default_length
from pdedsl.synthetic.draws import add_normals, for_each_block
from pdedsl.synthetic.random_fields import RandomFunctions, Waves, draw_numbers

_CONSTANTS_IN_A_BLOCK = 2**14


@dataclass(frozen=True)
class Truth:
    """The draws of the signals `rows`, for a completed family with a full recipe. `settings` fix names at a value.

    Shared unknowns do not depend on the seed, so that files made with different seeds hold the same physics.
    """

    family: Family
    rows: np.ndarray
    seed: tuple[int, ...]
    settings: Mapping[str, float]
    # For each of the rows, in place of a setting: a constant's values, or a function.
    fitted: Mapping[str, np.ndarray | Spline] = field(default_factory=dict)

    def __post_init__(self) -> None:
        settable = {*self.unknowns, *self.arguments, *self.family.recipe} - set(self.start_names)
        for name, value in self.settings.items():
            if name not in settable:
                hint = did_you_mean(name, settable, f"it has {', '.join(sorted(settable)) or 'no unknowns'}")
                raise InputError(f"--set {name}: the family has no such unknown; {hint}")
            self._require_inside(name, np.array(value), f"--set {name}={value:g}")

    @property
    def count(self) -> int:
        return len(self.rows)

    def select(self, which: np.ndarray) -> Truth:
        fitted = {
            name: replace(entry, weights=entry.weights[which]) if isinstance(entry, Spline) else entry[which]
            for name, entry in self.fitted.items()
        }
        return replace(self, rows=self.rows[which], fitted=fitted)

    @cached_property
    def unknowns(self) -> dict[str, Unknown]:
        return {unknown.name: unknown for unknown in self.family.unknowns}

    @cached_property
    def arguments(self) -> dict[str, tuple[str, ...]]:
        return self.family.arguments

    @cached_property
    def start_names(self) -> list[str]:
        return [own.name + "_t" * order for own in self.family.fields for order in range(max(1, own.time_order))]

    @cached_property
    def recipe(self) -> dict[str, Draw | sp.Expr]:
        return {**self.family.recipe, **{name: sp.Float(value) for name, value in self.settings.items()}}

    def _stream(self, name: str) -> tuple[list[int], np.ndarray]:
        """The seed for one name, and the signals to draw for."""
        if name in self.unknowns and self.unknowns[name].shared:
            return [zlib.crc32(name.encode())], np.arange(1)
        return [zlib.crc32(name.encode()), *self.seed], self.rows

    @cached_property
    def constants(self) -> dict[str, np.ndarray]:
        """(signal,) for each constant, the block's own among them."""
        entries = {n: e for n, e in self.recipe.items() if n not in self.start_names and not self.arguments.get(n)}
        values: dict[str, np.ndarray] = {}
        for name in sorted(entries, key=lambda name: bool(getattr(entries[name], "free_symbols", None))):
            entry = entries[name]
            value = self._draw_inside(name, entry) if isinstance(entry, Draw) else numpy_function((entry,))(values)[0]
            value = np.asarray(self.fitted.get(name, value))
            self._require_inside(name, value, f"the simulate block's value of {name}")
            values[name] = np.broadcast_to(value, self.count).astype(float)
        return values

    def _draw_inside(self, name: str, draw: Draw) -> np.ndarray:
        unknown, (seed, rows) = self.unknowns.get(name, Unknown(name)), self._stream(name)
        drawn = np.empty(len(rows))

        def work(random: np.random.Generator, share: slice, places: np.ndarray) -> None:
            values = draw_numbers(draw, _CONSTANTS_IN_A_BLOCK, random)
            for _ in range(200):
                outside = (values < unknown.lower) | (values > unknown.upper)
                if not outside.any():
                    break
                values[outside] = draw_numbers(draw, outside.sum(), random)
            drawn[share] = values[places]

        for_each_block(seed, rows, _CONSTANTS_IN_A_BLOCK, work)
        return drawn

    def _require_inside(self, name: str, values: np.ndarray, what: str) -> None:
        unknown = self.unknowns.get(name, Unknown(name))
        if not np.all(np.isfinite(values) & (unknown.lower <= values) & (values <= unknown.upper)):
            allowed = f"[{unknown.lower:g}, {unknown.upper:g}]"
            raise InputError(f"{what} is outside {allowed}, the range that its bounds and a well-posed equation allow")

    @cached_property
    def formulas(self) -> dict[str, sp.Expr]:
        """The functions that the block gives in closed form."""
        return {
            n: e
            for n, e in self.recipe.items()
            if self.arguments.get(n) and not isinstance(e, Draw) and n not in self.fitted
        }

    def span(self, name: str) -> Bounds:
        """The range of a coordinate, or one that is wide enough for a field."""
        if name == "t":
            return self.family.time.bounds or (0.0, 1.0)
        if name in self.family.axis_names:
            return self.family.axis(name).ends
        draw = self.recipe.get(name)
        if not isinstance(draw, Draw):
            return -8.0, 8.0
        low = draw.get("min", draw.get("low", draw.get("mean", 0) - 3 * draw.get("std", 1)))
        high = draw.get("max", draw.get("high", draw.get("mean", 0) + 3 * draw.get("std", 1)))
        return low - (high - low or 1) / 2, high + (high - low or 1) / 2

    def sample(
        self, name: str, arguments: Sequence[str], pins: Mapping[str, tuple[tuple[int, int], ...]] | None = None
    ) -> RandomFunctions:
        draw = self.recipe[name]
        assert isinstance(draw, Draw)
        periodic = {axis.name for axis in self.family.axes if axis.periodic}
        spans = [self.span(argument) for argument in arguments]
        is_spatial = set(arguments) <= set(self.family.axis_names)
        length = draw.get("length", default_length(self.family) if is_spatial else min(b - a for a, b in spans) / 6)
        waves = [
            Waves(s, length, a in periodic, (pins or {}).get(a, ())) for a, s in zip(arguments, spans, strict=True)
        ]
        if draw.distribution not in ("gp", "binary"):
            return RandomFunctions(draw, tuple(waves), self._draw_inside(name, draw))
        (seed, rows), counts = self._stream(name), [len(along.numbers) for along in waves]
        require_memory(len(rows) * math.prod(counts), f"{len(rows):,} random fields")
        numbers = np.zeros((len(rows), *counts))
        add_normals(numbers, 1.0, seed, rows)
        return RandomFunctions(draw, tuple(waves), numbers)

    def on_lattice(self, name: str, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """An unknown or given function at every combination of its arguments' coordinates: (signal, ...)."""
        if name in self.formulas:
            values = {n: value.reshape(-1, *[1] * len(coordinates)) for n, value in self.constants.items()}
            (table,) = numpy_function((self.formulas[name],))(
                values | dict(zip(self.arguments[name], np.ix_(*coordinates), strict=True))
            )
        elif name in self.unknowns:
            table = self.splines[name](*(line[None] for line in np.ix_(*coordinates)))
        else:
            table = self.sample(name, self.arguments[name]).at(coordinates)
        return np.broadcast_to(table, (self.count, *map(len, coordinates)))

    @cached_property
    def splines(self) -> dict[str, Spline]:
        """The unknown functions that are drawn at random."""
        splines = {name: entry for name, entry in self.fitted.items() if isinstance(entry, Spline)}
        for name, unknown in self.unknowns.items():
            if unknown.arguments and name not in (*self.formulas, *splines):
                functions, most = self.sample(name, unknown.arguments), 4000 ** (1 / len(unknown.arguments))
                counts = [min(most, 4 + 4 * (w.bounds[1] - w.bounds[0]) / w.length) for w in functions.waves]
                coordinates = [
                    np.linspace(*w.bounds, math.ceil(n)) for w, n in zip(functions.waves, counts, strict=True)
                ]
                spline = tabulate(functions.at(coordinates), coordinates)
                splines[name] = Spline(spline.knots, spline.weights.clip(unknown.lower, unknown.upper))
        return splines

    def random_start(self, name: str) -> RandomStart:
        """A random start that meets the field's conditions on its value or on one derivative."""
        pins: dict[str, tuple[tuple[int, int], ...]] = {}
        targets = []
        for condition in self.family.conditions:
            jets = condition.residual.atoms(Jet)
            if condition.field != name or len(jets) != 1 or condition.kind == "measured":
                continue
            (jet,) = jets
            pins[condition.axis] = (*pins.get(condition.axis, ()), (condition.side, len(jet.along)))
            target = (-condition.residual.xreplace({jet: sp.S.Zero}) / condition.residual.diff(jet)).xreplace(
                {TIME: sp.Float(self.span("t")[0])}
            )
            target = target.xreplace({plain(condition.axis): sp.Float(self.span(condition.axis)[condition.side])})
            if not jet.along and {symbol.name for symbol in target.free_symbols} <= set(self.constants):
                value = np.broadcast_to(numpy_function((target,))(self.constants)[0], self.count)
                targets.append((self.family.axis_names.index(condition.axis), condition.side, value))
        return RandomStart(self.sample(name, self.family.axis_names, pins), tuple(targets))


@dataclass(frozen=True)
class RandomStart:
    functions: RandomFunctions
    # (axis, side, each signal's boundary value)
    targets: tuple[tuple[int, int, np.ndarray], ...]

    def at(self, coordinates: Sequence[np.ndarray], which: np.ndarray) -> np.ndarray:
        values = self.functions.at(coordinates, which)
        if self.functions.draw.distribution != "gp":
            return values
        for axis, side, target in self.targets:
            waves = self.functions.waves[axis]
            at_end = self.functions.at(
                [np.array([waves.bounds[side]]) if k == axis else c for k, c in enumerate(coordinates)], which
            )
            target = target[which].reshape(-1, *[1] * len(coordinates))
            if not np.allclose(at_end, target, rtol=0, atol=1e-9 * abs(values).max()):
                reach = min(waves.length, (waves.bounds[1] - waves.bounds[0]) / 6)
                nearness = np.exp(-0.5 * ((np.ix_(*coordinates)[axis] - waves.bounds[side]) / reach) ** 2)
                values = values + nearness * (target - values)
        return values
