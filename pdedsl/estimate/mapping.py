"""Which unknown functions are fitted as maps, at the data's own resolution."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import KNOT_COUNTS, MOST_KNOTS, Heads
from pdedsl.estimate.model.maps import MOST_AMPLITUDES
from pdedsl.language.family import Unknown

# The splines along each argument of a map's first guess.
_COARSE = 4


def mappable(experiment: Experiment) -> list[str]:
    """The functions of coordinates that the data may show in more detail than heads can hold.

    A map belongs to one signal, so it cannot be shared by several.
    """
    family, heads = experiment.family, experiment.heads
    if experiment.parts or experiment.keeps_positive or (len(experiment) > 1 and heads.shared.any()):
        return []

    def is_mappable(unknown: Unknown) -> bool:
        arguments = unknown.arguments
        if not 0 < len(arguments) <= len(MOST_AMPLITUDES) or not set(arguments) <= {"t", *family.axis_names}:
            return False
        if unknown.name in heads.free or (family.steady and (arguments != family.axis_names or family.observed)):
            return False
        # Along one argument a map is only a second try.
        held = MOST_KNOTS[len(arguments)] if len(arguments) > 1 else 2 * KNOT_COUNTS[1]
        return math.prod(_counts(experiment, unknown)) > (held + _COARSE) ** len(arguments)

    return [unknown.name for unknown in heads.unknowns if is_mappable(unknown)]


def _counts(experiment: Experiment, unknown: Unknown) -> list[int]:
    """A spline for each sensor or frame, and those beyond the ends."""
    lattice = experiment.raw_lattice
    lines = {"t": lattice.times} | dict(zip(experiment.family.axis_names, lattice.coordinates, strict=True))
    return [min(len(lines[name]) + 3, MOST_AMPLITUDES[len(unknown.arguments)]) for name in unknown.arguments]


def with_few_knots(experiment: Experiment, names: Collection[str]) -> Experiment:
    coarse = {name: tuple(replace(along, count=_COARSE) for along in experiment.knots[name]) for name in names}
    return replace(experiment, knots={**experiment.knots, **coarse})


def with_maps(experiment: Experiment, names: Collection[str], values: np.ndarray) -> tuple[Experiment, np.ndarray]:
    """For one signal and the values (1, output) of its heads: the same with these functions as maps, and its heads."""
    knots = dict(experiment.knots)
    for unknown in (unknown for unknown in experiment.heads.unknowns if unknown.name in names):
        pairs = zip(knots[unknown.name], _counts(experiment, unknown), strict=True)
        knots[unknown.name] = tuple(replace(along, count=count) for along, count in pairs)
    fine: Heads = replace(experiment.heads, knots=knots)
    weights = fine.carried_from(experiment.heads, values)
    mapped = replace(experiment, knots=knots, mapped={name: weights[:, fine.layout.slices[name]] for name in names})
    return mapped, mapped.heads.carried_from(experiment.heads, values)
