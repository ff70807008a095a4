"""What a text demands of units: which parts of it must have the same one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeAlias

from lark import Token, Tree

from pdedsl.language import builtins
from pdedsl.language.expressions import Evaluator, Leaf
from pdedsl.language.names import AREA_POWERS, split_derivative, split_suffix
from pdedsl.language.source import FamilyError
from pdedsl.language.syntax import Statements
from pdedsl.language.units.spelling import product

# The powers of the units of some leaves.
Form: TypeAlias = dict[Leaf, Fraction]
_KEEP_THE_UNIT = ("mean", "real", "imag", "conj")


@dataclass(frozen=True, eq=False)
class Term:
    """A part of the text. It is a `leaf`, a sum of `parts`, or else some other function of its `operands`."""

    form: Form
    tree: Tree | Token
    leaf: Leaf | None = None
    # Each with its sign.
    parts: tuple[tuple[Term, int], ...] = ()
    # Each with its power, in a product.
    operands: tuple[tuple[Term, int], ...] = ()
    # Where it is evaluated.
    node: Tree | None = None
    is_product: bool = False

    def addends(self) -> Iterator[Term]:
        """What is added as it stands, through brackets and definitions."""
        if not self.parts:
            yield self
        for part, _ in self.parts:
            yield from part.addends()

    def factors(self) -> Iterator[tuple[Term, int]]:
        """What is multiplied, through brackets and definitions, each with its power."""
        if len(self.parts) == 1:
            yield from self.parts[0][0].factors()
        elif not self.is_product:
            yield self, 1
        for operand, power in self.operands if self.is_product else ():
            yield from ((factor, own * power) for factor, own in operand.factors())


class Relations:
    """`alike` holds the terms of each sum or equation, and `pure` the arguments that can have no unit."""

    def __init__(self, evaluate: Evaluator, statements: Statements, with_recipe: bool) -> None:
        self.evaluate, self.scope = evaluate, evaluate.scope
        self.alike: list[list[Term]] = []
        self.pure: list[Term] = []
        # The sides of each equation, comparison or choice; every sum; and the arguments of sin, cos and tan.
        self.matched: list[tuple[Term, Term]] = []
        self.sums: list[Term] = []
        self.angles: list[Term] = []
        # Products, powers and functions, each with the sides of the line that it is written on.
        self.compounds: list[tuple[Term, Sequence[Tree]]] = []
        self._sides: Sequence[Tree] = ()
        self.numbers: dict[Leaf, Tree] = {}
        self._definitions: dict[str, Term | None] = {}
        # What gives a name its unit most directly comes first.
        for line in statements.of_kind(
            "extent", "unknown", "shared", "prior", "condition", "measured", "no_flux", "open"
        ):
            self._declaration(line)
        defining = [definition.body for definition in self.scope.definitions.values()]
        for line in statements.of_kind("equality"):
            if not any(line.children[1] is body for body in defining):
                self._declaration(line)
        self.defined = {
            name: self._defined(name, definition.name)
            for name, definition in self.scope.definitions.items()
            if not definition.parameters
        }
        for name, term in self.defined.items():
            self.alike.append([self._leaf(name, term.tree), term])
        for line in statements.simulate if with_recipe else ():
            self._declaration(line)

    def value(self, number: Leaf) -> float:
        return float(self.numbers[number].children[0].removesuffix("j"))

    def _declaration(self, line: Tree) -> None:
        kind, first = line.data, line.children[0]
        self._sides = line.children[:2] if kind in ("condition", "equality") else ()
        if kind == "extent":
            steps = [part.children[0] for part in line.find_data("step")]
            self._measured_in(first, [*line.children[1].children, *steps])
        elif kind in ("unknown", "shared"):
            for name, _, _, bounds in (entry.children for entry in line.children):
                self._measured_in(name, bounds.children if bounds else [])
        elif kind in ("prior", "draw"):
            for number, argument in enumerate(line.children[2:]):
                key, value = argument.children if argument.data == "keyword" else ("", argument)
                key = key or {
                    ("gp", 0): "length",
                    ("binary", 2): "length",
                    ("lognormal", 1): "factor",
                    ("normal", 1): "std",
                    ("gp", 2): "std",
                }.get((line.children[1], number), "")
                if key == "length":
                    along = self.scope.inputs.get(first.children[0]) or self.evaluate.coordinates
                    self._equate(self._leaf(along[0], value), self._term(value, {}))
                elif key == "std":
                    # It is a difference, which no zero of a scale shifts.
                    self.alike.append([Term(self._term(side, {}).form, side) for side in (first, value)])
                elif key != "factor":
                    self._equate(self._term(first, {}), self._term(value, {}))
        elif kind == "observe":
            for entry in (entry for part in line.find_data("places") for entry in part.children):
                if entry.data == "keyword":
                    axis, entry = entry.children
                self._measured_in(axis, [entry])
        elif kind in ("condition", "equality"):
            self._equate(*(self._term(side, {}) for side in line.children[:2]))
        for place in line.find_data("at"):
            self._measured_in(place.children[0], place.children[1:])

    def _measured_in(self, name: Token, values: Sequence[Tree]) -> None:
        for value in values:
            self._equate(self._leaf(str(name), name), self._term(value, {}))

    def _equate(self, *sides: Term) -> None:
        self.alike += [[sides[0], other] for other in sides[1:]]
        self.matched += [(sides[0], other) for other in sides[1:]]

    @staticmethod
    def _leaf(leaf: Leaf, tree: Tree | Token) -> Term:
        return Term({leaf: Fraction(1)}, tree, leaf)

    def _free(self, tree: Tree | Token) -> Term:
        """It may have any unit."""
        return Term({(-1, len(self.alike) + len(self.pure) + id(tree)): Fraction(1)}, tree)

    def _defined(self, name: str, token: Token) -> Term:
        if name not in self._definitions:
            self._definitions[name] = None
            outer, self._sides = self._sides, [self.scope.definitions[name].body]
            self._definitions[name] = self._term(self._sides[0], {})
            self._sides = outer
        return _same(self._definitions[name] or self._free(token), token)

    def _per(self, term: Term, along: Sequence[str], tree: Tree | Token) -> Term:
        lengths: list[Form] = [{axis: Fraction(1)} for axis in along]
        return Term(product((term.form, 1), *((length, -1) for length in lengths)), tree)

    def _named(self, token: Token, name: str, local: Mapping[str, Term]) -> Term:
        definition = self.scope.definitions.get(name)
        if name in local:
            return local[name]
        if definition and definition.parameters:
            return self._term(definition.body, {})
        if definition:
            return self._defined(name, token)
        if name not in self.scope.names and (parts := split_derivative(name, self.evaluate.coordinates)):
            return self._per(self._named(token, parts[0], local), parts[1], token)
        if name == "inf":
            return self._free(token)
        return Term({}, token) if name in set(builtins.CONSTANTS) - self.scope.names else self._leaf(name, token)

    def _term(self, tree: Tree, local: Mapping[str, Term]) -> Term:
        term = self._read(tree, local)
        if term.node is not None:
            return replace(_same(term, term.tree), node=tree)
        term = replace(term, node=tree)
        if term.operands:
            self.compounds.append((term, self._sides))
        if len(term.parts) > 1:
            self.sums.append(term)
        return term

    def _read(self, tree: Tree, local: Mapping[str, Term]) -> Term:
        kind, children = tree.data, tree.children
        if kind == "number":
            if float(children[0].removesuffix("j")) == 0 and len(children) == 1:
                return self._free(tree)
            self.numbers[tree.meta.line, tree.meta.column] = tree
            return self._leaf((tree.meta.line, tree.meta.column), tree)
        if kind in ("name", "placed"):
            for keyword in children[1:]:
                self._equate(self._leaf(str(keyword.children[0]), keyword), self._term(keyword.children[1], local))
            return self._named(children[0], str(children[0]), local)
        if kind == "call":
            return self._call(tree, local)
        if kind in ("power", "raised"):
            return self._power(tree, local)
        terms = [self._term(child, local) for child in children if isinstance(child, Tree)]
        signs = [child for child in children if not isinstance(child, Tree)]
        if kind == "derivative":
            return self._per(terms[0], split_suffix(signs[0][1:], self.evaluate.coordinates) or (), tree)
        if kind == "primed":
            names = self.scope.inputs.get(children[0].children[0]) or ("t",)
            return self._per(terms[0], [name or names[0] for name in signs[0].split("'")[1:]], tree)
        if kind == "product":
            powers = [1, *(1 if sign == "*" else -1 for sign in signs)]
            form = product(*((term.form, power) for term, power in zip(terms, powers, strict=True)))
            return Term(form, tree, operands=tuple(zip(terms, powers, strict=True)), is_product=True)
        if kind == "comparison":
            self._equate(*terms)
            return Term({}, tree)
        if kind == "sum":
            self.alike.append(terms)
            parts = tuple((term, -1 if sign == "-" else 1) for term, sign in zip(terms, ["+", *signs], strict=True))
            return Term(terms[0].form, tree, parts=parts)
        return Term(terms[0].form, tree, parts=((terms[0], -1 if signs == ["-"] else 1),))

    def _power(self, tree: Tree, local: Mapping[str, Term]) -> Term:
        base, exponent = self._term(tree.children[0], local), tree.children[1]
        with suppress(FamilyError):
            power = self.evaluate.number(exponent) if isinstance(exponent, Tree) else int(exponent)
            return Term(product((base.form, Fraction(power).limit_denominator(1000))), tree, operands=((base, 1),))
        self.pure.append(self._term(exponent, local))
        return Term(self._free(tree).form, tree, operands=((base, 1),))

    def _call(self, tree: Tree, local: Mapping[str, Term]) -> Term:
        name, axes = str(tree.children[0]), self.scope.axes
        terms = [self._term(argument, local) for argument in tree.children[1:]]
        if definition := self.scope.definitions.get(name):
            return self._term(definition.body, dict(zip(definition.parameters, terms, strict=False)))
        if name not in builtins.FUNCTIONS or name in self.scope.names:
            return self._leaf(name, tree)
        if name in ("max", "min", "where"):
            values = terms[name == "where" :]
            self._equate(*values)
            return _same(values[0], tree)
        if name in builtins.SPACE_OPERATORS:
            self._equate(*(self._leaf(axis, tree) for axis in axes))
            return self._per(terms[0], axes[:1] * (1 + (name == "laplace")), tree)
        operands = ((terms[0], 1),)
        if name == "integral":
            over = [axis for axis in axes if any(term.form == {axis: 1} for term in terms[1:])] or axes
            powers = {axis: Fraction(1 + AREA_POWERS.get(self.scope.shapes.get(axis, ""), 0)) for axis in over}
            return Term(product((terms[0].form, 1), (powers, 1)), tree, operands=operands)  # type: ignore[arg-type]
        if name in _KEEP_THE_UNIT:
            return _same(terms[0], tree)
        if name in ("abs", "dot", "sqrt"):
            form = product(*((term.form, Fraction(1, 1 + (name == "sqrt"))) for term in terms))
            return Term(form, tree, operands=operands)
        if name in ("sin", "cos", "tan"):
            self.angles += terms
        if name != "sign":
            self.pure += terms
        return Term({}, tree, operands=operands)


def _same(term: Term, tree: Tree | Token) -> Term:
    return Term(term.form, tree, parts=((term, 1),))
