import math

import pytest
import sympy as sp

import pdedsl
from pdedsl.language.calculus import Jet, plain
from pdedsl.language.complete import complete
from pdedsl.language.load import catalogue, load_family
from pdedsl.language.source import FamilyError

u, u_x, u_xx = (Jet.of("u", "x" * k) for k in range(3))
a, b = plain("a"), plain("b")
ROD = "\nx in [0, 1]\n"


def rate(text):
    return load_family(text).fields[0].rate


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u_t = a*u_xx - u^2", a * u_xx - u**2),
        ("u_t = u_xx + -u**2", u_xx - u**2),
        ("u_t + u*u_x = a*u_xx", a * u_xx - u * u_x),
        ("2*u_t = u_xx + 2^3^2", u_xx / 2 + 256),
        ("u_t = u_xx + a/b/u", u_xx + a / (b * u)),
        ("f(s) = s^2\nu_t = u_xx + f(u + 1)", u_xx + (u + 1) ** 2),
        ("exp(u)_t = u_xx", u_xx * sp.exp(-u)),
        ("u_t = laplace(u)", u_xx),
        ("u_t = E*u_xx + I + lambda + gamma", plain("E") * u_xx + plain("I") + plain("lambda") + plain("gamma")),
        ("u_t = D_z*u_xx + c_in\nunknown D_z, c_in", plain("D_z") * u_xx + plain("c_in")),
        ("D_z = 0.5\nu_t = D_z*u_xx", u_xx / 2),
        ("u_t = u_xx + r*u", u_xx + plain("r") * u),
        ("\ufeffu_t\t= α·u_xx − u×u_x  # pasted\r\n", plain("α") * u_xx - u * u_x),
    ],
)
def test_equations_are_solved_for_the_time_derivative(text, expected):
    assert sp.simplify(rate(text) - expected) == 0


@pytest.mark.parametrize(
    ("text", "line", "column", "cause", "hint"),
    [
        ("u_t = kapa*u_xx\nunknown kappa", 1, 7, "unknown name 'kapa'", "kappa"),
        ("u_t = u_xx + sqrt(-2)*u", 1, 14, "no real value", "1j"),
        ("u_t = u_xx + (-8)^(1/3)", 1, 14, "no real value", "negative"),
        ("u_t = u_xx + asin(2)", 1, 14, "no real value", "negative"),
        ("u_t = w_xx", 1, 7, "not a field", "unknown w_xx"),
        ("u_t = u_xx + 2u", 1, 15, "missing operator", "*"),
        ("u_t = a(u_x + 1)\nunknown a", 1, 7, "not a function", "a*("),
        ("u_t = D(1 - u)*u_xx", 1, 7, "not a known function", "D*("),
        ("u_t = (u_xx", 1, 12, "not closed", ")"),
        ("K = 1\nK = 2\nu_t = K*u_xx", 2, 1, "defined twice", "line 1"),
        ("u_t = u_xx\nu_t = u", 2, 1, "defined twice", "line 1"),
        ("u_t = -u_xx", 1, 1, "ill posed", "sign"),
        ("u_t = u_xxxx", 1, 1, "ill posed", "sign"),
        ("u_tt = -u_xx", 1, 1, "ill posed", "sign"),
        ("u_t = v_x\nv_t = -u_x", 1, 1, "ill posed", "signs"),
        ("u_t = a*u_xx\nunknown a in [-2, -1]", 1, 1, "ill posed", "sign"),
        ("u_t = u_xx" + ROD + "u = 0 at x = 0", 3, 1, "too few", "takes 1"),
        ("u_t = u_xx" + ROD + "u = 0 on boundary\nu_x = 0 on boundary", 4, 1, "too many", "takes 1"),
        ("u_t = -u_x" + ROD + "u = 0 at x = 1", 3, 1, "too few", "takes 1"),
        ("u_t = u_xx\nperiodic x\nu = 0 on boundary", 3, 1, "periodic", "remove"),
        ("u_t = u_xx" + ROD + "u = 0 at x = 0.5", 3, 7, "not an end", "0 to 1"),
        ("u_t = a*u_xx\nsimulate:\n  a ~ unifrom(1, 2)", 3, 7, "unknown distribution", "uniform"),
        ("u_t = u_xx + p\np = q\nq = p", 3, 5, "itself", "circle"),
        ("u_t = ∂²u/∂x", 1, 7, "orders", "∂²u/∂x²"),
        ("u_t = a*uxx - u", 1, 9, "underscore", "u_xx"),
        ("u_t = u_xx\n0 < x < 10", 2, 3, "unexpected", "x in [0, 10]"),
        ("u_t = u_xx\nu(x, 0) = 1", 2, 1, "no field", "at t = 0"),
        ("du/dt = D*d/dx(u)", 1, 1, "no field", "not as du/dt"),
        ("u_t = u_xx\nx in [0, 9]\nu = 0 at x = inf", 3, 7, "not an end", "from 0 to 9"),
        ("u_t = u_xx + 1/0", 1, 14, "no finite value", "zero"),
        ("u_t - u_xxt = u_x", 1, 1, "cannot solve", "steady"),
        ("u_xx = 1" + ROD + "u_x = 0 on boundary", 1, 1, "no unique solution", "state a value"),
        ("u_t = u_xx + u_yy" + ROD + "y in [0, 1]\nu_x = 0 on boundary", 4, 1, "along the boundary", "dn(u)"),
        ("u_t = 9^9^9*u_xx", 1, 7, "exponent", "1e120"),
        ("u_t = u_xx\nx in [0, 1], 1000000000 cells", 2, 14, "cannot have", "50,000,000"),
        ("u_t = u_" + "x" * 14, 1, 7, "order 14", "12"),
        ("u_t = __import__*u_xx", 1, 7, "unexpected", "name"),
    ],
)
def test_a_mistake_is_located_and_explained(text, line, column, cause, hint):
    with pytest.raises(FamilyError) as caught:
        pdedsl.check(text)
    error = caught.value
    assert (error.span.line, error.span.column) == (line, column)
    assert cause in error.cause and hint in error.hint
    assert str(error).split("\n")[2].index("^") == column + 1


