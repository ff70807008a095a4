"""A short formula for a tabulated function, where one fits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

_CLOSE_ENOUGH = 0.005
_TOO_VAGUE = 0.1
_MOST_FORMS = 3


def short_formulas(names: Sequence[str], at: Sequence[np.ndarray], value: np.ndarray, band: np.ndarray) -> list[str]:
    """The forms with the fewest numbers that stay within the band, or within half a percent of the function's size.

    The closest comes first.
    """
    size = float(np.sqrt(np.mean(value**2)))
    if not 0 < size < math.inf:
        return []
    columns = [axis.ravel() for axis in np.meshgrid(*at, indexing="ij")]
    allowed = np.maximum(np.nan_to_num(band.ravel()), _CLOSE_ENOUGH * size)
    if np.median(allowed) > _TOO_VAGUE * size:
        return []
    target = value.ravel()
    for candidates in (_polynomials(names, columns, target, allowed, count) for count in (1, 2, 3)):
        fits = [(np.sqrt(np.mean(((fitted - target) / allowed) ** 2)), text) for text, fitted in candidates]
        if fits and min(fits)[0] < 0.7:
            return [text for distance, text in sorted(fits)[:_MOST_FORMS] if distance < 0.7]
    return []


def _polynomials(
    names: Sequence[str], columns: list[np.ndarray], target: np.ndarray, allowed: np.ndarray, count: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Fits with `count` numbers in them: sums of monomials, and for two numbers a power or an exponential too."""
    powers = [p for p in itertools.product(range(4), repeat=len(names)) if sum(p) <= (3 if len(names) < 3 else 2)]
    for chosen in itertools.combinations(sorted(powers, key=lambda p: (sum(p), p[::-1])), count):
        matrix = np.stack([math.prod(c**k for c, k in zip(columns, power, strict=True)) for power in chosen], axis=1)
        norms = abs(matrix).max(axis=0) + 1e-300
        factors = np.linalg.lstsq(matrix / norms / allowed[:, None], target / allowed)[0] / norms
        terms = [
            "".join(f"*{n}{f'^{k}' * (k > 1)}" for n, k in zip(names, power, strict=True) if k) for power in chosen
        ]
        yield (
            " + ".join(_number(f) + term for f, term in zip(factors, terms, strict=True)).replace("+ -", "- "),
            matrix @ factors,
        )
    if count == 2 and len(names) == 1 and ((target > 0).all() or (target < 0).all()) and np.ptp(columns[0]):
        shapes = [(columns[0], f"*exp({{}}*{names[0]})")]
        shapes += [(np.log(columns[0]), f"*{names[0]}^{{}}")] if columns[0].min() > 0 else []
        for argument, form in shapes:
            line = np.polynomial.Polynomial.fit(argument, np.log(abs(target)), 1, w=abs(target) / allowed)
            intercept, slope = line(0.0), line.deriv()(0.0)
            if abs(intercept) < 300:
                sign = np.sign(target[0])
                yield _number(sign * math.exp(intercept)) + form.format(_number(slope)), sign * np.exp(line(argument))


def _number(value: float) -> str:
    return f"{value:#.3g}".rstrip(".")
