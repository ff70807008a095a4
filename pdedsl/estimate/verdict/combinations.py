"""Which combinations of undetermined constants the data do determine."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from pdedsl.estimate.answers import DECISIVE
from pdedsl.estimate.model.measurements import SOLVER_LEVEL
from pdedsl.estimate.optimise.nearby import rise
from pdedsl.estimate.optimise.refinement import Fit


@dataclass(frozen=True)
class _Combination:
    """A product of powers, or a weighted sum."""

    weights: np.ndarray
    is_product: bool

    def at(self, values: np.ndarray) -> float:
        return float(np.prod(values**self.weights) if self.is_product else self.weights @ values)

    def slopes(self, values: np.ndarray) -> np.ndarray:
        return self.at(values) * self.weights / values if self.is_product else self.weights

    def text(self, names: list[str], values: np.ndarray) -> str:
        pairs = [(name, weight) for name, weight in zip(names, self.weights.tolist(), strict=True) if weight]
        if self.is_product:
            factors = [("*" if k > 0 else "/") + name + f"^{abs(k):g}" * (abs(k) > 1) for name, k in pairs]
            return f"{''.join(factors)[1:]} = {self.at(values):.4g}"
        terms = [{"1": "", "-1": "-"}.get(f"{k:.3g}", f"{k:.3g}*") + name for name, k in pairs]
        return f"{' + '.join(terms).replace('+ -', '- ')} = {self.at(values):.4g}"


def combination_note(fit: Fit, row: int, names: set[str], covariance: np.ndarray) -> str:
    """A combination is named only if the fit stays as good far along the line on which it is constant."""
    heads = fit.experiment.heads
    constants = {name: place for name, place in heads.constants.items() if name in names}
    note = f"the data do not determine {', '.join(name for name in heads.layout.slices if name in names)}"
    if len(constants) < 2:
        return note
    places = list(constants.values())
    values = fit.optimum.unknowns[row, places]
    units = np.maximum(abs(values), 1e-3 * heads.size[places])
    variances, directions = np.linalg.eigh(covariance[np.ix_(places, places)] / np.outer(units, units))
    firm = _echelon(directions[:, variances < min(0.25, 1e-3 * variances[-1])].T)
    for prefers_products in (True, False) if len(firm) else ():
        found = [_as_combination(values, relative, units, prefers_products) for relative in firm]
        # One name by itself would only say where along the trade-off the fit happened to stop.
        if all(np.count_nonzero(combination.weights) > 1 for combination in found) and _holds(
            fit, row, places, found, units
        ):
            texts = [combination.text(list(constants), values) for combination in found]
            return f"{note} separately; they determine {' and '.join(texts)}"
    return f"{note} separately" if len(firm) else note


def _echelon(rows: np.ndarray) -> np.ndarray:
    """The same combinations, each with as few names as elimination leaves."""
    rows = rows.copy()
    for k in range(len(rows)):
        pivot = np.flatnonzero(abs(rows[k]) > 0.3 * abs(rows[k]).max())[0]
        rows[k] /= rows[k, pivot]
        others = np.arange(len(rows)) != k
        rows[others] -= np.outer(rows[others, pivot], rows[k])
    return rows


def _as_combination(
    values: np.ndarray, relative: np.ndarray, units: np.ndarray, prefers_products: bool
) -> _Combination:
    relative = relative * (abs(relative) > 0.003)
    powers, first = relative * np.sign(values), np.flatnonzero(relative)[0]
    if prefers_products and values.all():
        for multiple in (1, 2):
            whole = multiple * powers / powers[first]
            if np.allclose(whole, whole.round(), atol=0.05) and abs(whole).max() < 5:
                return _Combination(whole.round(), True)
    return _Combination(relative / units / (relative / units)[first], False)


def _holds(fit: Fit, row: int, places: list[int], combinations: list[_Combination], units: np.ndarray) -> bool:
    posterior, heads, values = fit.posterior, fit.experiment.heads, fit.optimum.unknowns[row, places]
    if not any(combination.is_product for combination in combinations):
        # Near 0 a value says nothing of how far a sum must hold to be more than a tangent.
        units = np.maximum(units, heads.size[places])
    wanted, moved = [combination.at(values) for combination in combinations], []
    for direction in null_space(np.array([combination.slopes(values) for combination in combinations]) * units).T:
        for way in (-0.5, 0.5):
            there = values + way * units * direction / abs(direction).max()
            for _ in range(8):
                slopes = np.array([combination.slopes(there) for combination in combinations]) * units
                gaps = np.subtract(wanted, [combination.at(there) for combination in combinations])
                norms = abs(slopes).max(axis=1)
                there = there + units * np.linalg.lstsq(slopes / norms[:, None], gaps / norms)[0]
            moved += [there] * bool(((heads.lower[places] <= there) & (there <= heads.upper[places])).all())
    members = posterior.prior.sharing.members
    group = np.arange(members) if members > 1 else np.array([row])
    rows, is_moved = np.tile(group, len(moved)), np.isin(np.arange(fit.optimum.unknowns.shape[1]), places)
    if not moved or (members > 1 and not heads.shared[places].all()):
        return False
    points = fit.optimum.unknowns[rows]
    points[:, places] = np.repeat(moved, members, axis=0)
    shares = np.maximum(SOLVER_LEVEL, fit.pattern[group])
    allowed = (posterior.counts[group] * (shares * fit.experiment.spread[group]) ** 2 / posterior.variance[group]).sum()
    return bool((rise(fit, rows, points, np.tile(is_moved, (len(rows), 1)))[0] < DECISIVE + allowed).all())
