"""The published methods' sizes, and which families each can serve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from pdedsl.errors import InputError
from pdedsl.language.family import Family
from pdedsl.lowering.system import lower

METHODS = ("paper", "no-pde", "pde-rhs", "di")


@dataclass(frozen=True)
class Sizes:
    """Layers and widths as published. The paper gives neither the latent size nor alpha."""

    encoder_layers: int = 6
    encoder_width: int = 256
    estimator_layers: int = 5
    estimator_width: int = 1024
    latent: int = 64
    alpha: float = 0.5
    # 1: a function's head has the shape of the patch, as published. 0: it is the family's spline.
    field_heads: int = 0

    @classmethod
    def of(cls, options: Mapping[str, float]) -> Sizes:
        known = asdict(cls())
        for name, value in options.items():
            if name not in known:
                raise InputError(f"--network {name}: choose from {', '.join(known)}")
            most = 1 if name in ("alpha", "field_heads") else 64 if "layers" in name else 16384
            if not (0 < value <= most or (name, value) == ("field_heads", 0)) or (
                name != "alpha" and value != int(value)
            ):
                raise InputError(f"--network {name}={value:g}: it must be above 0 and at most {most}")
        return cls(**{name: type(known[name])(value) for name, value in options.items()})


def require_known(method: str) -> None:
    if method not in ("default", *METHODS):
        raise InputError(f"unknown method '{method}'; choose from default, {', '.join(METHODS)}")


def require_suitable(method: str, family: Family) -> None:
    if method == "default":
        return
    reasons = [
        (any(field.time_order != 1 for field in family.fields), "it steps fields that are first order in time"),
        (
            not lower(family).is_local or bool(family.sensors),
            "it works on whole fields, with no readings or lumped states",
        ),
        (family.time.backward, "it runs forward in time"),
        (bool(family.givens), "it takes no given fields"),
    ]
    if method in ("paper", "di"):
        in_equations = {symbol.name for field in family.fields for symbol in field.rate.free_symbols}
        in_equations |= {symbol.name for condition in family.conditions for symbol in condition.residual.free_symbols}
        reasons += [
            (not family.unknowns, "the family has no unknown to estimate"),
            (family.has_measured_boundary, "its solver needs a stated boundary"),
            (
                any(u.name not in in_equations for u in family.unknowns),
                "its residual cannot see an unknown in the start",
            ),
        ]
    if method == "di":
        reasons.append(
            (
                any(unknown.arguments for unknown in family.unknowns),
                "direct identification finds constants only, and the family has an unknown function",
            )
        )
    for applies, reason in reasons:
        if applies:
            raise InputError(f"--method {method} cannot serve {family.source.name}: {reason}")
