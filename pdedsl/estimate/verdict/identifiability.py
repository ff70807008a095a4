"""Which unknowns the data leave open."""

from __future__ import annotations

import numpy as np
import sympy as sp

from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import Heads
from pdedsl.estimate.normal import diagonal, invert, outer, times
from pdedsl.language.printing import formula
from pdedsl.language.readings import names_behind

# An error this many times a value's magnitude leaves nothing to report.
_OPEN = 10.0
# How many times a trade-off must widen an error to be its cause, and to be exact within the Jacobian's accuracy.
_ENTANGLED, _EXACT = 1e2, 1e4


def _entanglement(covariance: np.ndarray) -> np.ndarray:
    """How many times larger each error is than it would be with every other output known."""
    return np.sqrt((diagonal(covariance) * diagonal(invert(covariance))).clip(0))


def flat_outputs(heads: Heads, values: np.ndarray, errors: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """(row, output): an error far beyond the value and its natural size, or a trade-off that is exact as far as the
    Jacobian can tell.
    """
    is_flat = np.zeros(values.shape, bool)
    for part in heads.layout.slices.values():
        is_flat[:, part] = np.median(errors[:, part] / heads.magnitudes(values)[:, part], axis=1, keepdims=True) > _OPEN
    return _with_ties(heads, is_flat | ((_entanglement(covariance) > _EXACT) & ~heads.in_function), covariance)


def traded_off(heads: Heads, values: np.ndarray, reach: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """(row, output): constants whose interval has no end, or is left by a trade-off alone without a sign or size."""
    # A negative divisor that may be infinite may as well be positive.
    is_endless = np.isinf(reach).all(axis=2) | (np.isinf(reach[..., 0]) & heads.is_divisor & (values < 0))
    is_loose = (reach.max(axis=2) > abs(values)) & (reach.max(axis=2) > heads.size / _OPEN**2)
    is_loose &= np.where(values > 0, reach[..., 0], reach[..., 1]) >= abs(values)
    rows = np.flatnonzero((is_endless | is_loose).any(axis=1))
    is_loose[rows] &= _entanglement(covariance[rows]) > _ENTANGLED
    return _with_ties(heads, (is_endless | is_loose) & ~heads.in_function & ~heads.has_prior, covariance)


def _with_ties(heads: Heads, is_open: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Whatever moves in step with an undetermined constant is no better determined."""
    rows, constants = np.flatnonzero(is_open.any(axis=1)), np.flatnonzero(~heads.in_function)
    correlations = abs(covariance[rows]) / (outer(np.sqrt(diagonal(covariance[rows]).clip(0))) + 1e-300)
    is_tied = ((correlations[:, constants] > 0.99) & is_open[rows][:, constants, None]).any(axis=1)
    for part in heads.layout.slices.values():
        is_open[rows, part] |= is_tied[:, part].mean(axis=1, keepdims=True) > 0.5
    return is_open


def scaled_together(heads: Heads, values: np.ndarray, information: np.ndarray) -> np.ndarray:
    """(row, output): the unknowns that can be scaled together with a function, leaving the fit as it is. The function's
    prior would hide that.
    """
    belongs = np.array([heads.each(row.tolist()) for row in np.eye(len(heads.unknowns))])
    scalings = belongs * values[:, None]
    scalings /= np.sqrt(times(scalings**2, diagonal(information).clip(0)) + 1e-300)[..., None]
    strengths, directions = np.linalg.eigh(scalings @ information @ scalings.swapaxes(1, 2))
    is_involved = ((abs(directions) > 1e-3) & (strengths[:, None] < _EXACT**-2)).any(axis=2) & scalings.any(axis=2)
    found = is_involved @ belongs > 0
    return found & (found & heads.in_function).any(axis=1, keepdims=True)


def open_functions(heads: Heads) -> dict[str, str]:
    """The functions that the equation itself leaves open, each with its note."""
    notes = {}
    for name in (u.name for u in heads.unknowns if u.name in heads.free and u.name not in heads.anchors):
        growth, (knots,) = heads.free[name], heads.knots[name]
        argument, places = next(iter(growth.free_symbols), sp.Dummy()), np.linspace(knots.low, knots.high, 65).tolist()
        rates = np.array([complex(growth.xreplace({argument: sp.Float(place)}).evalf()) for place in places])
        # A free part with a pole among the data is ruled out by the function's being finite.
        if (abs(rates) * (knots.high - knots.low) < 50).all():
            part = f"any h with h'/h = {formula(growth)}" if growth != 0 else "any constant"
            power = sp.cancel(growth * argument)
            part = f"any multiple of {formula(argument**power)}" if power.is_number and power != 0 else part
            notes[name] = f"adding {part} to {name} changes nothing; write the whole flux as one unbounded function"
    return notes


def of_other_instruments(experiment: Experiment) -> np.ndarray:
    """(signal, output): a signal's own constants that only quantities which it does not hold depend on."""
    heads, family = experiment.heads, experiment.family
    found = np.zeros((len(experiment), len(heads)), bool)
    for run in experiment.runs:
        held = [name for name, values in run.alone.data.values.items() if not np.isnan(values).all()]
        idle = names_behind(family, list(experiment.data.values)) - names_behind(family, held)
        found[run.rows] = heads.each([unknown.name in idle for unknown in heads.unknowns])
    return found & ~heads.shared & ~heads.in_function


def anchor_notes(heads: Heads) -> list[str]:
    return [
        f"only the slope of {name} matters, so {name}({place:.4g}) is taken as 0"
        for name, place in heads.anchors.items()
    ]
