"""Any text gives a family or a located error, and a printed family parses back to itself.

HYPOTHESIS_PROFILE=long runs the same properties as a longer fuzz.
"""

import pytest
import sympy as sp
from hypothesis import example, given
from hypothesis import strategies as st

import pdedsl
from pdedsl.language.calculus import pointwise
from pdedsl.language.complete import complete
from pdedsl.language.load import catalogue, load_family
from pdedsl.language.source import FamilyError

LEAVES = st.sampled_from(
    ["u", "u_x", "u_xx", "v", "a", "b(u)", "b'(u)", "p'u(x, u)", "k(x)", "x", "t", "0", "1", "2", "0.25", "1e-3", "pi"]
)
WORDS = [
    "u",
    "u_t",
    "u_x",
    "u_xx",
    "u_tt",
    "v",
    "v_t",
    "a",
    "r",
    "x",
    "y",
    "t",
    "0",
    "1",
    "-1",
    "1j",
    "1e300",
    "inf",
    "=",
    "+",
    "-",
    "*",
    "/",
    "^",
    "(",
    ")",
    "[",
    "]",
    ",",
    "<",
    "~",
    ":",
    "_x",
    "_t",
    "#",
    "'",
    "²",
    "∂u/∂x",
    "uₓ",
    "in",
    "on",
    "at",
    "boundary",
    "cells",
    "points",
    "frames",
    "step",
    "unknown",
    "shared",
    "given",
    "periodic",
    "measured",
    "no",
    "flux",
    "open",
    "simulate",
    "gp",
    "uniform",
    "laplace",
    "grad",
    "div",
    "dn",
    "where",
    "max",
    "abs",
    "sqrt",
    "log",
]


def expressions(children):
    return st.one_of(
        st.builds("({} {} {})".format, children, st.sampled_from("+-*/"), children),
        st.builds("{}({})".format, st.sampled_from(["sin", "exp", "abs", "sqrt", "tanh", "-"]), children),
        st.builds("({})^{}".format, children, st.sampled_from(["2", "3", "0.5", "-1", "a"])),
        st.builds("({})_x".format, children),
        st.builds("where(x < 0.5, {}, {})".format, children, children),
        st.builds("where({} < 0, 1, {})".format, children, children),
        st.builds("max({}, {})".format, children, children),
    )


EXPRESSIONS = st.recursive(LEAVES, expressions, max_leaves=5)
BOUNDARIES = st.sampled_from(
    ["periodic x", "u = 0 on boundary", "no flux on boundary", "u_x = a*u at x = 0\nopen at x = 1", ""]
)


@st.composite
def edited_families(draw):
    words = (
        draw(st.sampled_from(list(catalogue().values())))
        .replace("\n", " \n ")
        .replace("(", " ( ")
        .replace("*", " * ")
        .split(" ")
    )
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(words) - 1))
        words[at : at + draw(st.integers(0, 2))] = draw(st.lists(st.sampled_from(WORDS), max_size=2))
    return " ".join(words).replace(" \n ", "\n")


SOUP = st.lists(st.sampled_from([*WORDS, "\n", "\n  "]), max_size=14).map(" ".join)
EQUATIONS = st.builds("u_t = u_xx + {}\nx in [0, 1]\n{}".format, EXPRESSIONS, BOUNDARIES)


@given(st.one_of(st.text(max_size=30), SOUP, SOUP.map("u_t = u_xx\n{}".format), EQUATIONS, edited_families()))
def test_any_text_gives_a_family_or_a_located_error(text):
    try:
        assert pdedsl.check(text + "\n").description["equations"]
    except FamilyError as error:
        assert error.span.line >= 1 and error.span.column >= 1 and error.hint


@pytest.mark.parametrize("name", catalogue())
def test_a_printed_catalogue_family_parses_back(name):
    assert load_family(pdedsl.check(name).text) == load_family(name)


@given(EQUATIONS)
@example("u_t = u_xx + (max(v, x))_x\nx in [0, 1]\n")
@example("u_t = u_xx + (abs(x))_x\nx in [0, 1]\n")
@example("u_t = u_xx + sin(tanh((b'(u))^a))\nx in [0, 1]\nperiodic x")
@example("u_t = u_xx + where(where(x < 0.5, u, u_x) < 0, 1, 2)\nx in [0, 1]\n")
@example("u_t = u_xx + where(u < 0, 1, where(x < 0.5, 1, 2))\nx in [0, 1]\n")
@example("u_t = u_xx + (max(u, 1/u_x))_x\nx in [0, 1]\nno flux on boundary")
@example("u_t = u_xx + (abs(sqrt(u_xx)))_x + abs(log(u))\nx in [0, 1]\n")
@example("u_t = u_xx + sqrt(pi^3) + u/sqrt(sqrt(pi))\nx in [0, 1]\n")
def test_a_printed_family_parses_back(text):
    try:
        family = complete(load_family(text))
    except FamilyError:
        return
    again = load_family(pdedsl.check(text).text)
    assert (again.axes, again.time, again.unknowns, len(again.conditions)) == (
        family.axes,
        family.time,
        family.unknowns,
        len(family.conditions),
    )
    first, second = family.fields[0].rate, again.fields[0].rate
    assert first == second or sp.simplify(pointwise(first - second)) == 0
