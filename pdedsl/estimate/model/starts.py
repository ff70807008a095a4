"""The start of each state: a formula, a measured frame, or a latent function.

Taking a noisy frame as the exact start biases the coefficients and shrinks their intervals.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import sympy as sp

from pdedsl.errors import InputError
from pdedsl.estimate.model.bases import Basis
from pdedsl.estimate.model.blocks import Block, before_softplus, combined
from pdedsl.estimate.model.experiment import Experiment, position_of
from pdedsl.estimate.model.maps import MOST_AMPLITUDES, Map, cosine_basis
from pdedsl.estimate.model.measurements import CLEAN
from pdedsl.language.calculus import Jet
from pdedsl.solve.space.splines import apply_along

# By number of axes: the most modes along each, and the fewest for a start that its first frame does not determine.
_MOST_MODES = {1: 160, 2: 16, 3: 6}
_FEWEST_UNSEEN = {1: 14, 2: 7, 3: 4}
# A clean frame is the start if it has more sensors than this along each axis.
_DENSE = 8
# By number of axes: starts are maps where the Jacobian of their modes would hold more numbers than this.
_MOST_NUMBERS = {1: 3e7, 2: 5e6, 3: 5e6}
# So are those of one movie from this many modes on: what the modes leave out would grow, and a map costs less.
_FEW_MODES = 60
# A map that its first frame does not show has this many times as many amplitudes as there are sensors along an axis.
_BEYOND_SENSORS = 2


@dataclass(frozen=True)
class Start:
    """Of one real state: formula + base + modes @ amplitudes."""

    formula: sp.Expr | None = None
    is_imaginary: bool = False
    # (signal, *lattice coordinates), or (signal, 1, ...) for a level.
    base: np.ndarray | None = None
    bases: tuple[Basis, ...] = ()
    block: Block | None = None
    # Whether a clean frame was taken as it is, where a fit might have done better.
    is_presumed: bool = False
    # Of the `softplus` that the sum goes through.
    softness: float = 0.0
    # In place of the modes.
    map: Map | None = None

    @property
    def is_of_modes(self) -> bool:
        """Whether they are fitted."""
        return bool(self.bases and self.block and not self.block.is_held)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(basis.count for basis in (self.map or self).bases)


def with_margin(count: float, axes: int) -> int:
    """Later frames show more of the start than the first one does. Along several axes the margins multiply."""
    return round(count * (1.3 if axes == 1 else 1.0)) + 2


def _allows_maps(experiment: Experiment) -> bool:
    return not (experiment.family.steady or experiment.parts or experiment.is_clean or experiment.keeps_positive)


def is_movie(experiment: Experiment) -> bool:
    """Whether its starts may be maps, and its frames show more than modes can hold."""
    lines = experiment.data.grid or ()
    return _allows_maps(experiment) and len(lines) > 1 and min(map(len, lines)) > _MOST_MODES[len(lines)]


def uses_maps(experiment: Experiment) -> bool:
    """Whether fitted starts and measured faces are maps: where modes would be too few, or too costly."""
    system, data = experiment.system, experiment.data
    if experiment.has_maps is not None or experiment.mapped:
        return bool(experiment.has_maps or experiment.mapped)
    if not _allows_maps(experiment):
        return False
    if len(system.axes) > 1 and experiment.family.has_measured_boundary:
        return True
    declared, lattice, modes = {start.field for start in experiment.family.starts}, experiment.lattice, 0
    most, numbers = _MOST_MODES[len(system.axes)], _MOST_NUMBERS[len(system.axes)]
    if max(map(len, lattice.coordinates)) <= most and most ** len(system.axes) * experiment.values[0].size < numbers:
        return False
    for channel, name in enumerate(experiment.channels):
        if name in system.parts and name.partition(".")[0] not in declared:
            noise = np.maximum(experiment.sure_noise[:, channel], CLEAN * experiment.spread[:, channel])
            needed = _modes_needed(
                experiment, name, lattice.values[:, channel, 0], noise, [most + 1] * len(system.axes)
            )
            modes += math.prod(with_margin(count, len(needed)) for count in needed)
            if max(needed) > most or (is_movie(experiment) and len(experiment) == 1 and modes > _FEW_MODES):
                return True
    return modes * len(data.frame) * len(experiment.channels) > numbers


def _modes_needed(
    experiment: Experiment, name: str, frame: np.ndarray, noise: np.ndarray, most: list[float]
) -> list[int]:
    axes = enumerate(zip(experiment.system.axes, experiment.lattice.coordinates, strict=True))
    return [
        Basis.for_state(experiment.system, name, axis).terms_needed(np.moveaxis(frame, 1 + k, -1), at, noise, most[k])
        for k, (axis, at) in axes
    ]


def starts_of(experiment: Experiment, detail: float, as_maps: bool) -> list[Start]:
    declared, starts = {start.field: start.value for start in experiment.family.starts}, []
    for state in experiment.system.own_states:
        for k, name in enumerate(state.parts):
            if (formula := declared.get(state.name)) is not None:
                starts.append(Start(formula, bool(k)))
            elif state.is_lumped:
                starts.append(_level(experiment, name, state.name in declared))
            elif state.algebraic or (state.name in declared and not _is_kept_positive(experiment, name)):
                starts.append(_measured(experiment, name, is_noisy=not (state.algebraic or experiment.is_clean)))
            else:
                starts.append(_latent(experiment, name, detail, as_maps))
    return starts


def _level(experiment: Experiment, name: str, is_measured: bool) -> Start:
    """Of a lumped state."""
    shape, channels = (len(experiment), *[1] * len(experiment.system.axes)), experiment.channels
    if name not in channels:
        if is_measured:
            raise InputError(f"the start of {name} is to be measured, but the data do not hold {name}")
        size = np.full(len(experiment), experiment.sizes[position_of(name).partition(".")[0]])
        if name != position_of(name):
            return Start(block=Block("level", np.zeros(1), size * 30 / np.ptp(experiment.sampling.times)))
        return Start(base=size.reshape(shape) / 2, block=Block("level", np.zeros(1), size))
    channel = channels.index(name)
    first = experiment.lattice.values[:, channel, 0].reshape(len(experiment), -1)[:, 0]
    size = np.maximum(experiment.spread[:, channel], abs(first))
    if is_measured:
        return Start(
            base=first.reshape(shape), block=Block("readings", np.zeros(1), size, is_held=True, channel=channel)
        )
    return Start(base=first.reshape(shape), block=Block("level", np.zeros(1), size))


def _is_kept_positive(experiment: Experiment, name: str) -> bool:
    """Then a measured frame cannot be the start, as its noise would grow."""
    return name in experiment.channels and experiment.softness(experiment.channels.index(name)) > 0


def _measured(experiment: Experiment, name: str, is_noisy: bool) -> Start:
    lattice, axes = experiment.lattice, experiment.system.axes
    if name not in experiment.channels:
        return Start()
    channel = experiment.channels.index(name)
    frame = lattice.values[:, channel, 0]
    if not is_noisy:
        return Start(base=frame)
    bases = tuple(
        Basis.for_state(experiment.system, name, axis).with_count(min(len(at), _MOST_MODES[len(axes)]))
        for axis, at in zip(axes, lattice.coordinates, strict=True)
    )
    power = math.prod((b.matrix(at) ** 2).sum(axis=0).mean() for b, at in zip(bases, lattice.coordinates, strict=True))
    wavenumbers, size = combined([basis.wavenumbers for basis in bases]), experiment.spread[:, channel]
    block = Block("readings", wavenumbers, size, is_held=True, channel=channel, per_noise=power**-0.5)
    return Start(base=frame, bases=bases, block=block)


def _latent(experiment: Experiment, name: str, detail: float, as_map: bool) -> Start:
    lattice, axes, channels = experiment.lattice, experiment.system.axes, experiment.channels
    seen_as = next((other for other in (name, position_of(name)) if other in channels), None)
    channel = channels.index(seen_as) if seen_as else _channel_showing(experiment, name)
    frame, size = lattice.values[:, channel, 0], experiment.spread[:, channel]
    noise = np.maximum(experiment.sure_noise[:, channel], CLEAN * size)
    is_first_frame = seen_as == name and lattice.times[0] == experiment.sampling.times[0]
    if experiment.is_clean and is_first_frame and detail == 1 and min(map(len, lattice.coordinates)) > _DENSE:
        return Start(base=frame, is_presumed=True)
    if as_map:
        frame, size = (frame, size) if seen_as == name else _unseen(experiment, name, channel, seen_as is None)
        return _as_map(
            experiment,
            name,
            frame,
            size,
            noise if is_first_frame and _is_imaged(experiment, channel) else np.inf * noise,
        )

    growth, most = detail ** (1 / len(axes)), [min(_MOST_MODES[len(axes)], a.count or math.inf) for a in axes]
    needed = _modes_needed(experiment, seen_as or name, frame, noise, most)
    bases = [
        Basis.for_state(experiment.system, seen_as or name, axis).with_count(
            int(min(with_margin(count * growth, len(axes)), limit))
        )
        for axis, count, limit in zip(axes, needed, most, strict=True)
    ]
    read = np.count_nonzero(experiment.weight[:, channel, experiment.frame == 0], axis=1).min()
    is_seen = is_first_frame and read > math.prod(basis.count for basis in bases)
    is_seen = is_seen and all(map(Basis.is_determined_at, bases, lattice.coordinates))
    softness = experiment.softness(channel) * (seen_as == name)
    frame, is_seen = before_softplus(frame, softness, noise), is_seen and not softness
    if not is_seen:
        fewest = round(_FEWEST_UNSEEN[len(axes)] * growth)
        bases = [b.with_count(int(min(max(b.count, fewest), limit))) for b, limit in zip(bases, most, strict=True)]

    if seen_as != name:
        frame, size = _unseen(experiment, name, channel, seen_as is None)
    # Standing waves hold no level.
    base = frame.mean(axis=tuple(range(1, frame.ndim)), keepdims=True) * (not any(basis.zeros for basis in bases))
    first = apply_along(list(map(Basis.projector, bases, lattice.coordinates)), frame - base)
    can_grow = any(basis.count < limit - 1 for basis, limit in zip(bases, most, strict=True))
    if seen_as == name and not softness and any(b.count >= limit - 1 for b, limit in zip(bases, most, strict=True)):
        # What lies beyond the last mode is taken from the frame, where that is more than noise.
        left = frame - base - apply_along(list(map(Basis.matrix, bases, lattice.coordinates)), first)
        stands_out = np.sqrt((left**2).reshape(len(left), -1).mean(axis=1)) > 2 * noise
        base = base + left * stands_out.reshape(-1, *[1] * len(axes)) if stands_out.any() else base
    if experiment.keeps_waves:
        # Waves that are mere noise would need a fine grid, and pass for information on how fast they run.
        is_shown = combined([np.arange(b.count) >= count for b, count in zip(bases, needed, strict=True)]) == 0
        first, is_seen = first * is_shown.reshape(first.shape[1:]), False
    wavenumbers = combined([basis.wavenumbers for basis in bases])
    block = Block("flat" if is_seen else "smooth", wavenumbers, size, first.reshape(len(first), -1), can_grow=can_grow)
    return Start(base=base, bases=tuple(bases), block=block, softness=softness)


def _unseen(experiment: Experiment, name: str, channel: int, is_hidden: bool) -> tuple[np.ndarray, np.ndarray]:
    """A first frame and a size for a hidden state, or else for the rate of change of this channel."""
    if not is_hidden:
        return _first_rate(experiment, channel)
    typical, size = experiment.sizes.get(name.partition(".")[0], 0), experiment.spread[:, channel]
    if not experiment.has_fields:
        size = np.full_like(size, typical or experiment.sizes[position_of(name)] / np.ptp(experiment.sampling.times))
    return np.full_like(experiment.lattice.values[:, channel, 0], typical / 2), size


def _is_imaged(experiment: Experiment, channel: int) -> bool:
    """Whether the first frame holds most points of a grid."""
    read = np.count_nonzero(experiment.weight[:, channel, experiment.frame == 0], axis=-1).max()
    return experiment.data.grid is not None and 2 * read > len(experiment.data.points)


def _as_map(experiment: Experiment, name: str, frame: np.ndarray, size: np.ndarray, noise: np.ndarray) -> Start:
    """`noise` is that of the frame, or infinite if it is only a guess."""
    axes, lines = experiment.system.axes, experiment.lattice.coordinates
    bases, projectors, gain = [], [], 1.0
    for axis, at in zip(axes, lines, strict=True):
        spanning = round((len(at) - 1) * (axis.ends[1] - axis.ends[0]) / (np.ptp(at) or np.inf))
        count = spanning if experiment.data.grid is not None and len(at) > 2 * _DENSE else _BEYOND_SENSORS * len(at)
        count = min(count, axis.count or count, MOST_AMPLITUDES[len(axes)])
        standing = Basis.for_state(experiment.system, position_of(name), axis)
        bases.append(standing.with_count(count) if standing.zeros else cosine_basis(axis, count))
        seen = bases[-1].with_count(min(bases[-1].count, len(at)))
        projectors.append(np.pad(seen.projector(at), ((0, bases[-1].count - seen.count), (0, 0))))
        gain *= 2 / len(at)
    level = frame.mean(axis=tuple(range(1, frame.ndim)), keepdims=True) * all(0 not in b.zeros for b in bases)
    first, state = apply_along(projectors, frame - level), experiment.system.parts.index(name)
    return Start(base=level, map=Map(tuple(bases), level.ravel(), size, first, gain * noise**2, state))


def _channel_showing(experiment: Experiment, name: str) -> int:
    """For a field that is not observed: a channel that varies in space as it does, and so shows how rough it is."""
    uses = [entry.name for entry in experiment.system.outputs if entry.axes and entry.formula.has(Jet.of(name))]
    return next((experiment.channels.index(other) for other in uses if other in experiment.channels), 0)


def _first_rate(experiment: Experiment, channel: int) -> tuple[np.ndarray, np.ndarray]:
    """An observed field's rate of change at its first frame, and how large that might be."""
    lattice = experiment.lattice
    times = lattice.times[:4] - lattice.times[0]
    span = times[-1] or 1.0
    slope = np.linalg.pinv(np.vander(times / span, min(len(times), 3), True))[min(1, len(times) - 1)] / span
    rate = experiment.system.direction * np.tensordot(slope, lattice.values[:, channel, :4], (0, 1))
    return rate, experiment.spread[:, channel] * len(times) / span
