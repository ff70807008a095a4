"""Prints the estimator's output heads as a torch module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pdedsl.codegen.cubic import cubic_source
from pdedsl.language.family import Unknown

_TEMPLATE = '''"""Output heads printed by pdedsl: one output for a constant, and spline weights for a function."""

import itertools
import math

import torch

# Name: (lower bound, upper bound, shared, for each argument its (low, high, splines)).
# Training sets the range of an argument that is a field from the data.
UNKNOWNS = {{
{unknowns}
}}


{cubic}

class Spline:
    """`weights` is (signal, weight). Call it on tensors (signal, ...)."""

    def __init__(self, weights, knots):
        self.weights, self.knots = weights, knots

    def __call__(self, *arguments, orders=None):
        rank = max(argument.ndim for argument in arguments)
        index = torch.arange(len(self.weights), device=self.weights.device).reshape(-1, *[1] * (rank - 1))
        factors = []
        for argument, (low, high, count), order in zip(arguments, self.knots, orders or [0] * len(arguments)):
            per_unit = (count - 3) / (high - low)
            position = (argument - low) * per_unit
            inside = position.nan_to_num().clamp(0, count - 3)
            first = inside.long().clamp(max=count - 4)
            index = index * count + first
            factors.append([w * per_unit**order for w in cubic_weights(inside - first, position - inside, order)])
        total = 0
        for corner in itertools.product(range(4), repeat=len(arguments)):
            offset = 0
            for k, (_, _, count) in zip(corner, self.knots):
                offset = offset * count + k
            term = self.weights.flatten()[index + offset]
            for factor, k in zip(factors, corner):
                term = term * factor[k]
            total = total + term
        return total


def bounded(values, lower, upper):
    if math.isfinite(lower) and math.isfinite(upper):
        return lower + (upper - lower) * values.sigmoid()
    if math.isfinite(lower) or math.isfinite(upper):
        positive = torch.nn.functional.softplus(values)
        return lower + positive if math.isfinite(lower) else upper - positive
    return values


class Heads(torch.nn.Module):
    """From (signal, features) to the `coefficients` that the residual kernels take."""

    def __init__(self, features, unknowns=UNKNOWNS):
        super().__init__()
        self.unknowns = unknowns
        self.sizes = [math.prod(count for _, _, count in knots) for *_, knots in unknowns.values()]
        own = [not shared for (_, _, shared, _), size in zip(unknowns.values(), self.sizes) for _ in range(size)]
        self.linear = torch.nn.Linear(features, len(own))
        self.common = torch.nn.Parameter(torch.zeros(len(own)))
        self.register_buffer("own", torch.tensor(own, dtype=torch.bool))

    def forward(self, features, units=None):
        """`units` may give the natural size of each unknown."""
        # A shared unknown is one number where another has a row of weights; the gain lets it learn as fast.
        outputs = torch.where(self.own, self.linear(features), 30 * self.common)
        coefficients = {{}}
        for (name, (lower, upper, _, knots)), values in zip(self.unknowns.items(), outputs.split(self.sizes, dim=-1)):
            unit = units[name] if units else 1.0
            values = unit * bounded(values, lower / unit, upper / unit)
            coefficients[name] = Spline(values, knots) if knots else values[:, 0]
        return coefficients
'''


def heads_source(unknowns: Sequence[Unknown], knots: Mapping[str, Sequence[tuple[float, float, int]]]) -> str:
    def number(value: float) -> str:
        return repr(float(value)).replace("inf", "math.inf")

    lines = [
        f"    {u.name!a}: ({number(u.lower)}, {number(u.upper)}, {u.shared}, {list(knots.get(u.name, ()))!r}),"
        for u in unknowns
    ]
    return _TEMPLATE.format(unknowns="\n".join(lines), cubic=cubic_source())
