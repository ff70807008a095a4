"""What a fit's maps are, and how far they may be off, from draws of their posterior."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from pdedsl.estimate.model.forward import Forward
from pdedsl.estimate.model.maps import Map
from pdedsl.estimate.normal import Z_95
from pdedsl.estimate.optimise.refinement import Fit
from pdedsl.estimate.verdict.status import Verdict
from pdedsl.results.values import Function
from pdedsl.solve.space.splines import Knots, Spline, apply_along

_DRAWS = 8
# A band's variance is averaged over so many knots to each side, as few draws give a ragged one.
_SMOOTHING = 1.0


def _draws(fit: Fit, row: int) -> np.ndarray:
    """(draw, amplitude), whose squares add up to the variance. Student's t allows for their being few."""
    draws = fit.maps[row].more_draws(fit.optimum.unknowns[row], _DRAWS)
    return draws * special.stdtrit(len(draws), 0.975) / Z_95 / np.sqrt(len(draws))


@dataclass(frozen=True)
class FittedMap:
    """The spline weights of an unknown function, and changes (move, weight) whose squares add up to those of its
    95% band. They are changes of the logarithm if it `is_logged`.
    """

    knots: tuple[Knots, ...]
    weights: np.ndarray
    moves: np.ndarray
    is_logged: bool


def fitted_maps(fit: Fit, verdict: Verdict, row: int) -> dict[str, FittedMap]:
    if np.isinf(fit.misfit[row]) or not fit.experiment.mapped:
        blanks = {name: np.nan * weights for name, weights in fit.experiment.mapped.items()}
        return {name: FittedMap(fit.experiment.knots[name], blank[0], blank, False) for name, blank in blanks.items()}
    following, span = fit.maps[row], fit.maps[row].span
    amplitudes, part = following.amplitudes(fit.optimum), span.part
    variances, axes = np.linalg.eigh(np.nan_to_num(verdict.covariance[row, part, part]))
    # An error of the equation or of the grid may mimic any feature of a map, as it may any constant.
    draws = _draws(fit, row) * np.sqrt(1 + verdict.strain[row] / max(1.0, following.freedom.sum()))
    moves = Z_95 * np.vstack([draws, (axes * np.sqrt(variances.clip(0))).T @ span.directions[row]])
    # The data seldom tell an edge from a steep slope, so the band holds the answer of the other prior too.
    moves = moves if following.other is None else np.vstack([moves, following.other - amplitudes])

    def fitted(entry: Map, place: slice) -> FittedMap:
        weights, changes = entry.weights(amplitudes[None, place], np.array([row]))[0], entry.change(moves[:, place])
        if following.has_edges:
            # Nor do they place one to within a knot.
            values = entry.change(amplitudes[None, place])
            changes = np.vstack([changes, *(np.gradient(values, axis=axis) for axis in range(1, values.ndim))])
        return FittedMap(fit.experiment.knots[entry.name], weights, changes.reshape(len(changes), -1), bool(entry.sign))

    return {
        entry.name: fitted(entry, at) for entry, at in zip(span.maps, span.places, strict=True) if entry.is_coefficient
    }


def map_functions(fit: Fit, verdict: Verdict, row: int) -> dict[str, Function]:
    """Tabulated at their knots."""
    functions, maps = {}, fitted_maps(fit, verdict, row)
    for unknown in (unknown for unknown in fit.experiment.family.unknowns if unknown.name in fit.experiment.mapped):
        fitted = maps[unknown.name]
        knots, shape = fitted.knots, [along.count for along in fitted.knots]
        matrices = [along.matrix(along.places) for along in knots]
        value, moves = (apply_along(matrices, array.reshape(-1, *shape)) for array in (fitted.weights, fitted.moves))
        squares = (moves**2).sum(axis=0)
        ends = np.multiply.outer([-1, 1], np.sqrt(np.maximum(squares, ndimage.gaussian_filter(squares, _SMOOTHING))))
        interval = value * np.exp(ends.clip(-50, 50) * np.sign(value)) if fitted.is_logged else value + ends
        limits, at = (unknown.lower, unknown.upper), tuple(along.places for along in knots)
        spline = Spline(knots, fitted.weights[None].clip(*limits))
        functions[unknown.name] = Function(
            unknown.arguments, at, value[0].clip(*limits), interval.clip(*limits), spline
        )
    return functions


def with_draws(
    fit: Fit, forward: Forward, rows: np.ndarray, covariance: np.ndarray
) -> tuple[Forward, np.ndarray, np.ndarray]:
    """A forward model, its unknowns and their covariance, in which the maps may also err outside their span."""
    span, unknowns = fit.maps[int(rows[0])].span, fit.optimum.unknowns[rows]
    draws = np.zeros((len(span.centre), _DRAWS, span.centre.shape[1]))
    draws[rows] = [_draws(fit, row)[:_DRAWS] for row in rows.tolist()]
    forward, part = copy.copy(forward), slice(span.part.start, span.part.stop + _DRAWS)
    latents = forward.latents = copy.copy(forward.latents)
    latents.span = replace(span, part=part, directions=np.concatenate([span.directions, draws], axis=1))
    latents.size = np.hstack([latents.size, [span.sizes(own, row) for row, own in enumerate(draws)]])
    wider = np.pad(covariance, ((0, 0), (0, _DRAWS), (0, _DRAWS)))
    wider[:, -_DRAWS:, -_DRAWS:] = np.eye(_DRAWS)
    return forward, np.pad(unknowns, ((0, 0), (0, _DRAWS))), wider
