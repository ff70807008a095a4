"""Reads what is pasted from a paper as what would be typed."""

from __future__ import annotations

import re
import unicodedata

from lark import Token

# One character for one, so that columns stay true.
SIGNS = str.maketrans("−–—‐×·⋅∗∙÷∕∼′’\ufeff\u200b", "----*****//~''  ")
_SUBSCRIPTS = re.compile("[ₓₜᵣ]+$")
_PARTIAL = re.compile(r"∂([²³⁴]?)([^∂/\s²³⁴]+)([²³⁴]?)")


def name(token: Token) -> Token:
    """uₓₓ is u_xx."""
    return token.update(value=_SUBSCRIPTS.sub(lambda end: "_" + unicodedata.normalize("NFKC", end[0]), token))


def partial(token: Token) -> Token:
    """∂²u/∂x∂y is u_xy. Where the orders disagree it stays as it is, and the parser refuses it."""
    (order, field, _), *below = _PARTIAL.findall(token)
    along = [axis for _, axis, times in below for _ in range(_number(times))]
    return token.update("NAME", f"{field}_{''.join(along)}") if len(along) == _number(order) else token


def superscript(token: Token) -> Token:
    return token.update(value=unicodedata.normalize("NFKC", token).replace("−", "-"))


def _number(raised: str) -> int:
    return int(unicodedata.normalize("NFKC", raised or "1"))


# NAME comes last: where a keyword could stand, Lark 1.3 applies only the last callback.
CALLBACKS = {"PARTIAL": partial, "SUPERSCRIPT": superscript, "NAME": name}
