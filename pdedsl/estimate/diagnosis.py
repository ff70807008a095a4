"""Intervals, and whether a fit can be trusted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from pdedsl.estimate.heads import Heads
from pdedsl.estimate.least_squares import Reduced, invert, solve_shared, times
from pdedsl.estimate.refine import SOLVER_LEVEL, Refined, declared_grid_error
from pdedsl.estimate.residuals import Correlation, autocorrelation, correlation, inflation
from pdedsl.estimate.results import Status
from pdedsl.estimate.sensitivity import NUDGE, slopes

# No interval claims more than this accuracy of the solution, relative to its spread.
_LEAST_ERROR = 1e-7
# A coarse declared grid excuses a pattern up to this share of the data's spread.
_MOST_EXCUSED = 0.03

_UNRESOLVED = (
    "the solver's grid did not converge; shrink the domain to what matters, or declare a grid, as in `2000 cells`"
)


@dataclass
class Diagnosis:
    """For each signal."""

    status: list[Status]
    notes: list[list[str]]
    rms: np.ndarray
    # Of all unknowns, and the standard errors that a 95% interval spans on each side.
    covariance: np.ndarray
    reach: np.ndarray
    undetermined: list[set[str]]
    # Whether the data contradict the population that the model was trained on.
    surprising: np.ndarray
    # The data's own normal equations for the heads.
    reduced: Reduced | None = None
    # Of a declared grid, relative to the data's spread.
    grid_error: float = 0.0


def diagnose(refined: Refined) -> Diagnosis:
    experiment, shooting, optimum, prior = refined.experiment, refined.shooting, refined.optimum, refined.prior
    heads, signals, size = experiment.heads, len(experiment), optimum.unknowns.shape[1]
    good = np.flatnonzero(~optimum.failed & np.isfinite(refined.residuals.sum(axis=(1, 2))))
    failure = "the solver blew up from every first guess; a term may be missing or have the wrong sign"
    result = Diagnosis(
        ["blew_up"] * signals,
        [[failure] for _ in range(signals)],
        np.full(signals, np.nan),
        np.full((signals, size, size), np.nan),
        np.full(signals, np.nan),
        [set(heads.layout.slices) for _ in range(signals)],
        np.zeros(signals, bool),
    )
    if not len(good):
        return result
    used, variance, spread = shooting.weight[good] > 0, optimum.variance[good], experiment.spread[good]
    residuals, counts = refined.residuals[good] * used, used.sum(axis=2).clip(1)
    squares = np.einsum("skm,skm->sk", residuals, residuals)
    result.rms[good] = np.sqrt(squares.sum(axis=1) / counts.sum(axis=1))
    weighted = residuals * shooting.weight[good]
    linked = correlation(
        weighted / np.sqrt((weighted**2).sum(axis=2, keepdims=True) / counts[..., None] + 1e-300), refined.neighbours
    )
    result.grid_error = grid_error = declared_grid_error(refined)
    pattern = np.sqrt(linked.pattern * (squares / counts / spread**2).max(axis=1))
    misfit = pattern > np.maximum(np.clip(grid_error, SOLVER_LEVEL, _MOST_EXCUSED), 3 * refined.error[good])
    # A solver's error, ours or the data's, is as correlated as can be, so all of it counts against every coefficient.
    systematic = np.maximum(np.maximum(refined.error[good] / 2, pattern * ~misfit), _LEAST_ERROR)
    effective = variance * linked.inflation[:, None] + counts * (systematic[:, None] * spread) ** 2
    unknowns = optimum.unknowns[good]
    result.reduced = reduced = Reduced.of(optimum.normal, good, effective, unknowns, shooting.nuisance_precision[good])
    precision = prior.precision(good, len(good))
    covariance = solve_shared(reduced.matrix + precision, reduced.gradient, heads.shared)[1]
    result.covariance[good] = reduced.covariance(covariance)
    widening = _narrow(refined, result.covariance, good, linked)
    covariance = result.covariance[good, : len(heads), : len(heads)]
    result.reach[good] = special.stdtrit(
        np.maximum((shooting.counts[good].sum(axis=1) - size) / linked.inflation, 2), 0.975
    )
    values = unknowns[:, : len(heads)]
    if prior.population:
        gap = values - prior.mean
        tension = np.einsum("si,si->s", gap, times(precision, gap))
        pull = np.einsum(
            "si,si->s", reduced.gradient, times(invert(reduced.matrix + 1e-3 * precision), reduced.gradient)
        )
        # A wrong prior leaves correlated residuals, which must not excuse it.
        result.surprising[good] = tension + pull * linked.inflation > special.chdtri(len(heads), 1e-3)

    errors = np.sqrt(np.einsum("sii->si", covariance).clip(0))
    vague = is_vague(values, errors, covariance, heads)
    at_bound = (np.minimum(values - heads.lower, heads.upper - values) <= 1e-3 * np.minimum(heads.size, errors)).any(
        axis=1
    )
    dropped = (experiment.weight[good] > 0) & ~used
    for row, signal in enumerate(good.tolist()):
        notes: list[str] = []
        status: Status = "ok"
        result.undetermined[signal] = set()
        if dropped[row].any():
            notes.append(_outlier_note(refined, dropped[row], signal))
            if _are_clustered(refined, dropped[row]):
                status = "misfit"
                notes.append("the outliers crowd into one region, so they look like a feature that the equation misses")
        if experiment.sensor_offsets:
            notes.append(_offset_note(refined, signal))
        if at_bound[row]:
            pull = abs(reduced.gradient[row]) * errors[row]
            notes += bound_notes(heads, values[row], errors[row])
            stuck = np.minimum(values[row] - heads.lower, heads.upper - values[row]) <= 1e-3 * np.minimum(
                heads.size, errors[row]
            )
            if (
                not heads.shared.any()
                and (pull * stuck > 4).any()
                and result.rms[signal] > SOLVER_LEVEL * spread[row].min()
            ):
                status = "misfit"
                notes.append("the data ask for a value well beyond the bound")
        if misfit[row]:
            status = "misfit"
            notes.append(
                f"the model is strained: {linked.pattern[row]:.0%} of the residual's variance is a pattern, not noise, "
                "so a term or a boundary condition may be missing; the intervals are widened"
            )
        elif linked.inflation[row] > 1.5 and result.rms[signal] > SOLVER_LEVEL * spread[row].min():
            notes.append(f"the residuals are correlated; the intervals are widened up to {widening[row]:.1f} times")
        if grid_error > SOLVER_LEVEL and pattern[row] > SOLVER_LEVEL:
            notes.append(
                f"the declared grid is off by about {grid_error:.1%}, which may explain the residual; "
                "refine or remove it"
            )
        settled = optimum.converged[signal] or result.rms[signal] < SOLVER_LEVEL / 10 * spread[row].min()
        if not settled or refined.error[signal] > max(10 * SOLVER_LEVEL, result.rms[signal] / spread[row].max()):
            status = "not_converged"
            notes.append(_UNRESOLVED if settled else "the fit did not settle")
        # A fit that explains little determines little, but then the misfit is the news.
        if vague[row].any() and not (misfit[row] and pattern[row] > 0.1):
            status = "unidentifiable"
            result.undetermined[signal] = {name for name, part in heads.layout.slices.items() if vague[row, part].any()}
            notes.append(combination_note(heads, result.undetermined[signal], values[row], covariance[row]))
        result.status[signal], result.notes[signal] = status, notes
    return result


def _narrow(refined: Refined, covariance: np.ndarray, good: np.ndarray, linked: Correlation) -> np.ndarray:
    """Correlated residuals cost a constant less where its own influence on the fit changes sign within their reach.

    Scales `covariance` in place, and gives the largest factor by which each signal's intervals stay widened.
    """
    experiment, shooting, heads = refined.experiment, refined.shooting, refined.experiment.heads
    widening = np.sqrt(linked.inflation)
    constants = [
        heads.layout.slices[u.name].start
        for u in heads.unknowns
        if not u.arguments and not (u.shared and len(good) > 1)
    ]
    noisy = refined.optimum.variance[good].max(axis=1) > (SOLVER_LEVEL * experiment.spread[good].min(axis=1)) ** 2
    for row in np.flatnonzero((linked.inflation > 1.5) & noisy) if constants else ():
        signal = good[row : row + 1]
        unknowns, moves = refined.optimum.unknowns[signal], covariance[signal][:, constants]
        (sizes,) = shooting.sizes(unknowns, signal)
        moves *= NUDGE / abs(moves / sizes).max(axis=2, keepdims=True)
        found = slopes(shooting, unknowns, signal, moves, np.ones(moves.shape[:2]), experiment.sampling)
        influence = np.moveaxis(found[0, experiment.observed], 2, 0)
        influence *= shooting.weight[signal] / np.sqrt(refined.optimum.variance[signal, :, None])
        if np.isfinite(influence).all():
            own = inflation(
                linked.lags[:, :, row, None], autocorrelation(influence, refined.neighbours, linked.lags.shape[1])
            )
            scale = np.ones(len(sizes))
            scale[constants] = np.sqrt(np.minimum(own / linked.inflation[row], 1))
            covariance[signal] *= np.outer(scale, scale)
            widening[row] *= scale[: len(heads)].max()
    return widening


def is_vague(values: np.ndarray, errors: np.ndarray, covariance: np.ndarray, heads: Heads) -> np.ndarray:
    """(signal, output): an error far beyond the value and its natural size, or one that only a trade-off causes."""
    magnitude = np.maximum(abs(values), heads.size)
    vague = np.zeros(values.shape, bool)
    constants = np.array([heads.layout.slices[u.name].start for u in heads.unknowns if not u.arguments], int)
    for unknown in heads.unknowns:
        part = heads.layout.slices[unknown.name]
        vague[:, part] = np.median(errors[:, part] / magnitude[:, part], axis=1, keepdims=True) > 10
    # How many times larger the error is than it would be with every other coefficient known.
    entangled = errors * np.sqrt(np.einsum("sii->si", invert(covariance)).clip(0))
    is_trade_off = (entangled > 1e4) | (
        (entangled > 100) & (errors > 0.05 * abs(values)) & (errors > 0.01 * heads.size)
    )
    vague[:, constants] |= is_trade_off[:, constants]
    # Whatever moves in step with such a constant is no better determined.
    ties = abs(covariance[:, constants]) / (errors[:, constants, None] * errors[:, None, :] + 1e-300)
    tied = ((ties > 0.99) & vague[:, constants, None]).any(axis=1)
    for part in heads.layout.slices.values():
        vague[:, part] |= tied[:, part].mean(axis=1, keepdims=True) > 0.5
    return vague


def combination_note(heads: Heads, names: set[str], values: np.ndarray, covariance: np.ndarray) -> str:
    constants = [u.name for u in heads.unknowns if u.name in names and not u.arguments]
    note = f"the data do not determine {', '.join(name for name in heads.layout.slices if name in names)}"
    if len(constants) < 2:
        return note
    index = [heads.layout.slices[name].start for name in constants]
    at = values[index]
    units = np.maximum(abs(at), 1e-3 * heads.size[index])
    variances, directions = np.linalg.eigh(covariance[np.ix_(index, index)] / np.outer(units, units))
    firm = directions[:, variances < min(0.25, 1e-3 * variances[-1])].T
    found = [_describe(constants, at, row, units) for row in _echelon(firm)]
    return f"{note} separately; they determine {' and '.join(found)}" if found else note


def _echelon(rows: np.ndarray) -> np.ndarray:
    """The same combinations, each with as few names as elimination leaves."""
    rows = rows.copy()
    for k in range(len(rows)):
        pivot = np.flatnonzero(abs(rows[k]) > 0.3 * abs(rows[k]).max())[0]
        rows[k] /= rows[k, pivot]
        others = np.arange(len(rows)) != k
        rows[others] -= np.outer(rows[others, pivot], rows[k])
    return rows


def _describe(names: list[str], values: np.ndarray, relative: np.ndarray, units: np.ndarray) -> str:
    """A product of powers where the exponents are whole, and otherwise a weighted sum."""
    involved = abs(relative) > 0.003
    powers = relative * np.sign(values)
    powers = powers / powers[involved][0]
    factors = relative / units / (relative / units)[involved][0]
    is_plain_sum = np.allclose(abs(factors[involved]), 1, atol=0.01)
    if np.allclose(powers, powers.round(), atol=0.002) and values.all() and not is_plain_sum:
        terms = [
            ("*" if k > 0 else "/") + name + f"^{abs(k):g}" * bool(abs(k) > 1)
            for name, k in zip(names, powers.round(), strict=True)
            if k
        ]
        return f"{''.join(terms)[1:]} = {np.prod(values ** powers.round()):.4g}"
    terms = [
        {"1": "", "-1": "-"}.get(f"{factor:.3g}", f"{factor:.3g}*") + name
        for name, factor, used in zip(names, factors, involved, strict=True)
        if used
    ]
    return f"{' + '.join(terms).replace('+ -', '- ')} = {factors[involved] @ values[involved]:.4g}"


def bound_notes(heads: Heads, values: np.ndarray, errors: np.ndarray) -> list[str]:
    notes = []
    for unknown in heads.unknowns:
        part = heads.layout.slices[unknown.name]
        for word, bound in (("lower", unknown.lower), ("upper", unknown.upper)):
            if (abs(values[part] - bound) <= 1e-3 * np.minimum(heads.size[part], errors[part])).any():
                notes.append(
                    f"{unknown.name} is stuck at its {word} bound, {bound:g}" + " in places" * bool(unknown.arguments)
                )
    return notes


def _are_clustered(refined: Refined, dropped: np.ndarray) -> bool:
    """Whether outliers lie at several neighbouring sensors, as faults of the instruments would not."""
    points, point = refined.experiment.data.points, refined.experiment.point[dropped.any(axis=0)]
    if len(point) < 8 or np.bincount(point).max() > 0.7 * len(point):
        return False
    low, high = np.quantile(points[point], [0.15, 0.85], axis=0)
    return bool(((points >= low) & (points <= high)).all(axis=1).mean() < 0.15 ** points.shape[1] * 0.7)


def _offset_note(refined: Refined, signal: int) -> str:
    experiment, which = refined.experiment, np.array([signal])
    gap = (
        experiment.values[which]
        - refined.shooting.predictions(refined.optimum.unknowns[which], which)
        - refined.residuals[which]
    )[0, 0]
    offsets = gap[np.unique(experiment.point, return_index=True)[1]]
    return "sensor offsets: " + ", ".join(f"{offset:.3g}" for offset in offsets[:20]) + ", ..." * (len(offsets) > 20)


def _outlier_note(refined: Refined, dropped: np.ndarray, signal: int) -> str:
    experiment = refined.experiment
    point, data = experiment.point, experiment.data
    lost = np.bincount(point, dropped.any(axis=0))
    broken = np.flatnonzero((lost >= 4) & (lost >= 0.1 * np.bincount(point)))
    state, sample = np.unravel_index(np.argmax(abs(refined.residuals[signal]) * dropped), dropped.shape)

    def place(index: int) -> str:
        return ", ".join(f"{name} = {value:g}" for name, value in zip(data.axes, data.points[index], strict=True))

    time = data.times[:: experiment.system.direction][experiment.frame[sample]]
    note = f"left out {dropped.sum():,} outliers, the largest at t = {time:g}, {place(point[sample])}"
    return note + "".join(f"; the sensor at {place(index)} glitches" for index in broken[:5])
