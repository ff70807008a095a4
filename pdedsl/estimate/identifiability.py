"""Which unknowns the data leave open, and which combinations of them they determine."""

from __future__ import annotations

import numpy as np
import sympy as sp

from pdedsl.estimate.heads import Heads
from pdedsl.estimate.least_squares import invert
from pdedsl.language.printing import formula


def is_vague(values: np.ndarray, errors: np.ndarray, covariance: np.ndarray, heads: Heads) -> np.ndarray:
    """(signal, output): an error far beyond the value and its natural size, or one that only a trade-off causes."""
    magnitude = np.maximum(abs(values), heads.size)
    vague = np.zeros(values.shape, bool)
    constants = np.flatnonzero(~heads.in_function)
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


def anchor_notes(heads: Heads) -> list[str]:
    return [
        f"only the slope of {name} matters, so {name}({place:.4g}) is taken as 0"
        for name, place in heads.anchors.items()
    ]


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
