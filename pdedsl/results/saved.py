"""A fit as a JSON file: its result, and for each signal the unknowns with their covariance."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pdedsl.data.output.atomic import atomic_path
from pdedsl.errors import InputError
from pdedsl.estimate.model.heads import stored_knots
from pdedsl.results.maps import fitted_maps
from pdedsl.results.values import Result
from pdedsl.solve.parameters import Layout
from pdedsl.text import jsonable

FORMAT, FORMAT_VERSION = "pdedsl fit", 2


@dataclass(frozen=True)
class SavedSignal:
    """`values` are laid out by `layout`, and NaN where they are undetermined."""

    label: str
    status: str
    layout: Layout
    values: np.ndarray
    # Of those before the maps, scaled so that one deviation is half of a 95% interval.
    covariance: np.ndarray
    # (value, side): the ends of each constant's interval.
    intervals: np.ndarray
    # (side, move, value): pairs at the edge of the maps' 95% band, whose squared departures add up to it.
    edges: np.ndarray
    # The given constants of its experiment.
    given: Mapping[str, float]
    # For each unknown function: the range of each argument that the data visited.
    spans: Mapping[str, list[tuple[float, float]]]


@dataclass(frozen=True)
class SavedFit:
    signals: tuple[SavedSignal, ...]
    # The arguments of each unknown, the values that were set, and the units.
    arguments: Mapping[str, tuple[str, ...]]
    fixed: Mapping[str, float]
    units: Mapping[str, str]
    # Of the family that was fitted.
    text: str

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> SavedFit:
        signals = []
        for signal, own in zip(record["signals"], record["posteriors"], strict=True):
            # Version 1 has no maps.
            maps = own.get("maps", {})
            layout = Layout(stored_knots(own["knots"] | {name: entry["knots"] for name, entry in maps.items()}))
            values = np.array(
                [*own["values"], *(weight for entry in maps.values() for weight in entry["weights"])], float
            )
            covariance = np.array(own["covariance"], float).reshape((len(own["values"]),) * 2)
            intervals = np.full((layout.size, 2), np.nan)
            for name in (name for name, knots in layout.knots.items() if not knots):
                low, high = signal["coefficients"][name]["interval"] or (np.nan, np.nan)
                intervals[layout.slices[name]] = -np.inf if low is None else low, np.inf if high is None else high
            arrays = (values.reshape(layout.size), covariance, intervals, _edges(layout, values, maps))
            given = {str(name): float(value) for name, value in own["given"].items()}
            tables = {name: signal["coefficients"][name]["at"] for name, knots in layout.knots.items() if knots}
            lines = {name: at if len(layout.knots[name]) > 1 else [at] for name, at in tables.items()}
            spans = {name: [(float(at[0]), float(at[-1])) for at in own] for name, own in lines.items()}
            signals.append(
                SavedSignal(str(signal.get("label", "")), str(signal["status"]), layout, *arrays, given, spans)
            )
        if not signals:
            raise ValueError("it holds no signal")
        arguments = {name: tuple(own) for name, own in record["arguments"].items()}
        fixed = {name: float(value) for name, value in record["set"].items()}
        units = {name: str(unit) for name, unit in record["units"].items()}
        return cls(tuple(signals), arguments, fixed, units, str(record["family"]))


def _edges(layout: Layout, values: np.ndarray, maps: Mapping[str, Any]) -> np.ndarray:
    edges = np.tile(values, (2, max((len(entry["moves"]) for entry in maps.values()), default=0), 1))
    for name, entry in maps.items():
        moves = np.multiply.outer([1, -1], np.array(entry["moves"], float))
        own = edges[:, : moves.shape[1], layout.slices[name]]
        own[:] = own * np.exp(moves) if entry["is_logged"] else own + moves
    return edges


def fit_record(result: Result) -> dict[str, Any]:
    if result.fits is None:
        raise InputError("only the result of `fit` holds what a simulation needs")
    family, data, posteriors = result.fits.experiment.family, result.fits.experiment.data, []
    for number, (signal, (fit, row, *_)) in enumerate(zip(result.signals, result.fits.answers, strict=True)):
        heads, verdict = fit.experiment.heads, result.fits.verdicts[fit]
        maps = fitted_maps(fit, verdict, row)
        values = fit.optimum.unknowns[row, : len(heads)].copy()
        for name, part in heads.layout.slices.items():
            if np.isnan(signal.coefficients[name].value).any() or signal.alternatives:
                values[part] = np.nan
        posteriors.append(
            {
                "knots": {name: list(map(astuple, knots)) for name, knots in heads.layout.knots.items()},
                "values": values,
                "covariance": verdict.quantile[row] ** 2 * verdict.covariance[row, : len(heads), : len(heads)],
                "maps": {name: asdict(own) | {"knots": list(map(astuple, own.knots))} for name, own in maps.items()},
                "given": {name: given.values[number] for name, given in data.given.items() if given.ndim == 1},
            }
        )
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "family": family.source.text}
    arguments = {unknown.name: unknown.arguments for unknown in family.unknowns}
    known = {
        "arguments": arguments,
        "set": dict(family.source.context.fixed),
        "units": {**family.presumed_units, **family.units},
    }
    return jsonable(header | known | result.to_json() | {"posteriors": posteriors})


def save_fit(result: Result, path: str | os.PathLike[str]) -> None:
    with atomic_path(path) as draft:
        draft.write_text(json.dumps(fit_record(result), allow_nan=False), encoding="utf-8")


def load_fit(fit: Result | str | os.PathLike[str]) -> SavedFit:
    if isinstance(fit, Result):
        return SavedFit.from_json(fit_record(fit))
    try:
        record = json.loads(Path(fit).read_text(encoding="utf-8"))
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise InputError(f"{fit}: this is not a saved fit; `pdedsl fit ... --save fit.json` writes one")
        if record["format_version"] > FORMAT_VERSION:
            versions = f"format version {record['format_version']}, but this pdedsl reads up to {FORMAT_VERSION}"
            raise InputError(f"{fit}: the fit is newer: it has {versions}; upgrade pdedsl")
        return SavedFit.from_json(record)
    except InputError:
        raise
    except OSError as problem:
        raise InputError(f"{fit}: {problem.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as problem:
        cause = f"it lacks {problem}" if isinstance(problem, KeyError) else problem
        raise InputError(f"{fit}: the saved fit is damaged: {cause}") from None
