"""All that a solve needs to know about one signal, as one vector."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdedsl.lowering.system import System
from pdedsl.solve.space.splines import Knots, Samples, Spline


@dataclass(frozen=True)
class Layout:
    """Each name's knots; a constant has none. The constants that kernels read come first, in their order."""

    knots: Mapping[str, tuple[Knots, ...]]

    @classmethod
    def of(cls, system: System, knots: Mapping[str, tuple[Knots, ...]]) -> Layout:
        return cls({**dict.fromkeys(system.constants, ()), **knots})

    @cached_property
    def slices(self) -> dict[str, slice]:
        stops = np.cumsum([0, *(math.prod(k.count for k in knots) for knots in self.knots.values())]).tolist()
        return {name: slice(stops[k], stops[k + 1]) for k, name in enumerate(self.knots)}

    @cached_property
    def size(self) -> int:
        return max((part.stop for part in self.slices.values()), default=0)

    @cached_property
    def sampled(self) -> frozenset[str]:
        """The functions whose knots are their own samples."""
        return frozenset(name for name, knots in self.knots.items() if knots and isinstance(knots[0], Samples))

    def pack(self, values: Mapping[str, np.ndarray | float], signals: int) -> np.ndarray:
        """(signal, parameter). Each value has one row, or a row for each signal; what is absent is 0."""
        parameters = np.zeros((signals, self.size))
        for name, part in self.slices.items():
            if name in values:
                parameters[:, part] = np.reshape(values[name], (-1, part.stop - part.start))
        return parameters

    def unpack(self, parameters: np.ndarray, rank: int) -> dict[str, Any]:
        """Values for a NumPy function whose arrays are (signal, ...) with `rank` further axes."""
        return {
            name: Spline(knots, np.ascontiguousarray(parameters[:, self.slices[name]]), 1 + rank)
            if knots
            else parameters[:, self.slices[name]].reshape(-1, *[1] * rank)
            for name, knots in self.knots.items()
        }
