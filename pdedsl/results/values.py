"""What `fit` and `predict` return."""

from __future__ import annotations

import heapq
import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pdedsl.errors import InputError
from pdedsl.estimate.verdict.status import FAILURES, Status
from pdedsl.language.printing import call
from pdedsl.language.source import did_you_mean
from pdedsl.progress import log
from pdedsl.results.estimates import Estimates
from pdedsl.results.formulas import short_formulas
from pdedsl.results.lazy import Lazy
from pdedsl.solve.space.splines import Spline
from pdedsl.text import Tabular, jsonable

if TYPE_CHECKING:
    from pdedsl.results.forecasts import Forecaster

# From this correlation on, two constants are hard to tell apart.
_STRONG = 0.9
_COMPARED = 100


@dataclass(frozen=True)
class Constant:
    """A value with its 95% interval; NaN where the data do not determine it. An infinite end is no bound."""

    value: float
    interval: tuple[float, float] = (math.nan, math.nan)
    unit: str = ""

    def to_json(self) -> dict[str, Any]:
        record = {"value": self.value, "interval": None if math.isnan(self.interval[0]) else self.interval}
        return jsonable(record) | ({"unit": self.unit} if self.unit else {})

    @property
    def digits(self) -> int:
        """Those that its interval makes worth printing."""
        share = abs(self.value) / (self.interval[1] - self.interval[0] + 1e-300)
        return 5 if math.isnan(share) else int(np.clip(math.log10(share + 1e-300) + 3, 3, 8))

    def __str__(self) -> str:
        (low, high), digits = self.interval, self.digits
        if math.isnan(self.value):
            return "undetermined"
        unit = f" {self.unit}" if self.unit else ""
        if math.isnan(low):
            return f"{self.value:.{digits}g}{unit}"
        return f"{self.value:.{digits}g}{unit}  [{low:.{digits}g}, {high:.{digits}g}]"


@dataclass(frozen=True)
class Function:
    """A function tabulated over the range that the data visited, with a 95% band. Call it to evaluate it."""

    arguments: tuple[str, ...]
    at: tuple[np.ndarray, ...]
    value: np.ndarray
    # (2, *value.shape)
    interval: np.ndarray
    spline: Spline = field(repr=False)
    unit: str = ""

    def __call__(self, *arguments: np.ndarray | float) -> np.ndarray:
        return self.spline(*(np.asarray(argument)[None] for argument in np.broadcast_arrays(*arguments)))[0]

    @cached_property
    def _formulas(self) -> list[str]:
        return short_formulas(self.arguments, self.at, self.value, (self.interval[1] - self.interval[0]) / 2)

    @property
    def formula(self) -> str | None:
        return next(iter(self._formulas), None)

    @property
    def other_formulas(self) -> list[str]:
        """Other forms, as short, that the data cannot tell from `formula`."""
        return self._formulas[1:]

    def undetermined(self) -> Function:
        spline = replace(self.spline, weights=np.nan * self.spline.weights)
        return replace(self, value=np.nan * self.value, interval=np.nan * self.interval, spline=spline)

    def to_json(self) -> dict[str, Any]:
        return dict(self._record)

    @cached_property
    def _record(self) -> dict[str, Any]:
        at = self.at[0] if len(self.at) == 1 else self.at
        entries: dict[str, Any] = {"arguments": self.arguments, "at": at, "value": self.value, "formula": self.formula}
        entries |= {"other_formulas": self.other_formulas, "interval": np.moveaxis(self.interval, 0, -1)}
        return jsonable(entries) | ({"unit": self.unit} if self.unit else {})

    def __str__(self) -> str:
        if np.isnan(self.value).all():
            return "undetermined"
        spans = ", ".join(
            f"{name} in [{at[0]:.3g}, {at[-1]:.3g}]" for name, at in zip(self.arguments, self.at, strict=True)
        )
        unit = f" {self.unit}" if self.unit else ""
        if not self.formula:
            return f"between {self.value.min():.3g} and {self.value.max():.3g}{unit}  for {spans}"
        others = " or ".join(self.other_formulas)
        doubt = f"the data cannot tell it from {others}" if others else "no other form as short fits"
        return f"{self.formula}{unit and ' in' + unit}  for {spans}; {doubt}"


