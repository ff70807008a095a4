"""The noise in measured boundaries and inputs, as corrections that the fit finds."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pdedsl.estimate.model.bases import Basis
from pdedsl.estimate.model.blocks import Block, before_softplus, cosines
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.gaps import DIFFERENCE_ORDER, gap_modes, noise_of
from pdedsl.estimate.model.maps import Map
from pdedsl.estimate.model.measured import Boundary
from pdedsl.estimate.model.measurements import SOLVER_LEVEL
from pdedsl.estimate.model.starts import with_margin
from pdedsl.estimate.model.steady_problem import on_boundary
from pdedsl.language.family import Axis, Condition, measured_name
from pdedsl.solve.space.splines import Samples

# The modes that a smooth boundary may have, and those in which the noise of any other series is followed.
_MOST_SMOOTH, _NOISE_MODES = 64, 24


@dataclass(frozen=True)
class Correction:
    """The weights of the functions `names` are those of their samples, or `base`, plus amplitudes @ `modes`.

    The modes are (mode, weight), or each signal has its own. For a steady family they are given at the samples.
    """

    names: tuple[str, ...]
    block: Block
    modes: np.ndarray
    base: np.ndarray | None = None
    # Samples that are spent on the prior, and so leave the likelihood.
    spent: np.ndarray | None = None
    channel: int = 0
    # Of the `softplus` that the weights go through.
    softness: float = 0.0


def faces_as_maps(experiment: Experiment) -> list[Map]:
    """The measured boundaries that vary along another axis too. Their sensors stay in the likelihood."""
    maps = []
    for name, boundary in () if experiment.family.steady else experiment.boundaries.items():
        if boundary.readings.ndim > 2 and not experiment.is_clean:
            spline, size = (
                boundary.spline,
                np.maximum(experiment.spread[:, boundary.channel], boundary.spline.weights.std(axis=1)),
            )
            maps.append(Map.of_weights(name, spline.knots, spline.weights, size, np.inf * size))
    return maps


def corrections_of(experiment: Experiment, detail: float, mapped: Collection[str]) -> list[Correction]:
    family, found = experiment.family, list[Correction | None]()
    if family.steady:
        return [_steady_boundary(experiment, c) for c in family.conditions if c.kind == "measured"]
    for name, boundary in experiment.boundaries.items():
        found += [] if name in mapped else _of_boundary(experiment, name, boundary, detail)
    found += [_input(experiment, name, detail) for name in experiment.inputs if experiment.corrects_inputs]
    if leeway := experiment.felt_leeway:
        block = Block("trained", np.zeros(len(leeway)), 1 / leeway.effects[None], is_held=True)
        found.append(Correction(tuple(experiment.fixed), block, leeway.moves))
    return [correction for correction in found if correction]


def _of_boundary(experiment: Experiment, name: str, boundary: Boundary, detail: float) -> list[Correction | None]:
    if gaps := _gaps(experiment, name, boundary):
        return [_boundary(experiment, name, boundary), gaps]
    if experiment.is_clean:
        return []
    return [_smooth_boundary(experiment, name, boundary, detail) or _boundary(experiment, name, boundary)]


def _gaps(experiment: Experiment, name: str, boundary: Boundary) -> Correction | None:
    """None where a straight line over each gap is as good as a reading."""
    if not len(rows := np.flatnonzero(~boundary.is_read.all(axis=1))):
        return None
    series, times, spread = boundary.readings, boundary.coordinates[0], experiment.spread[:, boundary.channel]
    least = np.maximum(2 * noise_of(series, boundary.is_read), SOLVER_LEVEL * spread)
    found = [gap_modes(times, series[k], boundary.is_read[k], boundary.doubt[k], least[k], _MOST_SMOOTH) for k in rows]
    if not (count := max(len(own) for own, _ in found)):
        return None
    modes, size = np.zeros((len(series), count, len(times))), np.tile(spread[:, None], count)
    for row, (own, deviations) in zip(rows, found, strict=True):
        modes[row, : len(own)], size[row, : len(own)] = own, deviations
    weights = boundary.through(modes.reshape(-1, len(times))).weights
    return Correction((name,), Block("readings", np.arange(count), size), weights.reshape(len(series), count, -1))


def _smooth_boundary(experiment: Experiment, name: str, boundary: Boundary, detail: float) -> Correction | None:
    """A smooth function of time in its place, which the sensor's own samples are then fitted to."""
    series, frames = boundary.readings, boundary.coordinates[0]
    if series.ndim > 2:
        return None
    # The basis runs evenly over the frames, however they are spaced in time.
    shares, basis, noise = (
        np.linspace(0, 1, len(frames)),
        Basis(Axis("t", (0.0, 1.0))),
        noise_of(series, boundary.is_read),
    )
    basis = basis.with_count(with_margin(detail * basis.terms_needed(series, shares, noise, _MOST_SMOOTH), 1))
    if basis.count > _MOST_SMOOTH or not basis.is_determined_at(shares):
        return None
    modes = boundary.through(basis.matrix(shares).T).weights
    softness = experiment.softness(boundary.channel) * boundary.is_value
    series = before_softplus(series, softness, noise)
    level = series.mean(axis=1, keepdims=True)
    first = (series - level) @ basis.projector(shares).T
    size = experiment.spread[:, boundary.channel]
    block = Block("smooth" if softness else "flat", basis.wavenumbers, size, first, can_grow=True)
    return Correction((name,), block, modes, level, softness=softness)


