"""`math` with an exponential that loops can hold in vectors. One call of the C library's keeps a whole loop scalar."""

from __future__ import annotations

import math
import types

import numpy as np

from pdedsl.codegen.jit import unshuffled

# ln 2 in two parts, of which the first is so short that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13, -1, -1))


@unshuffled
def _power_of_two(exponent: int) -> float:
    return np.int64((exponent + 1023) << 52).view(np.float64)  # type: ignore[return-value]


@unshuffled
def exp(x: float) -> float:
    held = -746.0 if x < -746.0 else x if x < 710.0 else 710.0
    doublings = np.floor(held * (1 / math.log(2)) + 0.5)
    rest, series = held - doublings * _LN2_HIGH - doublings * _LN2_LOW, 0.0
    for factor in _TAYLOR:
        series = series * rest + factor
    # In two halves, so that the ends of the range overflow and underflow as they should.
    whole = np.int64(np.int32(doublings))
    return series * _power_of_two(whole >> 1) * _power_of_two(whole - (whole >> 1)) if x == x else x


vector_math = types.ModuleType("math")
vars(vector_math).update(vars(math), exp=exp, __name__="vector_math")
