"""Syntax trees to SymPy. Names resolve in our own table; no text is ever run."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import TypeAlias

import sympy as sp
from lark import Token, Tree

from pdedsl.language import builtins, limits
from pdedsl.language.calculus import (
    Apply,
    Diff,
    Jet,
    derivative_order,
    has_derivative,
    plain,
)
from pdedsl.language.names import (
    AREA_POWERS,
    Definition,
    Scope,
    name_tokens,
    plain_arguments,
    split_derivative,
    split_suffix,
)
from pdedsl.language.readings import Readings
from pdedsl.language.source import FamilyError, Source, did_you_mean, span_of

Value: TypeAlias = sp.Expr | sp.ImmutableMatrix
Names = Mapping[str, sp.Expr]
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


# A name, or the line and column of a number.
Leaf: TypeAlias = str | tuple[int, int]


class Evaluator:
    """Symbols stand for numbers in each name's own unit. Where units differ, `conversions` holds the factor and the
    shift that bring a leaf to common ones, which are those of every value that is not taken `of` a name. `shifts` move
    a temperature to another zero at one place in the text, by the `id` of its tree.
    """

    def __init__(self, source: Source, scope: Scope, real: bool) -> None:
        self.source, self.scope, self.real = source, scope, real
        self.coordinates = (*scope.axes, "t")
        self.readings, self.conversions = Readings(scope), dict[Leaf, tuple[sp.Expr, sp.Expr]]()
        self.shifts: Mapping[int, sp.Expr] = {}
        self._fixed = {name: sp.Rational(repr(value)) for name, value in source.context.fixed}
        self._expanding: list[str] = []
        self._nodes = self._depth = 0
        self._normal: tuple[str, int] | None = None
        self._has_normal = False
        self._amounts: dict[sp.Symbol, sp.Expr] | None = None

    def scalar(self, tree: Tree, local: Names | None = None, normal: tuple[str, int] | None = None) -> sp.Expr:
        """The value of a whole expression. `normal` is the axis and side at which dn(...) is taken."""
        self._nodes, self._normal = 0, normal
        return self._scalar(tree, local or {})

    def factor(self, leaf: Leaf) -> sp.Expr:
        return self.conversions.get(leaf, (sp.S.One,))[0]

    def in_own_unit(self, value: sp.Expr, of: str) -> sp.Expr:
        factor, shift = self.conversions.get(of, (1, 0))
        return (value - shift) / factor

    def in_common_units(self, value: sp.Expr, leaf: Leaf) -> sp.Expr:
        factor, shift = self.conversions.get(leaf, (1, 0))
        return value * factor + shift

    def with_amounts(self, equation: Tree) -> tuple[sp.Expr, dict[sp.Symbol, sp.Expr]]:
        """Right less left, with a symbol for the time derivative of each function of the fields, and those."""
        self._amounts = amounts = dict[sp.Symbol, sp.Expr]()
        residual = self.scalar(equation.children[1]) - self.scalar(equation.children[0])
        self._amounts = None
        return residual, amounts

    def position(self, tree: Tree, axis: str) -> float:
        """A place on a space axis, which may be infinite."""
        return self.number(tree, infinite="inf" not in self.scope.definitions, of=axis)

    def number(self, tree: Tree, infinite: bool = False, of: str = "") -> float:
        if not infinite and "inf" not in self.scope.definitions and "inf" in name_tokens([tree]):
            hint = "only the end of a space axis and the bound of an unknown may be"
            raise self.source.error(tree, "this cannot be infinite", hint)
        value = self.scalar(tree, {"inf": sp.oo} if infinite else {})
        if not (value.is_number and value.is_extended_real):
            raise self.source.error(tree, "expected a real number", "use numbers, pi and names defined as numbers")
        return float(self.in_own_unit(value, of))

    def defined(self, definition: Definition) -> Value | None:
        """The value of a definition without parameters; None if it has a meaning only on a boundary."""
        self._nodes, self._normal, self._has_normal = 0, (self.coordinates[0], 0), False
        value = self._expand(definition.name, str(definition.name), [])
        return None if self._has_normal else value

    def _scalar(self, tree: Tree, local: Names) -> sp.Expr:
        value = self._value(tree, local)
        if value.is_Matrix:
            raise self.source.error(tree, "a vector where a scalar is needed", "use div(...) or dot(..., ...)")
        return value

    def _value(self, tree: Tree, local: Names) -> Value:
        self._nodes += 1
        self._depth += 1
        if self._nodes > limits.EXPRESSION_NODES or self._depth > 2 * limits.NESTING:
            cause = f"the expression grows past {limits.EXPRESSION_NODES:,} parts or {2 * limits.NESTING} levels"
            raise self.source.error(tree, cause, "definitions count each time that they are used")
        try:
            value = getattr(self, f"_{tree.data}")(tree, local)
        except FamilyError:
            raise
        except (TypeError, ValueError):
            hint = "comparisons, max and min need real values; vectors combine with + - dot and scalar factors"
            raise self.source.error(tree, "these values cannot be combined", hint) from None
        finally:
            self._depth -= 1
        if id(tree) in self.shifts:
            value += self.shifts[id(tree)]
        if "inf" not in local and not value.is_Matrix:
            self._check_finite(tree, value)
            self._check_real(tree, value)
        return value

    def _check_finite(self, tree: Tree, value: sp.Expr) -> None:
        if value.has(sp.zoo, sp.nan, sp.oo, -sp.oo):
            raise self.source.error(tree, "this has no finite value", "look for a division by zero or log(0)")
        factor = value if value.is_number else value.as_coeff_Mul()[0]
        if factor.is_Rational and max(abs(factor.p), factor.q).bit_length() < limits.NUMBER_BITS:
            return
        if not 1e-300 < abs(complex(factor.evalf(8))) < 1e300:
            raise self.source.error(tree, "this number is outside 1e-300 to 1e300", "change the units")

    def _check_real(self, tree: Tree, value: sp.Expr) -> None:
        is_imaginary = self.real and (value.has(sp.I) or (value.is_number and value.is_extended_real is False))
        if is_imaginary and not has_imaginary_unit([tree]):
            hint = "look for a root or logarithm of a negative number; for complex fields write 1j"
            raise self.source.error(tree, "this has no real value", hint)

    def _number(self, tree: Tree, local: Names) -> sp.Expr:
        text = tree.children[0].removesuffix("j")
        if len(text) > 400 or abs(int(text.lower().partition("e")[2] or 0)) > 300:
            raise self.source.error(tree, "this number is outside 1e-300 to 1e300", "change the units")
        value = sp.Rational(Fraction(text)) * (sp.I if tree.children[0].endswith("j") else 1)
        return self.in_common_units(value, (tree.meta.line, tree.meta.column))

    def _group(self, tree: Tree, local: Names) -> Value:
        return self._value(tree.children[0], local)

    def _comparison(self, tree: Tree, local: Names) -> Value:
        raise self.source.error(tree, "a comparison is not a number", "use it in where(x < 1, a, b)")

    def _signed(self, tree: Tree, local: Names) -> Value:
        value = self._value(tree.children[1], local)
        return -value if tree.children[0] == "-" else value

    def _sum(self, tree: Tree, local: Names) -> Value:
        total = self._value(tree.children[0], local)
        for sign, term in zip(tree.children[1::2], tree.children[2::2], strict=True):
            total = (operator.add if sign == "+" else operator.sub)(total, self._value(term, local))
        return total

    def _product(self, tree: Tree, local: Names) -> Value:
        total = self._value(tree.children[0], local)
        for sign, factor in zip(tree.children[1::2], tree.children[2::2], strict=True):
            total = total * self._value(factor, local) if sign == "*" else total / self._scalar(factor, local)
        return total

    def _power(self, tree: Tree, local: Names) -> Value:
        base, exponent = (self._scalar(child, local) for child in tree.children)
        return self._raise(tree, base, exponent)

    def _raised(self, tree: Tree, local: Names) -> Value:
        return self._raise(tree, self._scalar(tree.children[0], local), sp.Integer(int(tree.children[1])))

    def _raise(self, tree: Tree, base: sp.Expr, exponent: sp.Expr) -> Value:
        inner = max((abs(p.exp) for p in base.atoms(sp.Pow) if p.exp.is_Rational), default=1)
        if exponent.is_number and abs(complex(exponent)) * inner > limits.EXPONENT:
            raise self.source.error(tree, f"an exponent above {limits.EXPONENT}", "write large numbers as 1e120")
        if base.is_number and exponent.is_number and not exponent.is_Integer:
            # The nearest double, as an exact number: it prints and parses back unchanged.
            value = complex(rough := base.evalf(17) ** exponent.evalf(17))
            is_usable = cmath.isfinite(value) and value
            return sp.Rational(repr(value.real)) + sp.I * sp.Rational(repr(value.imag)) if is_usable else rough
        return base**exponent

    def _derivative(self, tree: Tree, local: Names) -> Value:
        suffix = tree.children[1]
        along = split_suffix(suffix[1:], self.coordinates)
        if along is None:
            hint = f"the coordinates are {', '.join(self.coordinates)}"
            raise self.source.error(suffix, f"'{suffix}' is not a derivative", hint)
        return self._differentiate(tree, self._scalar(tree.children[0], local), along)

    def _differentiate(self, node: Tree | Token, value: sp.Expr, along: tuple[str, ...]) -> sp.Expr:
        if value.has(Jet) and not set(along) <= {"t", *self.readings.axes_of(value)}:
            return sp.S.Zero
        value /= math.prod(map(self.factor, along))
        for axis in dict.fromkeys(along):
            order = along.count(axis)
            already = max(0, *(derivative_order(value, field, axis) for field in self.scope.equations))
            if order + already > limits.DERIVATIVE_ORDER:
                cause = f"a derivative of order {order + already}"
                raise self.source.error(node, cause, f"the limit is {limits.DERIVATIVE_ORDER}")
            if _nesting(value) >= limits.NESTED_DERIVATIVES:
                cause = f"more than {limits.NESTED_DERIVATIVES} derivatives of brackets inside each other"
                raise self.source.error(node, cause, "expand the inner ones")
            is_amount = along == ("t",) and value.has(Jet) and not value.is_Symbol and not has_derivative(value)
            if is_amount and self._amounts is not None:
                change = sp.Dummy(real=True)
                self._amounts[change] = value
                return change
            if axis == "t":
                for _ in range(order):
                    value = self.readings.rate_of(value)
            else:
                number, rest = value.as_coeff_Mul() if self.conversions else (1, value)
                value = number * Diff(rest, plain(axis), order)
        return value

    def _name(self, tree: Tree, local: Names) -> Value:
        token = tree.children[0]
        if (value := self._lookup(token, str(token), local)) is not None:
            return value
        if parts := split_derivative(token, {*self.coordinates, "x", "y", "z"}):
            base, along = parts
            is_constant = self.scope.inputs.get(base) == ()
            if not is_constant and set(along) <= set(self.coordinates):
                value = self._lookup(token, base, local)
                if value is not None and not value.is_Matrix:
                    return self._differentiate(token, value, along)
            hint = f"add an equation for {base}, or declare a coefficient with `unknown {token}`"
            cause = f"'{token}' is a derivative of '{base}', which is not a field"
            raise self.source.error(token, cause, did_you_mean(base, self.scope.equations, hint))
        hint = f"call it as {token}(...)" if token in builtins.FUNCTIONS else f"declare it with `unknown {token}`"
        raise self.source.error(token, f"unknown name '{token}'", did_you_mean(token, self.scope.names, hint))

    def _lookup(self, token: Token, name: str, local: Names) -> Value | None:
        if name in local:
            return local[name]
        if name in self.scope.definitions:
            arguments = self._defaults(token, self.scope.definitions[name].parameters)
            return self._expand(token, name, arguments)
        symbol = self._symbol(token, name)
        return builtins.CONSTANTS.get(name) if symbol is None else self.in_common_units(symbol, name)

    def _symbol(self, token: Token, name: str) -> sp.Expr | None:
        if name in self._fixed:
            return self._fixed[name]
        if name in self.scope.equations:
            return Jet.of(name, real=self.real)
        if name in self.coordinates or self.scope.inputs.get(name) == ():
            return plain(name)
        if name in self.scope.inputs:
            arguments = self.scope.inputs[name]
            return Apply.of(name, map(self.in_own_unit, self._defaults(token, arguments), arguments))
        return None

    def _defaults(self, token: Token, names: tuple[str, ...]) -> list[sp.Expr]:
        for name in names:
            if name not in self.coordinates and name not in self.scope.equations:
                hint = f"a function takes fields and coordinates; for a product write {token}*({name})"
                raise self.source.error(token, f"the argument '{name}' is not a field or a coordinate", hint)
        return [self._lookup(token, name, {}) for name in names]

    def _expand(self, token: Token, name: str, arguments: list[Value]) -> Value:
        if name in self._expanding:
            raise self.source.error(token, f"'{name}' is defined in terms of itself", "remove the circle")
        definition = self.scope.definitions[name]
        self._expanding.append(name)
        value = self._value(definition.body, dict(zip(definition.parameters, arguments, strict=True)))
        self._expanding.pop()
        return value

    def _call(self, tree: Tree, local: Names) -> Value:
        token, *arguments = tree.children
        definition, expected = self.scope.definitions.get(token), self.scope.inputs.get(token)
        if definition and definition.parameters:
            self._count(tree, len(definition.parameters))
            return self._expand(token, str(token), [self._value(argument, local) for argument in arguments])
        if expected:
            values = [self._scalar(argument, local) for argument in arguments]
            if plain_arguments(tree) is None or values != self._defaults(token, expected):
                call = f"{token}({', '.join(expected)})"
                hint = f"write {call}; for a product write {call}*(...)"
                raise self.source.error(tree, f"'{token}' takes the plain names {', '.join(expected)}", hint)
            return self._lookup(token, str(token), {})
        if (split_derivative(token, self.coordinates) or (token,))[0] in self.scope.equations and self.scope.axes:
            place = self.source.excerpt(arguments[0])
            hint = (
                f"write {token} alone, {token}({self.scope.axes[0]}={place}) for its value at a place, "
                f"or {token}*(...) for a product"
            )
            raise self.source.error(token, f"'{token}' is not a function", hint)
        if token in self.scope.names or token in local or token in builtins.CONSTANTS:
            raise self.source.error(token, f"'{token}' is not a function", f"for a product write {token}*(...)")
        if token not in builtins.FUNCTIONS:
            hint = did_you_mean(token, [*builtins.FUNCTIONS, *self.scope.names], f"declare it: unknown {token}(u)")
            raise self.source.error(token, f"unknown function '{token}'", hint)
        return self._builtin(tree, local)

    def _primed(self, tree: Tree, local: Names) -> Value:
        call, primes = tree.children
        value, names = self._call(call, local), self.scope.inputs.get(call.children[0], ())
        along = [name or names[0] for name in primes.split("'")[1:] if name or len(names) == 1]
        if not names or len(along) != primes.count("'") or not set(along) <= set(names):
            hint = "it suits an unknown or given function: b'(u), or p'u(x, u); otherwise write (...)_x"
            raise self.source.error(primes, "a prime does not belong here", hint)
        if len(along) > limits.DERIVATIVE_ORDER:
            raise self.source.error(
                primes, f"a derivative of order {len(along)}", f"the limit is {limits.DERIVATIVE_ORDER}"
            )
        slopes = [Apply(own.args[0], *own.arguments, *map(along.count, names)) for own in value.atoms(Apply)]
        return sp.Add(*slopes) * self.factor(str(call.children[0])) / math.prod(map(self.factor, along))

    def _placed(self, tree: Tree, local: Names) -> Value:
        token, *keywords = tree.children
        base = (split_derivative(token, self.coordinates) or (token,))[0]
        if not {token, base} & {*self.scope.names, *local} - set(self.coordinates):
            hint = did_you_mean(token, self.scope.equations, "a place follows a field or a definition, as in c(x=0)")
            raise self.source.error(token, f"'{token}' has no value at a place", hint)
        value, places = self._scalar(Tree("name", [token], tree.meta), local), {}
        for axis, place in (keyword.children for keyword in keywords):
            if axis not in self.scope.axes or axis in places:
                hint = f"name each of {', '.join(self.scope.axes)} once" if self.scope.axes else "there are no axes"
                hint = f"write a start as `{token} = ... at t = 0`" if axis == "t" else hint
                raise self.source.error(axis, f"'{axis}' does not belong here", hint)
            if "inf" in name_tokens([place]) and "inf" not in self.scope.definitions:
                raise self.source.error(place, "a value cannot be read at infinity", "use what the boundary line gives")
            places[str(axis)] = self.in_own_unit(self._scalar(place, local), axis)
            if places[axis].has(Jet, Apply, *map(plain, self.coordinates)):
                raise self.source.error(place, "this place is not fixed", "use numbers and constants")
        return self.readings.at(value, places, span_of(tree))

    def _integral(self, tree: Tree, local: Names) -> Value:
        name, integrand, *rest = tree.children
        over, part = [], sp.S.One
        for argument in rest:
            if argument.data == "name" and argument.children[0] in self.scope.axes:
                over.append(str(argument.children[0]))
            elif any(argument.find_data("comparison")):
                part *= builtins.where(self._condition(argument, local), sp.S.One, sp.S.Zero)
            else:
                hint = f"write {name}(u), {name}(u, x < 1) or {name}(u, x)"
                hint = (
                    "a sum over time is a lumped state: `lumped Q` and `Q_t = ...`"
                    if "t" in name_tokens([argument])
                    else hint
                )
                raise self.source.error(argument, "expected an axis or a condition", hint)
        if not self.scope.axes:
            raise self.source.error(tree, f"{name}(...) needs an axis", "every state here is lumped")
        over = [axis for axis in self.scope.axes if axis in over or not over]
        weight = math.prod(map(self.factor, over)) * part
        total = self.readings.integral(self._scalar(integrand, local) * weight, over, span_of(tree))
        if name == "integral":
            return total
        self.readings.means.append((tuple(over), part == 1, span_of(tree)))
        return total / self.readings.integral(weight, over, span_of(tree))

    def _count(self, call: Tree, count: int) -> None:
        if len(call.children) - 1 != count:
            cause = f"'{call.children[0]}' takes {count} argument{'s' * (count > 1)}"
            raise self.source.error(call, cause, f"it has {len(call.children) - 1} here")

    def _builtin(self, tree: Tree, local: Names) -> Value:
        name, *arguments = tree.children
        if name in builtins.INTEGRALS:
            return self._integral(tree, local)
        if name in ("max", "min"):
            return (sp.Max if name == "max" else sp.Min)(*[self._scalar(a, local) for a in arguments], evaluate=False)
        self._count(tree, {"where": 3, "dot": 2}.get(name, 1))
        if name == "where":
            yes, no = (self._scalar(argument, local) for argument in arguments[1:])
            return builtins.where(self._condition(arguments[0], local), yes, no)
        values = [self._value(argument, local) for argument in arguments]
        if name == "dot":
            return sp.Add(*map(math.prod, zip(*map(_components, values), strict=True)))
        if name == "abs" and values[0].is_Matrix:
            return sp.sqrt(values[0].dot(values[0]))
        if values[0].is_Matrix and name != "div":
            raise self.source.error(tree, f"'{name}' takes a scalar", "use div(...) or dot(..., ...) on a vector")
        if name in builtins.OF_REALS and self.real and values[0].is_extended_real is None:
            return builtins.OF_REALS[name](values[0])
        if name in builtins.SCALAR_FUNCTIONS:
            return builtins.SCALAR_FUNCTIONS[name](values[0])
        return self._space_operator(tree, values[0])

    def _space_operator(self, tree: Tree, value: Value) -> Value:
        name, axes = tree.children[0], self.scope.axes
        if not axes:
            raise self.source.error(tree, f"{name}(...) needs an axis", "every state here is lumped")
        if name == "dn":
            self._has_normal = True
            if self._normal is None:
                raise self.source.error(tree, "dn(...) outside a boundary condition", "write u_x for the slope")
            return (2 * self._normal[1] - 1) * self._differentiate(tree, value, self._normal[:1])
        if "r" in axes and not self.scope.shapes and name != "grad":
            hint = "name the shape after the range, as in `r in [0, 1], sphere` or `r in [1, 2], cylinder`"
            raise self.source.error(tree, f"{name}(...) is ambiguous on a radial axis", hint)
        if name == "laplace" and not self.scope.shapes:
            return sp.Add(*[self._differentiate(tree, value, (axis, axis)) for axis in axes])
        if name == "laplace":
            return self._divergence(tree, [self._differentiate(tree, value, (axis,)) for axis in axes])
        if name == "grad":
            slopes = [self._differentiate(tree, value, (axis,)) for axis in axes]
            return sp.ImmutableMatrix(slopes) if len(axes) > 1 else slopes[0]
        if len(_components(value)) != len(axes):
            raise self.source.error(tree, "div(...) takes a vector", "for example div(k*grad(u))")
        return self._divergence(tree, _components(value))

    def _divergence(self, tree: Tree, components: list[sp.Expr]) -> sp.Expr:
        total = sp.S.Zero
        for component, axis in zip(components, self.scope.axes, strict=True):
            area = plain(axis) ** AREA_POWERS.get(self.scope.shapes.get(axis, ""), 0)
            total += self._differentiate(tree, area * component, (axis,)) / area
        return total

    def _condition(self, tree: Tree, local: Names) -> sp.Basic:
        while tree.data == "group":
            tree = tree.children[0]
        if tree.data != "comparison":
            raise self.source.error(tree, "where(...) starts with a comparison", "for example where(x < 1, k1, k2)")
        sides = [self._scalar(side, local) for side in tree.children[::2]]
        return sp.And(*[_OPERATORS[sign](*sides[k : k + 2]) for k, sign in enumerate(tree.children[1::2])])


def has_imaginary_unit(trees: Iterable[Tree]) -> bool:
    tokens = (token for tree in trees for token in tree.scan_values(lambda leaf: isinstance(leaf, Token)))
    return any(token.type == "NUMBER" and token.endswith("j") for token in tokens)


def _components(value: Value) -> list[sp.Expr]:
    return list(value) if value.is_Matrix else [value]


def _nesting(expression: sp.Basic) -> int:
    return isinstance(expression, Diff) + max(map(_nesting, expression.args), default=0)