def _boundary(experiment: Experiment, name: str, boundary: Boundary) -> Correction:
    """The readings as they are, less their noise in the modes where they vary most, which tell the most."""
    from scipy.fft import dctn

    series = boundary.readings
    strength = (dctn(series, axes=range(1, series.ndim)) ** 2).sum(axis=0).ravel()
    strength[0] = np.inf
    chosen = np.sort(np.argsort(-strength)[:_NOISE_MODES])
    modes = boundary.through(cosines(series.shape[1:], chosen)).weights
    spent = experiment.data.points[experiment.point, boundary.axis] == boundary.sensors
    if series.shape[1] < _NOISE_MODES:
        block = Block("readings", chosen, experiment.spread[:, boundary.channel], channel=boundary.channel)
    else:
        noise = noise_of(series, boundary.is_read if series.ndim == 2 else True)
        block = Block("readings", chosen, np.maximum(noise, 1e-9 * experiment.spread[:, boundary.channel]))
    return Correction((name,), block, modes, spent=spent, channel=boundary.channel)


def _steady_boundary(experiment: Experiment, condition: Condition) -> Correction:
    spent = on_boundary(experiment.family, experiment.data, condition)
    channel = experiment.channels.index(condition.field) if condition.field in experiment.channels else 0
    chosen = np.arange(min(spent.sum(), _NOISE_MODES))
    modes = np.zeros((len(chosen), len(spent)))
    if len(chosen):
        modes[:, spent] = cosines((int(spent.sum()),), chosen)
    name, size = measured_name(condition.field, condition.axis, condition.side, 0), experiment.spread[:, channel]
    if len(chosen) == spent.sum():
        # With a mode for each, the readings stay in the likelihood, which knows their noise best.
        return Correction((name,), Block("level", chosen, size), modes)
    return Correction((name,), Block("readings", chosen, size, channel=channel), modes, spent=spent, channel=channel)


def _input(experiment: Experiment, name: str, detail: float) -> Correction | None:
    """For an input of one argument whose samples scatter. The equation smooths, so the slow modes matter most."""
    given, (knots, *others) = experiment.data.given[name], experiment.inputs[name].spline.knots
    if others or given.shape[1] < 2 * DIFFERENCE_ORDER:
        return None
    series, at = given.values, given[given.dims[1]].values
    noise, spread = noise_of(series), series.std(axis=1)
    if (noise <= SOLVER_LEVEL * spread).all():
        return None
    most = min(len(at), 4 * _NOISE_MODES)
    chosen = np.arange(min(round(_NOISE_MODES * detail), most))
    if isinstance(knots, Samples):
        places = np.interp(np.arange(knots.count) / 3, np.arange(len(at)), at)
    else:
        places = knots.centres
    modes = np.array([np.interp(places, at, mode) for mode in cosines((len(at),), chosen)])
    size = np.maximum(noise, 1e-9 * spread.max())
    return Correction((name,), Block("input", chosen, size, can_grow=len(chosen) < most), modes)
