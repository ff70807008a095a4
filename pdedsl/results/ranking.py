"""Ranks families by how well each forecasts frames that its fit did not see."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import choose_knots
from pdedsl.language.family import Family
from pdedsl.results.fits import fit_experiment
from pdedsl.results.horizon import Horizon
from pdedsl.results.scores import context_frames, cut_context, score

_SEEN = 0.75
# Errors this close are a tie, which the simpler family wins.
_TIE = 1.02


def held_out_error(experiment: Experiment) -> float:
    """The RMS error over the last quarter of the frames; infinite where there is no forecast."""
    family, data = experiment.family, experiment.data
    frames = context_frames(len(data.times), _SEEN)
    context = cut_context(family, data, frames)
    seen = replace(experiment, data=context, knots=choose_knots(family, context))
    scores = score(family, fit_experiment(seen, Horizon.covering(data)), data, frames)
    return math.sqrt(float(np.nan_to_num(scores.prediction_errors, nan=math.inf, posinf=math.inf).mean()))


@dataclass(frozen=True)
class Ranking:
    order: list[int]
    entries: tuple[dict[str, Any], ...]

    @classmethod
    def of(cls, families: Sequence[Family], errors: Sequence[float]) -> Ranking:
        def key(k: int) -> tuple[float, int, float]:
            complexity = sum(4 ** len(unknown.arguments) for unknown in families[k].unknowns)
            return max(errors[k], _TIE * min(errors)), complexity, errors[k]

        order = sorted(range(len(families)), key=key)
        names = [
            f.source.name if f.source.name != "<text>" else f.source.text.strip().partition("\n")[0] for f in families
        ]
        return cls(order, tuple({"family": names[k], "held_out_rms": errors[k]} for k in order))
