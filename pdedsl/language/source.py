"""A family's text, and errors that point into it."""

from __future__ import annotations

from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

from lark import Token, Tree

from pdedsl.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable


class Span(NamedTuple):
    line: int
    column: int
    width: int = 1


def span_of(node: Tree | Token | Span) -> Span:
    if isinstance(node, Span):
        return node
    place = node if isinstance(node, Token) else node.meta
    return Span(place.line or 1, place.column or 1, max(1, (place.end_column or 0) - (place.column or 0)))


class FamilyError(InputError):
    """A mistake in a family, with file, line, column, caret and hint."""

    def __init__(self, source: Source, span: Span, cause: str, hint: str) -> None:
        self.span, self.cause, self.hint = span, cause, hint
        line = source.line(span.line).replace("\t", " ")
        first = max(0, span.column - 60)
        shown = line[first : first + 120]
        caret = " " * (span.column - 1 - first) + "^" * min(span.width, 60)
        super().__init__(f"{source.name}:{span.line}:{span.column}: {cause}\n  {shown}\n  {caret}\n  hint: {hint}")


@dataclass(frozen=True)
class Context:
    """What options and data add to a text."""

    # Values of unknowns and inputs, and places for a search to begin.
    fixed: tuple[tuple[str, float], ...] = ()
    guesses: tuple[tuple[str, float], ...] = ()
    # The units of the data.
    units: tuple[tuple[str, str], ...] = ()
    # Units that count as stated where the text states none for the name: those of a fit's coefficients.
    declared: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)
    # The definitions that the data hold, once that is known.
    observed: tuple[str, ...] | None = None
    # In models of format 1, `mean(u)` and `integral(u)` are unknown functions.
    has_integrals: bool = True


@dataclass(frozen=True)
class Source:
    text: str
    name: str = "<text>"
    context: Context = Context()

    def line(self, number: int) -> str:
        lines = self.text.split("\n")
        return lines[number - 1] if number <= len(lines) else ""

    def excerpt(self, node: Tree | Token | Span) -> str:
        span = span_of(node)
        return self.line(span.line)[span.column - 1 : span.column - 1 + span.width]

    def error(self, node: Tree | Token | Span, cause: str, hint: str) -> FamilyError:
        return FamilyError(self, span_of(node), cause, hint)


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower(), by_lower_case, n=1)
    return f"did you mean '{by_lower_case[close[0]]}'?" if close else otherwise
