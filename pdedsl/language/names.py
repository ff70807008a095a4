"""Decides what each name in a family stands for, before any expression is evaluated."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from lark import Token, Tree

from pdedsl.language import builtins, limits
from pdedsl.language.source import Source, Span, did_you_mean
from pdedsl.language.syntax import Statements

UNDECLARED_AXES = ("x", "y", "z", "r")
# The power of the radius with which the area of each round shape grows.
AREA_POWERS = {"cylinder": 1, "sphere": 2}
_ANGLES = ("theta", "phi", "θ", "φ")


@dataclass(frozen=True)
class Definition:
    name: Token
    parameters: tuple[str, ...]
    body: Tree


@dataclass(frozen=True)
class Scope:
    axes: tuple[str, ...]
    open_axes: bool
    equations: dict[str, Tree]
    definitions: dict[str, Definition]
    # Unknown and given names, with their arguments.
    inputs: dict[str, tuple[str, ...]]
    # The shape of which an axis is the radius.
    shapes: dict[str, str]
    lumped: frozenset[str]

    @property
    def names(self) -> set[str]:
        return {*self.axes, "t", *self.equations, *self.definitions, *self.inputs}


def split_suffix(suffix: str, coordinates: Iterable[str]) -> tuple[str, ...] | None:
    """'xxy' as ('x', 'x', 'y'), if it is made of coordinates."""
    longest_first = sorted(coordinates, key=len, reverse=True)

    @cache
    def split(rest: str) -> tuple[str, ...] | None:
        for name in longest_first:
            if rest.startswith(name) and (tail := split(rest[len(name) :]) if rest != name else ()) is not None:
                return (name, *tail)
        return None

    return split(suffix) if len(suffix) < 200 else None


def split_derivative(name: str, coordinates: Iterable[str]) -> tuple[str, tuple[str, ...]] | None:
    base, _, suffix = name.rpartition("_")
    along = split_suffix(suffix, coordinates) if base else None
    return (base, along) if along else None


def name_tokens(trees: Iterable[Tree]) -> Iterator[Token]:
    for tree in trees:
        yield from tree.scan_values(lambda token: isinstance(token, Token) and token.type == "NAME")


def plain_arguments(call: Tree) -> tuple[str, ...] | None:
    arguments = call.children[1:]
    return tuple(str(a.children[0]) for a in arguments) if all(a.data == "name" for a in arguments) else None


def _likely_intent(line: str) -> str:
    if re.search(r"\bd\w*\s*/\s*d\w", line):
        return "write derivatives as u_t, u_xx and (D*u_x)_x, not as du/dt"
    if re.match(r"\w+\(.*\)\s*=", line):
        return "write a start as `u = 0 at t = 0`, and a boundary condition as `u_x = 0 at x = 1`"
    return "an equation has a derivative of its own field; a definition has one name on the left"


def resolve(source: Source, statements: Statements) -> Scope:
    return _Resolver(source, statements).scope()


class _Resolver:
    def __init__(self, source: Source, statements: Statements) -> None:
        self.source, self.statements = source, statements
        self.owners: dict[str, Token] = {}
        self.inputs: dict[str, tuple[str, ...]] = {}
        self.definitions: dict[str, Definition] = {}
        self.equations: dict[str, Tree] = {}
        self.ranged = [str(self.claim(line.children[0])) for line in statements.of_kind("extent")]
        for line in statements.of_kind("unknown", "shared", "given"):
            for name, arguments, *_ in (entry.children for entry in line.children):
                self.inputs[self.claim(name)] = tuple(map(str, arguments.children)) if arguments else ()
        self.periodic = [str(name) for name in name_tokens(statements.of_kind("periodic"))]
        self.lumped = self.lumped_states()
        self.coordinates = {*self.ranged, *self.periodic, *UNDECLARED_AXES, "t"} - {*self.inputs, *self.lumped}
        self.formulas = statements.of_kind("equality", "condition", "measured", "no_flux", "open")
        self.mentions = list(name_tokens(self.formulas))

    def lumped_states(self) -> dict[str, Token]:
        states = {}
        for entry in (entry for line in self.statements.of_kind("lumped") for entry in line.children):
            name, arguments, _, bounds = entry.children
            if arguments or bounds:
                raise self.source.error(entry, "a lumped state is one number that evolves", f"write `lumped {name}`")
            if name in self.owners or name in states:
                raise self.source.error(name, f"'{name}' is defined twice", "a lumped state needs no other declaration")
            states[str(name)] = name
        return states

    def claim(self, token: Token, name: str | None = None) -> str:
        name = name or str(token)
        if name in self.owners:
            hint = f"it is already defined on line {self.owners[name].line}"
            raise self.source.error(token, f"'{name}' is defined twice", hint)
        self.owners[name] = token
        return name

    def scope(self) -> Scope:
        equalities = [line for line in self.statements.of_kind("equality") if not self.take_definition(line)]
        self.coordinates -= set(self.definitions)
        if not equalities:
            raise self.source.error(Span(1, 1), "the family has no equation", "write one, such as u_t = a*u_xx")
        if len(equalities) > limits.FIELDS:
            raise self.source.error(equalities[-1], f"more than {limits.FIELDS} equations", "this is the limit")
        steady = [line for line in equalities if not self.take_evolving(line)]
        for name in (token for name, token in self.lumped.items() if name not in self.equations):
            hint = f"write one for {name}_t; a number that does not evolve needs only its definition, {name} = ..."
            raise self.source.error(name, f"the lumped state '{name}' has no equation in time", hint)
        for line in steady:
            self.take_steady(line)
        if "t" in self.owners and "t" not in self.ranged:
            raise self.source.error(self.owners["t"], "'t' is time", "choose another name")
        self.coordinates -= set(self.equations)
        self.equations = dict(sorted(self.equations.items(), key=lambda item: item[1].meta.line))
        axes, open_axes = self.axes()
        if not self.statements.of_kind("unknown", "shared"):
            self.take_free_names(axes)
        shapes, lumped = self.shapes(axes), frozenset(self.lumped)
        return Scope(axes, open_axes, self.equations, self.definitions, self.inputs, shapes, lumped)

    def shapes(self, axes: tuple[str, ...]) -> dict[str, str]:
        shapes: dict[str, str] = {}
        for line in self.statements.of_kind("extent"):
            for part in line.find_data("shape"):
                name, word = str(line.children[0]), part.children[0]
                if word not in AREA_POWERS:
                    hint = did_you_mean(word, AREA_POWERS, f"write sphere or cylinder, or a count as in `{word} cells`")
                    raise self.source.error(part, f"'{word}' is not a shape", hint)
                if name == "t" or name in self.periodic or shapes:
                    raise self.source.error(part, f"'{word}' does not belong here", "one axis with ends is the radius")
                others = [axis for axis in axes if axis != name]
                if len(others) > (word == "cylinder") or set(others) & set(_ANGLES):
                    hint = "a sphere has its radius alone, and a cylinder also its length; write other forms out"
                    raise self.source.error(part, f"a {word} cannot have the axis {others[-1]}", hint)
                shapes[name] = str(word)
        return shapes

    def derivative(self, name: str) -> tuple[str, tuple[str, ...]] | None:
        return None if name in self.inputs or name in self.definitions else split_derivative(name, self.coordinates)

    def take_definition(self, line: Tree) -> bool:
        left, body = line.children
        parameters = plain_arguments(left) if left.data == "call" else () if left.data == "name" else None
        if parameters is None or left.children[0] in builtins.SPACE_OPERATORS or left.children[0] in self.lumped:
            return False
        name = left.children[0]
        if not parameters and (parts := self.derivative(name)):
            # `D_z = 0.5` defines D_z only if it is used elsewhere and nothing suggests a field D.
            others = [token for token in self.mentions if token is not name]
            is_field = any(token != name and (self.derivative(token) or (token,))[0] == parts[0] for token in others)
            is_field |= parts[0] in self.lumped
            if name not in others or (is_field and parts[0] not in self.inputs):
                return False
        self.definitions[self.claim(name)] = Definition(name, parameters, body)
        return True

    def is_free(self, name: str) -> bool:
        taken = name in self.inputs or name in self.definitions or name in self.ranged
        return not taken and name not in builtins.CONSTANTS

    def is_integral(self, tree: Tree) -> bool:
        name = tree.children[0] if tree.data == "call" else ""
        is_ours = name in builtins.INTEGRALS and self.source.context.has_integrals
        return is_ours and name not in self.definitions and name not in self.inputs

    def differentiated(self, tree: Tree, timed: bool, inside: bool = False, seen: tuple[str, ...] = ()) -> list[Token]:
        """The names under a time derivative (or a space derivative), in order, with definitions followed."""
        found: list[Token] = []
        if self.is_integral(tree):
            return found
        if tree.data == "derivative":
            inside |= ("t" in (split_suffix(tree.children[1][1:], self.coordinates) or ())) == timed
        elif tree.data in ("name", "call"):
            token = tree.children[0]
            base, along = self.derivative(token) or (str(token), ())
            inside |= bool(along) and ("t" in along) == timed
            inside |= not timed and token in builtins.SPACE_OPERATORS
            if base in self.definitions and base not in seen and len(seen) < limits.NESTED_DERIVATIVES:
                definition = self.definitions[base]
                inner = self.differentiated(definition.body, timed, inside, (*seen, base))
                found += [name for name in inner if name not in definition.parameters]
            elif inside and tree.data == "name" and self.is_free(base) and (along or base not in self.coordinates):
                found.append(Token.new_borrow_pos("NAME", base, token))
        for child in tree.children:
            if isinstance(child, Tree):
                found += self.differentiated(child, timed, inside, seen)
        return list(dict.fromkeys(found))

    def likeliest_field(self, candidates: list[Token]) -> Token:
        """In `(rho*u)_t` the field is the name that is elsewhere differentiated by itself or given a condition."""
        suffixed = {parts[0] for token in self.mentions if (parts := self.derivative(token))}
        operands = {
            str(call.children[1].children[0])
            for line in self.formulas
            for call in line.find_data("call")
            if call.children[0] in ("grad", "laplace") and call.children[1].data == "name"
        }
        bounded = {str(next(name_tokens([line]), "")) for line in self.statements.of_kind("condition", "measured")}
        new = [name for name in candidates if name not in self.equations] or candidates
        return max(new, key=lambda name: (name in suffixed or name in operands, name in bounded))

    def take_evolving(self, line: Tree) -> bool:
        candidates = self.differentiated(line.children[0], timed=True) or self.differentiated(line, timed=True)
        if candidates:
            self.equations[self.claim(self.likeliest_field(candidates))] = line
            return True
        for token in name_tokens([line]):
            base, along = self.derivative(token) or ("", ())
            if "t" in along and base in self.owners and token.column == line.meta.column:
                self.claim(token, base)
        return False

    def take_steady(self, line: Tree) -> None:
        candidates = [name for name in self.differentiated(line, timed=False) if name not in self.equations]
        if not candidates:
            raise self.source.error(
                line, "this line has no field of its own", _likely_intent(self.source.excerpt(line))
            )
        self.equations[self.claim(self.likeliest_field(candidates))] = line

    def axes(self) -> tuple[tuple[str, ...], bool]:
        used = {*self.ranged, *self.periodic}
        parameters = {name for definition in self.definitions.values() for name in definition.parameters}
        used |= {argument for arguments in self.inputs.values() for argument in arguments}
        for line in self.formulas:
            used |= {str(place.children[0]) for place in line.find_data("at")}
            for node in line.find_data("derivative"):
                used |= set(split_suffix(node.children[1][1:], self.coordinates) or ())
        for token in self.mentions:
            base, along = self.derivative(token) or ("", ())
            if base in self.equations or base in self.definitions:
                used |= set(along)
            elif token in ("x", "y", "z") and token not in parameters:
                used.add(str(token))
        found = (used & self.coordinates) - {"t"}
        if set(self.equations) <= set(self.lumped):
            for token in (token for token in name_tokens(self.statements.model) if token in found):
                raise self.source.error(
                    token, f"'{token}' is an axis, but every state is lumped", "choose another name"
                )
            return (), False
        order = dict.fromkeys(["r", "x", "y", "z", *self.ranged, *self.periodic])
        axes = tuple(name for name in order if name in found)
        if len(axes) > limits.AXES:
            cause = f"{len(axes)} space axes ({', '.join(axes)})"
            raise self.source.error(Span(1, 1), cause, f"at most {limits.AXES} are supported")
        if not axes and "x" not in self.coordinates:
            raise self.source.error(self.owners["x"], "the family has no space axis", "add one: z in [0, 1]")
        return axes or ("x",), not axes

    def refuse_lost_underscore(self, token: Token, coordinates: set[str]) -> None:
        """`uxx` is a slip where u is differentiated in space nowhere else."""
        for field, line in self.equations.items():
            along = split_suffix(token.removeprefix(field), coordinates - {"t"}) if token.startswith(field) else None
            is_spread = field in self.lumped or field in self.differentiated(line, timed=False)
            if along and token.line == line.meta.line and not is_spread:
                hint = f"write {field}_{''.join(along)}; if it is a coefficient, declare it with `unknown {token}`"
                raise self.source.error(token, f"'{token}' looks like a derivative without its underscore", hint)

    def take_free_names(self, axes: tuple[str, ...]) -> None:
        """In a bare family, each free name is an unknown."""
        local = {definition.body.meta.line: definition.parameters for definition in self.definitions.values()}
        coordinates = {*axes, "t", "x", "y", "z"}
        for line in self.formulas:
            far_ends = [token for token in name_tokens(line.find_data("at")) if token == "inf"]
            for node in line.iter_subtrees_topdown():
                if node.data not in ("name", "call"):
                    continue
                token = node.children[0]
                known = token in self.owners or token in axes or token == "t" or token in local.get(token.line, ())
                known |= any(token is end for end in far_ends)
                if known or token in builtins.CONSTANTS or split_derivative(token, coordinates):
                    continue
                if node.data == "name":
                    self.refuse_lost_underscore(token, coordinates)
                    self.inputs[self.claim(token)] = ()
                elif token not in builtins.FUNCTIONS or (token in builtins.INTEGRALS and not self.is_integral(node)):
                    arguments = plain_arguments(node)
                    if arguments is None:
                        hint = f"for a product write {token}*(...); an unknown function takes plain names"
                        cause = f"'{token}' is not a known function"
                        raise self.source.error(
                            token, cause, did_you_mean(token, builtins.FUNCTIONS if len(token) > 2 else (), hint)
                        )
                    self.inputs[self.claim(token)] = arguments
