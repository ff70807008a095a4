"""Alternates between the maps' priors, their span, and the optimum within it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pdedsl import progress
from pdedsl.estimate.optimise.following import Following
from pdedsl.estimate.optimise.gauss_newton import Optimum, cost, minimise
from pdedsl.estimate.optimise.posterior import Posterior
from pdedsl.estimate.optimise.smoothness import maximise_evidence
from pdedsl.estimate.optimise.volume import tilt

_ROUNDS, _STEPS = 20, 6
# A round has settled if no head moves by this share of its error, and it gains this little for each degree of freedom.
_STILL, _SLIGHT = 0.3, 0.25
# The same where the map itself is the answer.
_SLIGHTER = 0.02
# Up to this many times as much counts as settled too, once the gains have stopped falling.
_SWINGING = 8


def settle_maps(
    posterior: Posterior, optimum: Optimum, maps: Mapping[int, Following], rows: np.ndarray, determined: np.ndarray
) -> np.ndarray:
    """Gives how many rounds each row took beyond the first. `determined` is set as `maximise_evidence` gives it."""
    rounds = _rounds(posterior, optimum, maps, rows, determined)
    for following in (maps[row] for row in rows.tolist()):
        if following.other is None and following.span.maps[-1].is_coefficient:
            _try_edges(optimum, following, determined)
    return rounds


def _try_edges(optimum: Optimum, following: Following, determined: np.ndarray) -> None:
    """From the smooth answer, and back to it unless they fit better after Akaike's price."""
    posterior, row = following.posterior, following.row

    def score() -> float:
        counts = posterior.counts[row]
        return counts @ np.log(optimum.normal.squares[row] + 1e-300) + 2 * (counts - optimum.freedom[row]).sum()

    smooth, earlier, before = following.amplitudes(optimum), optimum.unknowns[row].copy(), score()
    determined_when_smooth, following.has_edges, following.other = following.determined, True, smooth
    _rounds(posterior, optimum, {row: following}, following.rows, determined)
    if not score() < before:
        following.has_edges, following.other, following.determined = (
            False,
            following.amplitudes(optimum),
            determined_when_smooth,
        )
        following.go_back(optimum, earlier, smooth)
        optimum.linearise(posterior, following.rows)
        _rounds(posterior, optimum, {row: following}, following.rows, determined)


def _rounds(
    posterior: Posterior, optimum: Optimum, maps: Mapping[int, Following], rows: np.ndarray, determined: np.ndarray
) -> np.ndarray:
    sharing, heads, taken, pending = (
        posterior.prior.sharing,
        len(posterior.prior.heads),
        np.zeros(len(optimum.unknowns)),
        rows,
    )
    last, slight = np.full(len(taken), np.inf), _SLIGHTER if posterior.experiment.mapped else _SLIGHT
    for _ in range(_ROUNDS):
        progress.stage("fitting the maps")
        before, effects = optimum.unknowns[pending, :heads], {}
        for row in pending.tolist():
            maps[row].update_priors(optimum)
            effects[row] = maps[row].renew(optimum)
            posterior.unseen[row] = effects[row][0]
        optimum.linearise(posterior, pending)
        # Under the noise that the draws were made for.
        slopes = {row: maps[row].volume_slopes(optimum, effects.pop(row)) for row in pending.tolist()}
        determined[pending] = maximise_evidence(posterior, optimum, pending)
        for row, own in slopes.items():
            for place, slope in own.items():
                tilt(posterior, optimum, maps[row].rows, place, slope)
        gained = cost(posterior, optimum.unknowns[pending], optimum.normal.squares[pending], pending)
        minimise(posterior, optimum, pending, _STEPS)
        gained -= cost(posterior, optimum.unknowns[pending], optimum.normal.squares[pending], pending)
        determined[pending] = maximise_evidence(posterior, optimum, pending)
        has_moved = (
            (optimum.unknowns[pending, :heads] - before) ** 2 > _STILL**2 * optimum.variances[pending, :heads]
        ).any(axis=1)
        shares = gained / np.maximum(1, slight * sharing.total(posterior.absorbed[pending].sum(axis=1)))
        has_moved |= [
            any(own.is_too_narrow for own in maps[row].spectra) and not maps[row].has_edges for row in pending
        ]
        # A band near the noise may come and go for ever, and gain a little each time.
        goes_on = sharing.any(has_moved | ((shares > 1) & (shares < last[pending] / 2)) | (shares > _SWINGING))
        last[pending] = np.minimum(shares, last[pending])
        taken[pending[goes_on]] += 1
        if not len(pending := pending[goes_on]):
            break
    return taken[rows]
