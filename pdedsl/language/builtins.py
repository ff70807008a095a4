"""The functions and constants that every family may use. Declared names take precedence."""

import sympy as sp

CONSTANTS = {"pi": sp.pi, "π": sp.pi}
SCALAR_FUNCTIONS = {
    **{
        name: getattr(sp, name)
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "exp", "log", "sqrt", "erf"]
    },
    "ln": sp.log,
    "erfc": sp.erfc,
    "abs": sp.Abs,
    "sign": lambda value: sp.Piecewise((1, value > 0), (-1, value < 0), (0, True)),
    "sech": lambda value: 1 / sp.cosh(value),
    "log10": lambda value: sp.log(value) / sp.log(10),
    "real": sp.re,
    "imag": sp.im,
    "conj": sp.conjugate,
}
# For values of a real family that SymPy cannot prove real, such as log(u). Its own forms would bring in complex parts.
OF_REALS = {
    "abs": lambda value: sp.Piecewise((-value, value < 0), (value, True)),
    "real": lambda value: value,
    "imag": lambda value: sp.S.Zero,
    "conj": lambda value: value,
}
SPACE_OPERATORS = ("laplace", "div", "grad", "dn")
FUNCTIONS = (*SCALAR_FUNCTIONS, *SPACE_OPERATORS, "max", "min", "where", "dot")
