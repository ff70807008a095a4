"""The functions and constants that every family may use. Declared names take precedence."""

import sympy as sp


def where(condition: sp.Basic, yes: sp.Expr, no: sp.Expr) -> sp.Expr:
    """A choice inside the condition is moved out of it, so that conditions stay plain comparisons."""
    if not condition.has(sp.Piecewise):
        return sp.Piecewise((yes, condition), (no, True))
    inner = min(condition.atoms(sp.Piecewise), key=sp.default_sort_key)
    return sp.Piecewise(*[(where(condition.xreplace({inner: value}), yes, no), test) for value, test in inner.args])


CONSTANTS = {"pi": sp.pi, "π": sp.pi}
SCALAR_FUNCTIONS = {
    **{
        name: getattr(sp, name)
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "exp", "log", "sqrt", "erf"]
    },
    "ln": sp.log,
    "erfc": sp.erfc,
    "abs": sp.Abs,
    "sign": lambda value: where(value > 0, 1, where(value < 0, -1, 0)),
    "sech": lambda value: 1 / sp.cosh(value),
    "log10": lambda value: sp.log(value) / sp.log(10),
    "real": sp.re,
    "imag": sp.im,
    "conj": sp.conjugate,
}
# For values of a real family that SymPy cannot prove real, such as log(u). Its own forms would bring in complex parts.
OF_REALS = {
    "abs": lambda value: where(value < 0, -value, value),
    "real": lambda value: value,
    "imag": lambda value: sp.S.Zero,
    "conj": lambda value: value,
}
SPACE_OPERATORS = ("laplace", "div", "grad", "dn")
INTEGRALS = ("integral", "mean")
FUNCTIONS = (*SCALAR_FUNCTIONS, *SPACE_OPERATORS, *INTEGRALS, "max", "min", "where", "dot")
