"""Text to a syntax tree with spans."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from pdedsl.language import limits, typography
from pdedsl.language.source import FamilyError, Source, Span

_IN_WORDS = {"NAME": "a name", "NUMBER": "a number", "_NEWLINE": "the end of the line", "ADDITIVE": "an operator"}


@dataclass(frozen=True)
class Statements:
    model: tuple[Tree, ...]
    simulate: tuple[Tree, ...]

    def of_kind(self, *kinds: str) -> list[Tree]:
        return [statement for statement in self.model if statement.data in kinds]


@cache
def _parser() -> Lark:
    grammar = (files("pdedsl.grammar") / "pde.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", propagate_positions=True, lexer_callbacks=typography.CALLBACKS)


def parse(source: Source) -> Statements:
    if len(source.text) > limits.TEXT_CHARACTERS:
        cause = f"the text has {len(source.text):,} characters; the limit is {limits.TEXT_CHARACTERS:,}"
        raise source.error(Span(1, 1), cause, "is this a data file? Tables of values belong in a `given` field")
    try:
        tree = _parser().parse(source.text.translate(typography.SIGNS) + "\n")
    except (UnexpectedCharacters, UnexpectedToken) as problem:
        raise _explain(source, problem) from None
    _check_tree(source, tree)
    return _split_blocks(source, tree.children)


def _check_tree(source: Source, tree: Tree) -> None:
    pending: list[tuple[Tree | Token | None, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, Tree):
            if depth > limits.NESTING:
                cause = f"nested more than {limits.NESTING} levels deep"
                raise source.error(node, cause, "drop spare brackets, or name a part with a definition")
            if node.data == "primed":
                name, primes, *arguments = node.children
                node.children = [Tree("call", [name, *arguments], node.meta), primes]
            pending.extend((child, depth + 1) for child in node.children)
            if node.data == "partial":
                raise source.error(node, "the orders above and below differ", "write ∂²u/∂x², or u_xx")


def _split_blocks(source: Source, statements: list[Tree]) -> Statements:
    model: list[Tree] = []
    simulate: list[Tree] = []
    header = None
    for statement in statements:
        if statement.data == "simulate":
            header = statement
        elif header is not None and statement.meta.column > header.meta.column:
            if statement.data not in ("equality", "draw", "observe"):
                raise source.error(statement, "this line cannot be part of `simulate:`", "remove its indentation")
            simulate.append(statement)
        elif statement.data == "draw":
            hint = "indent it under a line `simulate:`, or put `prior` before it for knowledge that a fit should use"
            raise source.error(statement, "`~` outside the `simulate:` block", hint)
        elif statement.data == "observe":
            hint = "indent it under a line `simulate:`; a fit takes whatever the data hold"
            raise source.error(statement, "`observe` outside the `simulate:` block", hint)
        else:
            header = None
            model.append(statement)
    return Statements(tuple(model), tuple(simulate))


def _explain(source: Source, problem: UnexpectedCharacters | UnexpectedToken) -> FamilyError:
    if isinstance(problem, UnexpectedCharacters):
        hint = "write derivatives as u_t, u_xx and laplace(u), powers with ^ and products with *"
        return source.error(Span(problem.line, problem.column), f"unexpected character {problem.char!r}", hint)
    token, expected = problem.token, problem.accepts or problem.expected
    span = Span(problem.line, problem.column, len(token))
    line = source.line(span.line).partition("#")[0]
    if token.type == "RELATION" and "=" not in line.replace("<=", "").replace(">=", ""):
        return source.error(span, f"unexpected '{token}'", "write a range as x in [0, 10]")
    if line[span.column - 1 :].startswith("[") and "," not in line[span.column :].partition("]")[0]:
        hint = "a unit follows a number or a declared name, as in 5[mm] or `unknown D [m^2/s]`; a range is [0, 1]"
        return source.error(span, "unexpected '['", hint)
    if token.type == "_NEWLINE":
        if line.count("(") > line.count(")"):
            return source.error(span, "a bracket is not closed", "add ')'; a statement takes one line")
        return source.error(span, "the line ends too early", f"expected {_list_terminals(expected)}")
    if token.type in ("NAME", "NUMBER", "LPAR") and "MULTIPLICATIVE" in expected:
        if "=" not in line and "[" not in line:
            hint = "a line is an equation, a range, a boundary condition, or starts with unknown, shared or given"
        elif line[span.column - 2].isspace() and ("ON" in expected or "CELLS" in expected):
            hint = f"write a product with *; otherwise expected {_list_terminals(expected)}"
        else:
            hint = "write a product with *, as in 2*u"
        return source.error(span, f"missing operator before '{token}'", hint)
    return source.error(span, f"unexpected '{token}'", f"expected {_list_terminals(expected)}")


def _list_terminals(names: set[str]) -> str:
    patterns = {terminal.name: terminal.pattern for terminal in _parser().terminals}
    words = {_IN_WORDS[name] for name in names if name in _IN_WORDS}
    words |= {f"'{patterns[n].value}'" for n in names - set(_IN_WORDS) if n in patterns and patterns[n].type == "str"}
    return " or ".join(sorted(words)) or "something else"
