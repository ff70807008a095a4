"""How the part that the exponential stepper takes exactly depends on the constants."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.language.calculus import plain, without_deltas
from pdedsl.lowering.spectral import SpectralForm
from pdedsl.solve.sweeps.exponential import Waves


@lru_cache(maxsize=64)
def _slopes(form: SpectralForm, varied: frozenset[str]) -> dict[tuple[int, str], sp.Expr]:
    items = (*form.linear, *form.driven)
    factors = [sp.Add(*map(sp.Mul, (1, sp.I), form.scheme.rates[item.first :][: item.parts])) for item in items]
    pairs = [(k, name) for k, factor in enumerate(factors) for name in sorted(varied) if factor.has(plain(name))]
    return {(k, name): without_deltas(factors[k].diff(plain(name))) for k, name in pairs}


@dataclass(frozen=True)
class LinearParts:
    """`constants` hold a value for each lane."""

    form: SpectralForm
    varied: frozenset[str]

    @property
    def slopes(self) -> dict[tuple[int, str], sp.Expr]:
        """Of each linear or driven term's factor, by each constant in it."""
        return _slopes(self.form, self.varied)

    def _effects(self, work: Waves, constants: Mapping[str, Any]) -> Iterator[tuple[str, int, np.ndarray]]:
        """Each constant, one of `work.symbols`, and its slope in that constant as (wave, lane)."""
        stepper, linear = work.stepper, len(self.form.linear)
        for (k, name), slope in zip(self.slopes, numpy_function(tuple(self.slopes.values()))(constants), strict=True):
            symbol = stepper.linear.symbols[k] if k < linear else stepper.steady.driven.symbols[k - linear]
            row = self.form.linear[k].state if k < linear else len(self.form.states) + k - linear
            yield name, row, slope * (symbol[0] + 1j * symbol[1]).reshape(-1, stepper.plan.lanes)

    def set_changes(self, work: Waves, constants: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        work.symbols[:] = 0
        for name, row, effect in self._effects(work, constants):
            change = (effect * changes[name]).ravel()
            work.symbols[row] += change.real, change.imag

    def weights(self, work: Waves, constants: Mapping[str, Any]) -> dict[str, np.ndarray]:
        plan, found = work.stepper.plan, dict[str, Any]()
        # Real data keep half of the waves along the first axis, which is stored last. Each stands for its mirror too.
        copies = np.pad(np.full(plan.half - 1, 2.0), 1, constant_values=1) if plan.half else np.ones(1)
        for name, row, effect in self._effects(work, constants):
            products = ((work.symbols[row, 0] + 1j * work.symbols[row, 1]) * effect.ravel()).real
            found[name] = found.get(name, 0) + copies @ products.reshape(-1, len(copies), plan.lanes).sum(axis=0)
        return found
