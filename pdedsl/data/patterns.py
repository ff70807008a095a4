"""The files that a name with braces stands for, and what each one's name says."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pdedsl.data.names import listing, natural_order
from pdedsl.errors import InputError
from pdedsl.language.units.spelling import unit_of_heading, unit_of_time, unit_text

_BRACES = re.compile(r"\{([^\W\d]\w*)\}")

_WORD_AFTER = re.compile(_BRACES.pattern + r"(°?[^\W\d_]+)")


@dataclass(frozen=True)
class Match:
    path: str
    parts: Mapping[str, str] = field(default_factory=dict)


def matches(pattern: str) -> list[Match]:
    """An existing file's own name wins."""
    texts, names = (pieces := _BRACES.split(pattern))[::2], pieces[1::2]
    if not names or os.path.exists(pattern):
        return [Match(pattern)]
    expression = re.escape(texts[0])
    for number, (name, text) in enumerate(zip(names, texts[1:], strict=True)):
        expression += (f"(?P={name})" if name in names[:number] else rf"(?P<{name}>[^/\\]+?)") + re.escape(text)
    paths = sorted(glob.glob("*".join(map(glob.escape, texts))), key=natural_order)
    found = [Match(path, match.groupdict()) for path in paths if (match := re.fullmatch(expression, path))]
    if not found:
        folder = os.path.dirname(texts[0]) or "."
        there = (
            f"{folder} holds {listing(sorted(os.listdir(folder)))}"
            if os.path.isdir(folder)
            else f"there is no folder {folder}"
        )
        raise InputError(f"{pattern}: no file matches this pattern; {there}")
    return found


def units_after(pattern: str) -> dict[str, str]:
    """The unit that directly follows a name in braces, as in `{t}h`. Any other word there is part of the name."""
    words = {name: unit_of_time(name, word) if name == "t" else word for name, word in _WORD_AFTER.findall(pattern)}
    return {name: unit_text(unit) for name, word in words.items() if (unit := unit_of_heading(word))}


def paths_in(data: object) -> list[object]:
    """Every input that an output must not replace."""
    found = list[object]()
    for entry in data if isinstance(data, list | tuple) else [data]:
        if isinstance(entry, str | os.PathLike):
            found += [match.path for match in matches(os.fspath(entry))]
        else:
            found.append(entry)
    return found
