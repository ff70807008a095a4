"""The family's definitions of unknowns and constants alone, with intervals by the delta method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.normal import Z_95, diagonal
from pdedsl.estimate.optimise.refinement import Fit
from pdedsl.estimate.verdict.status import Verdict
from pdedsl.language.calculus import plain, without_deltas
from pdedsl.results.lazy import Lazy
from pdedsl.results.values import Constant, Function

# A combination of undetermined constants is itself determined if its error is under this share of its value.
_FIRM = 0.25


def derive_unchecked(
    experiment: Experiment, values: np.ndarray, settled: Mapping[str, Constant | Function]
) -> Sequence[dict[str, Constant]]:
    known = _known(experiment, values, np.arange(len(values)), settled)
    found = {name: _evaluated(formula, known, len(values)) for name, formula in experiment.family.derived}
    return Lazy(len(values), lambda k: {name: Constant(float(own[k])) for name, own in found.items()})


@np.errstate(all="ignore")
def derive(
    fit: Fit, verdict: Verdict, rows: np.ndarray, settled: Mapping[str, Constant | Function]
) -> Sequence[dict[str, Constant]]:
    heads, tables = fit.experiment.heads, dict[str, np.ndarray]()
    known = _known(fit.experiment, fit.optimum.unknowns[rows], rows, settled)
    for name, formula in fit.experiment.family.derived:
        own = [other for other in heads.constants if formula.has(plain(other))]
        value, places = _evaluated(formula, known, len(rows)), np.array([heads.constants[other] for other in own], int)
        slopes = {s.name: _evaluated(without_deltas(formula.diff(s)), known, len(rows)) for s in formula.free_symbols}
        gradient = np.reshape([slopes[other] for other in own], (len(own), len(rows))).T
        covariance, quantile = verdict.covariance[rows][:, places[:, None], places], verdict.quantile[rows]
        variance = np.einsum("si,sij,sj->s", gradient, covariance, gradient)
        if trained := {other: slope for other, slope in slopes.items() if other in settled}:
            with_own = np.einsum("si,sij->sj", gradient, verdict.covariance[rows[:, None], places])
            variance += _from_training(fit, rows, trained, with_own, settled)
        variance = variance.clip(0)
        is_open = np.array([bool(verdict.undetermined[row] & set(own)) for row in rows])
        values, ends = fit.optimum.unknowns[rows][:, places], verdict.intervals[rows][:, places]
        # A product whose factors keep their signs is as uncertain upward, by a factor, as downward.
        is_base = ~heads.is_exponent[places]
        by_factors = _is_product(formula, own) & (ends * values[..., None] >= 0)[:, is_base].all(axis=(1, 2))
        widths = quantile[:, None] * np.sqrt(diagonal(covariance))
        stretch = _stretch(values, ends, widths, gradient, by_factors[:, None] & is_base)
        reach = (quantile * np.sqrt(variance))[:, None] * np.where(is_open[:, None], 1, stretch) * [-1, 1]
        middle = value[:, None]
        interval = np.where(by_factors[:, None], middle * np.exp(reach / middle), middle + reach)
        if len(own) == 1 and not set(slopes) & set(settled):
            mapped = np.array([_evaluated(formula, known | {own[0]: end}, len(rows)) for end in ends[:, 0].T]).T
            is_monotone = (mapped[:, 0] - value) * (mapped[:, 1] - value) <= 0
            interval = np.where(is_monotone[:, None], np.sort(mapped, axis=1), interval)
        tables[name] = np.column_stack([value, interval])
        is_lost = np.isinf(fit.misfit[rows]) | (is_open & ~(np.sqrt(variance) < _FIRM * abs(value)))
        tables[name][is_lost] = np.nan

    def make(k: int) -> dict[str, Constant]:
        return {
            name: Constant(float(table[k, 0]), (float(table[k, 1]), float(table[k, 2])))
            for name, table in tables.items()
        }

    return Lazy(len(rows), make)


def _from_training(
    fit: Fit,
    rows: np.ndarray,
    slopes: Mapping[str, np.ndarray],
    with_own: np.ndarray,
    settled: Mapping[str, Constant | Function],
) -> np.ndarray:
    """The variance that settled constants add, by their `slopes`. They err together, and a signal's own follow them.

    `with_own` is (row, unknown): the covariance of each with the part of the quantity that those own constants make.
    """
    leeway, fixed = fit.experiment.leeway, fit.experiment.fixed
    if leeway is None or not set(slopes) <= set(fixed):
        errors = [slope * np.ptp(settled[name].interval) / (2 * Z_95) for name, slope in slopes.items()]
        return np.asarray(np.square(errors).sum(axis=0))
    outputs = [name for name, values in fixed.items() for _ in range(values.size)]
    changes = np.sum([np.outer(slope, leeway.moves[:, outputs.index(name)]) for name, slope in slopes.items()], axis=0)
    variance = (changes**2).sum(axis=1)
    for part, block in fit.posterior.prior.blocks:
        if block.prior == "trained":
            variance += 2 * (with_own[:, part] * changes[:, leeway.is_felt]).sum(axis=1) * block.belongs_to(rows)
    return np.asarray(variance)


def _known(
    experiment: Experiment, unknowns: np.ndarray, rows: np.ndarray, settled: Mapping[str, Constant | Function]
) -> dict[str, np.ndarray | float]:
    known: dict[str, np.ndarray | float] = {name: entry.value for name, entry in settled.items()}
    known |= {name: given.values[rows] for name, given in experiment.data.given.items() if given.ndim == 1}
    return known | {
        name: unknowns[:, place] for name, place in experiment.heads.constants.items() if name not in settled
    }


def _evaluated(formula: sp.Expr, known: Mapping[str, np.ndarray | float], count: int) -> np.ndarray:
    return np.broadcast_to(numpy_function((formula,))(known)[0], count).astype(float)


def _is_product(formula: sp.Expr, unknowns: Sequence[str]) -> bool:
    """Of powers or exponentials of these, or of several of them."""
    positive = {plain(name): sp.Dummy(positive=True) for name in unknowns}
    varying = formula.xreplace(positive).as_independent(*positive.values())[1]
    return bool(varying.is_positive and not varying.is_Symbol and not varying.is_Add)


def _stretch(
    values: np.ndarray, ends: np.ndarray, widths: np.ndarray, gradient: np.ndarray, by_factors: np.ndarray
) -> np.ndarray:
    """(signal, side): how far beyond the linearised the ends lie, averaged over the constants that push that way."""
    logged = abs(values[..., None] * np.log(ends / values[..., None]))
    reach = np.where(by_factors[..., None], logged, abs(ends - values[..., None]))
    ratios = np.fmax(reach / widths[..., None], 1)
    ratios = np.where(gradient[..., None] < 0, ratios[..., ::-1], ratios)
    weights = ((gradient * widths) ** 2)[..., None] + 1e-300
    return (
        np.sqrt((weights * ratios**2).sum(axis=1) / weights.sum(axis=1)) if values.size else np.ones((len(values), 2))
    )