@pytest.mark.parametrize(
    "text",
    [
        "u_t = " + "(" * 10_000 + "u_xx" + ")" * 10_000,
        "u_t = u_xx" + " + u" * 30_000,
        "f0 = u + 1\n" + "".join(f"f{k + 1} = f{k}*sin(f{k})\n" for k in range(60)) + "u_t = u_xx + f60",
        "u_t = ((9^99)^99)^99*u_xx",
        "u_t = 1e999999999*u_xx",
        "u_t = u_xx\nt in [0, 1], step 1e-12",
        "u_t = laplace(u)\n" + "".join(f"{axis} in [0, 1], 1000 cells\n" for axis in "xyz"),
    ],
    ids=["brackets", "long", "doubling", "tower", "huge", "steps", "grid"],
)
def test_text_past_a_limit_is_refused(text):
    with pytest.raises(FamilyError):
        pdedsl.check(text)


@pytest.mark.parametrize(
    ("text", "bounds"),
    [
        ("u_t = a*u_xx", (0, math.inf)),
        ("u_t = -a*u_xx", (-math.inf, 0)),
        ("u_t = a*u_xxxx", (-math.inf, 0)),
        ("u_t = (a(u)*u_x)_x", (0, math.inf)),
        ("u_t = a*u_xx - u_xxxx", (-math.inf, math.inf)),
        ("u_t = a*u_xx\nt in [0, 1]\nu = x at t = 1", (-math.inf, 0)),
        ("u_tt = a^2*u_xx", (0, math.inf)),
    ],
)
def test_well_posedness_bounds_a_sign(text, bounds):
    (unknown,) = complete(load_family(text)).unknowns
    assert (unknown.lower, unknown.upper) == bounds


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("u_x = 1 at x = 0", "diffuses out of the domain"),
        ("u_x = 1 at x = 1", "diffuses into the domain"),
        ("dn(u) = 1 at x = 0", "diffuses into the domain"),
        ("-u_x = 2*(u - 20) at x = 1", "out of the domain where it is above 20"),
        ("-u_x = 2*(u - 20) at x = 0", "INTO the domain where it is above 20"),
    ],
)
def test_check_says_which_way_a_boundary_lets_things_flow(condition, words):
    said = pdedsl.check(f"u_t = u_xx{ROD}u = 0 on boundary\n{condition}").description["boundaries"]
    assert len(said) == 2 and sum(words in line for line in said) == 1


def test_no_flux_zeroes_the_total_flux():
    condition = load_family(f"u_t = a*u_xx - b*u_x{ROD}no flux on boundary").conditions[0]
    assert sp.expand(condition.residual - (b * u - a * u_x)) == 0


def test_statements_may_come_in_any_order():
    lines = ["u_t = K*u_xx + a", "K = 2", "x in [0, 1], 8 cells", "u = 0 on boundary", "u_x = 0 at x = 1", "unknown a"]
    assert load_family("\n".join(lines)) == load_family("\n".join(reversed(lines)))


@pytest.mark.parametrize("name", catalogue())
def test_each_catalogue_family_is_complete_as_it_stands(name):
    assert pdedsl.check(name).description["assumed"] == []


@pytest.mark.parametrize(
    "pasted",
    [
        "∂u/∂t = ν·∂²u/∂x² − u²",
        "uₜ = ν × uₓₓ – 1/u⁻²",
        "\ufeff\tu_t\u00a0= ν*u_xx − (u)²\r\n",
        "∂u / ∂t = ν*∂²u/∂x∂x - u^2",
    ],
)
def test_text_from_a_paper_reads_as_it_is_typed(pasted):
    assert pdedsl.check(pasted).family == pdedsl.check("u_t = ν*u_xx - u^2").family


def test_the_derivative_of_an_unknown_function_has_a_spelling():
    stored = pdedsl.check("h_t = b'(h)*h_xx\nx in [0, 1]\nh = 0 on boundary")
    assert "b'(h)" in stored.text and pdedsl.check(stored.text).family.fields == stored.family.fields