@dataclass(frozen=True, eq=False)
class Correlation:
    """Between the errors of the constants that the data determine."""

    names: tuple[str, ...] = ()
    matrix: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))

    def to_json(self) -> dict[str, Any]:
        return jsonable({"names": self.names, "matrix": self.matrix})

    def strongest(self, least: float, shared: Collection[str] = (), among_shared: bool = False) -> str:
        """Of the pairs in which both are `shared`, or of all other pairs."""
        pairs = [(i, j) for i in range(len(self.names)) for j in range(i) if abs(self.matrix[i, j]) >= least]
        pairs = [pair for pair in pairs if all(self.names[k] in shared for k in pair) == among_shared]
        pairs.sort(key=lambda pair: -abs(self.matrix[pair]))
        return "; ".join(f"{self.names[j]} and {self.names[i]}: {self.matrix[i, j]:.3f}" for i, j in pairs[:4])


@dataclass(frozen=True)
class Signal:
    status: Status
    rms_misfit: float
    coefficients: Mapping[str, Constant | Function]
    notes: tuple[str, ...] = ()
    # Its name in the data, if it has one.
    label: str = field(default="", kw_only=True)
    # The kind and size of the noise, in words.
    noise: str = field(default="", kw_only=True)
    # The constants of other answers that fit as well.
    alternatives: tuple[Mapping[str, float], ...] = field(default=(), kw_only=True)
    # The family's definitions of unknowns and constants alone.
    derived: Mapping[str, Constant] = field(default_factory=dict, kw_only=True)
    correlation: Correlation = field(default=Correlation(), kw_only=True, compare=False)

    def to_json(self) -> dict[str, Any]:
        coefficients = {name: coefficient.to_json() for name, coefficient in self.coefficients.items()}
        return ({"label": self.label} if self.label else {}) | {
            "status": self.status,
            "rms_misfit": jsonable(self.rms_misfit),
            "noise": self.noise or None,
            "notes": list(self.notes),
            "coefficients": coefficients,
            "derived": {name: entry.to_json() for name, entry in self.derived.items()},
            "correlation": self.correlation.to_json(),
            "alternatives": jsonable(self.alternatives),
        }


