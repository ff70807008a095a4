"""Samples from before a declared start. Where the start is a state of rest, they are more readings of it."""

from __future__ import annotations

import itertools
import warnings
from dataclasses import replace

import numpy as np
import sympy as sp

from pdedsl.data.observations import Observations
from pdedsl.language.calculus import Jet, has_derivative, plain, pointwise
from pdedsl.language.family import Family

# Standard deviations by which readings of one level may differ.
_AGREES = 4.0
# Sources of one equation among which any may begin at the start.
_MOST_SOURCES = 6


def with_baseline(family: Family, data: Observations) -> Observations:
    """The data with the samples from before the start moved to it, or else with a note on why they are left out."""
    if not family.starts or family.time.backward:
        return data
    start = family.starts[0].time
    is_early = (data.times < start - 1e-9 * np.ptp(data.times))[data.frame]
    if is_early.all() or not is_early.any():
        return data
    if not _is_at_rest(family):
        keep, note = ~is_early, "left out {} from before the start, which is no state of rest"
    elif not _is_level(data, is_early):
        keep, note = ~is_early, "left out {} from before the start: they drift, or do not lead into the first after it"
    else:
        keep, note = ~(is_early & _is_held(family, data)[data.point]), "took {} from before the start as its baseline"
    count = int((is_early & keep).sum() or is_early.sum())
    data = replace(data.select_samples(keep), notes=(*data.notes, note.format(f"{count:,} sample{'s' * (count > 1)}")))
    times, frame = np.unique(np.maximum(data.times, start)[data.frame], return_inverse=True)
    order = np.lexsort((data.point, frame))
    values, std = ({name: array[:, order] for name, array in arrays.items()} for arrays in (data.values, data.std))
    return replace(data, times=times, frame=frame[order], point=data.point[order], values=values, std=std)


def _is_at_rest(family: Family) -> bool:
    """Whether the start would stay as it is, but for boundaries and sources that may begin with the experiment."""
    starts = {start.field: start.value for start in family.starts if start.value is not None}
    if any(field.time_order == 2 and starts.get(f"{field.name}_t") != 0 for field in family.fields):
        return False
    for field in family.fields:
        rate = pointwise(field.rate)
        if field.name not in starts or any(jet.field not in starts for jet in rate.atoms(Jet)):
            return False
        state = {jet: _derivative(starts[jet.field], jet.along) for jet in rate.atoms(Jet)}
        terms = sp.Add.make_args(sp.expand_mul(rate))
        sources = [term for term in terms if not term.has(Jet)][:_MOST_SOURCES]
        own = sp.Add(*[term for term in terms if term.has(Jet)]).xreplace(state)
        lasting = (chosen for size in range(len(sources) + 1) for chosen in itertools.combinations(sources, size))
        if starts[field.name].has(sp.Piecewise) or all(sp.expand(own + sum(chosen)) != 0 for chosen in lasting):
            return False
    return True


def _derivative(formula: sp.Expr, along: tuple[str, ...]) -> sp.Expr:
    return formula.diff(*map(plain, along)) if along else formula


def _is_held(family: Family, data: Observations) -> np.ndarray:
    """The points on an end whose value is stated: at the start they already have that value."""
    held = np.zeros(len(data.points), bool)
    for condition in (condition for condition in family.conditions if not has_derivative(condition.residual)):
        axis = family.axis(condition.axis)
        distance = abs(data.points[:, data.axes.index(axis.name)] - axis.end(condition.side))
        held |= distance <= 1e-9 * (axis.ends[1] - axis.ends[0])
    return held


def _is_level(data: Observations, is_early: np.ndarray) -> bool:
    """Whether most sensors hold still before the start, and go on from there. One put in place then does not."""
    verdicts = []
    order = np.argsort(data.point, kind="stable")
    for values in data.values.values():
        for own in np.split(order, np.flatnonzero(np.diff(data.point[order])) + 1)[:200]:
            before, after = values[:, own[is_early[own]]].real, values[:, own[~is_early[own]][:4]].real
            if before.size and after.size:
                verdicts.append(_goes_on(before, after))
    found = np.concatenate(verdicts) if verdicts else np.zeros(0)
    return bool(len(found)) and found.mean() >= 0.5


def _goes_on(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each signal that has these samples, of one sensor."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        noise = np.nan_to_num(np.sqrt(np.nanmean(np.diff(before) ** 2, axis=1) / 2))
        first, second = (np.nanmean(half, axis=1) for half in np.array_split(before, 2, axis=1))
        drift, jump = np.nan_to_num(abs(second - first)), abs(after[:, 0] - np.nanmean(before, axis=1))
        rise = np.nanmax(after, axis=1) - np.nanmin(after, axis=1)
    is_still = drift <= _AGREES * noise * 2 / np.sqrt(before.shape[1])
    return (is_still & (jump <= _AGREES * noise + 2 * rise))[np.isfinite(jump)]
