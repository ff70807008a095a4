"""The three SymPy node types that a family adds to arithmetic, and the chain rule on them."""

from __future__ import annotations

from collections.abc import Iterable

import sympy as sp

from pdedsl.language.builtins import SCALAR_FUNCTIONS, where


def plain(name: str) -> sp.Symbol:
    """The symbol of a coordinate or a constant."""
    return sp.Symbol(str(name), real=True)


TIME = plain("t")


def without_deltas(derivative: sp.Expr) -> sp.Expr:
    """Kinks and jumps contribute nothing to a derivative."""
    return derivative.replace(sp.DiracDelta, lambda *_: sp.S.Zero)


def at_zero(formula: sp.Expr, symbols: Iterable[sp.Symbol]) -> sp.Expr:
    """NaN where a pole lands inside `max` or `where`, which SymPy refuses to compare."""
    try:
        return formula.xreplace(dict.fromkeys(symbols, sp.S.Zero))
    except (TypeError, ValueError):
        return sp.nan


class Jet(sp.Symbol):
    """A field or one of its derivatives at a point. The name holds both: u'x'x is u_xx."""

    @classmethod
    def of(cls, field: str, along: Iterable[str] = (), real: bool = True) -> Jet:
        return cls("'".join([field, *sorted(along)]), **({"real": True} if real else {"complex": True}))

    @property
    def field(self) -> str:
        return self.name.split("'")[0]

    @property
    def along(self) -> tuple[str, ...]:
        return tuple(self.name.split("'")[1:])

    def derived(self, *axes: str) -> Jet:
        return Jet.of(self.field, self.along + axes, bool(self.is_real))

    def _sympystr(self, printer: object) -> str:
        return self.field + ("_" + "".join(self.along) if self.along else "")


class Diff(sp.Function):
    """Diff(e, x, n): the n-th derivative of a compound expression, kept whole so that fluxes stay conservative."""

    @classmethod
    def eval(cls, inner: sp.Expr, axis: sp.Symbol, order: sp.Integer) -> sp.Expr | None:
        if order == 0:
            return inner
        if isinstance(inner, Jet):
            return inner.derived(*[axis.name] * int(order))
        if isinstance(inner, Diff) and inner.args[1] == axis:
            return Diff(inner.args[0], axis, inner.args[2] + order)
        if not inner.has(Jet) and not (inner.has(axis) and inner.has(sp.Piecewise, Apply)):
            # The slopes of `max` and `abs` are steps, which the language spells with `where`.
            derivative = without_deltas(inner.diff(axis, order)).replace(sp.sign, SCALAR_FUNCTIONS["sign"])
            return derivative.replace(sp.Heaviside, lambda value, _: where(value > 0, 1, 0))
        return None

    def _eval_is_extended_real(self) -> bool | None:
        return all(jet.is_real for jet in self.atoms(Jet)) and not self.has(sp.I) or None

    def _sympystr(self, printer: sp.StrPrinter) -> str:
        return f"({printer._print(self.args[0])})_{self.args[1].name * int(self.args[2])}"


class Apply(sp.Function):
    """Apply(name, *arguments, *orders): an unknown or given function, or one of its derivatives."""

    is_real = True

    @classmethod
    def of(cls, name: str, arguments: Iterable[sp.Expr]) -> Apply:
        arguments = tuple(arguments)
        return cls(plain(name), *arguments, *[0] * len(arguments))

    @property
    def function(self) -> str:
        # SymPy's own rewriting can wrap the name, as in 1*b.
        (symbol,) = self.args[0].free_symbols
        return symbol.name

    @property
    def arguments(self) -> tuple[sp.Expr, ...]:
        return self.args[1 : (len(self.args) + 1) // 2]

    @property
    def orders(self) -> tuple[int, ...]:
        return tuple(int(order) for order in self.args[(len(self.args) + 1) // 2 :])

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        orders = [order + (index == argindex - 2) for index, order in enumerate(self.orders)]
        return Apply(self.args[0], *self.arguments, *orders)

    def _eval_evalf(self, precision: int) -> None:
        return None

    def _sympystr(self, printer: sp.StrPrinter) -> str:
        named = [f"'{argument}" * order for argument, order in zip(self.arguments, self.orders, strict=True)]
        primes = "".join(named) if len(named) > 1 else "'" * sum(self.orders)
        return f"{self.function}{primes}({', '.join(map(printer._print, self.arguments))})"


def total_derivative(expression: sp.Expr, axis: sp.Symbol) -> sp.Expr:
    """The chain rule on an expression without Diff."""
    chained = sum(expression.diff(jet) * jet.derived(axis.name) for jet in expression.atoms(Jet))
    return without_deltas(expression.diff(axis) + chained)


def pointwise(expression: sp.Expr) -> sp.Expr:
    """The same expression in terms of jets alone."""

    def expand(inner: sp.Expr, axis: sp.Symbol, order: int) -> sp.Expr:
        for _ in range(order):
            inner = total_derivative(inner, axis)
        return inner

    return expression.replace(Diff, expand)


def derivative_order(expression: sp.Expr, field: str, axis: str) -> int:
    """The most times that `field` is differentiated along `axis`; -1 if it does not appear."""
    if isinstance(expression, Jet):
        return expression.along.count(axis) if expression.field == field else -1
    order = max((derivative_order(argument, field, axis) for argument in expression.args), default=-1)
    if order >= 0 and isinstance(expression, Diff) and expression.args[1].name == axis:
        return order + int(expression.args[2])
    return order


def additive_terms(expression: sp.Expr) -> list[sp.Expr]:
    """The terms of a sum, with products multiplied out only over brackets that hold derivatives."""
    if isinstance(expression, sp.Add):
        return [term for argument in expression.args for term in additive_terms(argument)]
    if isinstance(expression, sp.Mul):
        sums = [factor for factor in expression.args if isinstance(factor, sp.Add) and has_derivative(factor)]
        if len(sums) == 1:
            rest = sp.Mul(*[factor for factor in expression.args if factor is not sums[0]])
            return [part for term in sums[0].args for part in additive_terms(rest * term)]
    return [expression]


def has_derivative(expression: sp.Expr) -> bool:
    return expression.has(Diff) or any(jet.along for jet in expression.atoms(Jet))


def as_divergence(term: sp.Expr, axis: sp.Symbol) -> tuple[sp.Expr, sp.Expr] | None:
    """(c, F) such that the term is c * F_axis, where it is written that way."""
    factors = sp.Mul.make_args(term)
    for factor in factors:
        if isinstance(factor, Diff) and factor.args[1] == axis:
            inner = Diff(factor.args[0], axis, factor.args[2] - 1)
        elif isinstance(factor, Jet) and axis.name in factor.along:
            along = list(factor.along)
            along.remove(axis.name)
            inner = Jet.of(factor.field, along, bool(factor.is_real))
        else:
            continue
        return sp.Mul(*[other for other in factors if other is not factor]), inner
    return None