@dataclass(frozen=True)
class Result(Tabular):
    """Coefficients for each signal. The forecast is computed when it is first asked for."""

    signals: Sequence[Signal]
    # Takes whether to add 95% intervals.
    make_forecast: Callable[[bool], xr.Dataset] = field(repr=False)
    # What was read and assumed.
    notes: tuple[str, ...] = ()
    # With several families: each one's `family` and `held_out_rms`, best first.
    ranking: tuple[dict[str, Any], ...] = ()
    # The coefficients and derived values that all signals share.
    shared: frozenset[str] = frozenset()
    # The fits behind it, where they are kept: for figures, and to be saved.
    fits: Forecaster | None = field(default=None, repr=False)

    @cached_property
    def forecast(self) -> xr.Dataset:
        """Each field, `<field>_lower` and `<field>_upper`, the coefficients, `signal_status` and any `signal_label`."""
        return self.dataset()

    def dataset(self) -> xr.Dataset:
        """The forecast, not kept."""
        data = self.make_forecast(True)
        first, estimates, rows = self.signals[0], Estimates(data), []
        for signal in self.signals:
            estimates.add({**signal.coefficients, **signal.derived})
            rows.append((signal.label, signal.status))
        labels, status = (("signal", np.array(column)) for column in zip(*rows, strict=True))
        is_lost = np.any(
            [np.isnan(array.values).reshape(len(array), -1).all(axis=1) for array in data.data_vars.values()], axis=0
        )
        if (is_lost := is_lost & np.isin(status[1], ("ok", "approximate"))).any():
            log.warning("the solver gave no forecast for %d of %d signals", is_lost.sum(), len(is_lost))
            status = ("signal", np.where(is_lost, "not_converged", status[1]))
        named = {"signal_label": labels} if any(labels[1]) else {}
        return data.assign(
            estimates.variables({**first.coefficients, **first.derived}) | {"signal_status": status} | named
        )

    def labelled(self, labels: np.ndarray | None) -> Result:
        if labels is None:
            return self
        signals = self.signals
        return replace(self, signals=Lazy(len(signals), lambda k: replace(signals[k], label=str(labels[k]))))

    @property
    def usable(self) -> bool:
        return any(signal.status not in FAILURES for signal in self.signals)

    def values(self, name: str) -> np.ndarray:
        """One coefficient's values, with the signal as the first axis."""
        if name in self.signals[0].derived:
            return np.array([signal.derived[name].value for signal in self.signals])
        if name not in (known := self.signals[0].coefficients):
            raise InputError(
                f"there is no coefficient '{name}'; " + did_you_mean(name, known, f"there are {list(known)}")
            )
        return np.array([signal.coefficients[name].value for signal in self.signals])

    def shared_values(self) -> dict[str, Constant | Function]:
        """Where there are several signals.

        One's misfit may have widened its own interval, so these hold the first few.
        """
        usable = [signal for signal in self.signals[:_COMPARED] if signal.status not in FAILURES]
        if len(self.signals) == 1 or not usable:
            return {}
        tables = [{**signal.coefficients, **signal.derived} for signal in usable]
        found = {name: entry for name, entry in tables[0].items() if name in self.shared}
        for name, entry in found.items():
            if isinstance(entry, Constant):
                lows, highs = np.transpose([table[name].interval for table in tables])
                found[name] = replace(entry, interval=(float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs))))
        return found

    def to_json(self) -> dict[str, Any]:
        record = {"signals": [signal.to_json() for signal in self.signals], "notes": list(self.notes)}
        return record | ({"ranking": jsonable(self.ranking)} if self.ranking else {})

    def json_text(self) -> Iterator[str]:
        """`to_json` as text, a signal at a time."""
        yield '{"signals": ['
        for number, signal in enumerate(self.signals):
            yield ", " * bool(number) + json.dumps(signal.to_json(), allow_nan=False)
        yield json.dumps(replace(self, signals=()).to_json(), allow_nan=False).removeprefix('{"signals": [')

    def rows(self, most: int = 10) -> list[tuple[str, str]]:
        """A summary as (label, text)."""
        rows = [
            (f"rank {k}", f"{e['family']}: held-out rms {e['held_out_rms']:.3g}") for k, e in enumerate(self.ranking, 1)
        ]
        statuses = [signal.status for signal in self.signals]
        if shared := self.shared_values():
            rows += [("shared", ""), *_value_rows(shared)]
            if strong := self.signals[0].correlation.strongest(_STRONG, shared, among_shared=True):
                rows.append(("  correlation", strong))
        # Of many signals, those that need a look come first.
        for number in sorted(heapq.nsmallest(most, range(len(statuses)), key=lambda k: statuses[k] == "ok")):
            signal = self.signals[number]
            misfit = f", rms misfit {signal.rms_misfit:.3g}" if math.isfinite(signal.rms_misfit) else ""
            label = f" ({signal.label})" * (signal.label not in ("", str(number)))
            rows.append((f"signal {number}{label}", signal.status + misfit))
            entries = {**signal.coefficients, **signal.derived}
            rows += _value_rows({name: entry for name, entry in entries.items() if name not in shared})
            if strong := signal.correlation.strongest(_STRONG, shared):
                rows.append(("  correlation", strong))
            rows += [("  noise", signal.noise)] * bool(signal.noise)
            rows += [("  note", note) for note in signal.notes]
        if len(self.signals) > most:
            counts = Counter(statuses).most_common()
            rows.append(
                (
                    f"all {len(self.signals):,}",
                    ", ".join(f"{n:,} {name}" for name, n in counts),
                )
            )
        return rows


def _value_rows(entries: Mapping[str, Constant | Function]) -> list[tuple[str, str]]:
    return [(f"  {call(name, getattr(entry, 'arguments', ()))}", str(entry)) for name, entry in entries.items()]
