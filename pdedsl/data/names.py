"""Which array or column of a file each name of the family means."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches

from pdedsl.data.observations import Schema
from pdedsl.data.options import Link, ReadOptions
from pdedsl.errors import InputError
from pdedsl.language.units.spelling import conversion, unit_of_heading, unit_text

TIME_WORD = re.compile(r"(times?|timestamp|date|date[ _]?time|elapsed)(?![a-z])", re.IGNORECASE)
_UNIT = re.compile(r"\s*(\((1|[^()=\d.-][^()=]*(\([^()=]*\))?|-|1/[^()=]*)\)|\[[^\[\]=]*\]|/[^=@]*)$")
_UNCERTAINTY = re.compile(r"(^|[\W_])(std|stdev|sd|sigma|err|error|weight|index|id)($|[\W_])", re.IGNORECASE)


class Names:
    """The labels of a file, and which of them have been given a meaning."""

    def __init__(self, labels: Sequence[str], schema: Schema, options: ReadOptions, kind: str) -> None:
        self.labels, self.kind, self.links = list(labels), kind, options.links()
        self.taken: set[int] = set()
        self.remarks: list[str] = []
        self._axes, self._exact = schema.axes, schema.definitions
        self._reserved = schema.reserved - {*schema.fields, *schema.axes, *schema.givens, "t"}
        self._plain = [label.rsplit("/", 1)[-1] if kind == "array" else without_unit(label) for label in labels]
        self._known = [*schema.fields, *schema.givens, *([] if schema.steady else ["t"]), *schema.axes]
        self._known += [*(extra_axes(schema)), "signal", *schema.unknowns]
        self._known += [f"{name}_{axis}" for name, on in {**schema.unknowns, **schema.givens}.items() for axis in on]
        for link in self.links:
            if link.name not in self._known:
                known = listing(dict.fromkeys(self._known))
                raise InputError(f"--map {link.name}={link.source}: the family has no {link.name!r}; it has {known}")
            self.taken.update(self.matching(link.source))
        self._known += self._reserved

    def matching(self, source: str) -> list[int]:
        """The labels that a user's `usol`, `#4` or `OBS_*` stands for."""
        source = " ".join(source.split())
        if source not in self.labels and re.fullmatch(r"#\d{1,9}", source):
            return [int(source[1:]) - 1] if 0 < int(source[1:]) <= len(self.labels) else []
        pattern = re.compile(".*".join(map(re.escape, re.split(r"\*+", source))), re.IGNORECASE)
        reserved = {"t", *self._axes}  # so that T does not find t
        return self._first(
            lambda label, plain: label == source,
            lambda label, plain: plain == source,
            lambda label, plain: plain not in reserved and bool(pattern.fullmatch(label) or pattern.fullmatch(plain)),
        )

    def require(self, source: str, option: str) -> list[int]:
        found = self.matching(source)
        if not found:
            close = get_close_matches(source, self.labels, 1)
            hint = f"did you mean {close[0]!r}?" if close else self.inventory()
            raise InputError(f"{option}: there is no {self.kind} {source!r}; {hint}")
        self.taken.update(found)
        return found

    def linked(self, link: Link) -> list[int]:
        return self.require(link.source, f"--map {link.name}={link.source}")

    def find(self, name: str, exact: bool = False) -> list[int]:
        """What `--map` says; else the name itself; else the name with a unit or in another letter case."""
        if links := [link for link in self.links if link.name == name]:
            found = sorted({index for link in links for index in self.linked(link)})
        else:
            tests: list[Callable[[str, str], bool]] = [lambda label, _: label == name, lambda _, plain: plain == name]
            if name == "t":
                # Before letter case, because T is more often a temperature.
                tests.append(lambda _, plain: plain not in self._known and bool(TIME_WORD.match(plain)))
            if not exact and name not in self._exact:
                tests.append(lambda _, plain: plain not in self._known and plain.casefold() == name.casefold())
            found = self._first(*tests, skip=self.taken)
            if name != "t":
                self.require_same(name, found)
        self.take(name, found)
        return found

    def require_same(self, name: str, found: Sequence[int]) -> None:
        labels = list(dict.fromkeys(self.labels[index] for index in found))
        if len(labels) > 1:
            raise InputError(f"{name} could be any of {listing(labels)}; choose with --map '{name}={labels[0]}'")

    def take(self, name: str, found: Sequence[int], only: bool = False) -> None:
        self.taken.update(found)
        labels = dict.fromkeys(self.labels[index] for index in found if self.labels[index] != name)
        if labels:
            self.remarks.append(f"{name} is {listing(labels, 4)}" + (" (the only candidate)" if only else ""))

    def spare(self) -> list[int]:
        """Labels with no meaning yet that could be a field or a coordinate."""
        free = [index for index, plain in enumerate(self._plain) if plain not in self._reserved]
        return [index for index in free if index not in self.taken and not _UNCERTAINTY.search(self.labels[index])]

    def refuse_present(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._plain or any(link.name == name for link in self.links):
                raise InputError(f"{name} is given by --set or the file's name, but a {self.kind} holds it too")

    def missing(self, *names: str) -> InputError:
        hint = f"name it with --map {names[0]}=NAME"
        return InputError(f"no {self.kind} for {' or '.join(names)}; {self.inventory()}; {hint}")

    def inventory(self) -> str:
        return f"the {self.kind}s are {listing(self.labels, 16)}" if self.labels else f"there are no {self.kind}s"

    def _first(self, *tests: Callable[[str, str], bool], skip: Iterable[int] = ()) -> list[int]:
        free = sorted(set(range(len(self.labels))).difference(skip))
        for test in tests:
            if found := [index for index in free if test(self.labels[index], self._plain[index])]:
                return found
        return []


def extra_axes(schema: Schema) -> list[str]:
    """The axes that a file may add to the family's."""
    used = {*schema.axes, *schema.fields, *schema.givens, *schema.unknowns}
    return [axis for axis in "xyz" if schema.open_axes and axis not in used]


def is_axis_name(label: str) -> bool:
    return label in ("t", "x", "y", "z", "X", "Y", "Z") or label.lower() == "time"


def without_unit(label: str) -> str:
    """`t (s)`, `t [s]` and `t/s` are all t; `u (x=1)` and `u(0.5)` are not u."""
    return _UNIT.sub("", label)


def unit_in(label: str) -> str:
    """What `without_unit` takes off, without its brackets."""
    found = _UNIT.search(label)
    return "" if not found else found[1][1:].strip() if found[1][0] == "/" else found[1][1:-1].strip()


def known_units(texts: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """For each name whose headings agree on one.

    A text that is no unit stays, for a family that needs one to refuse.
    """
    units = {}
    for name, own in texts.items():
        found = {text: unit_of_heading(text) for text in own if text}
        known = {unit_text(unit) for unit in found.values() if unit is not None}
        if any(conversion(min(known), other) != (1, 0) for other in known):
            raise InputError(f"the columns of {name} mix the units {listing(sorted(known))}; convert them to one")
        if known or len(found) == 1:
            units[name] = min(known or found)
    return units


def natural_order(label: str) -> tuple[float, list[str | int]]:
    """-1, 0.5, 2, 10, run2, run10"""
    number = float(label) if re.fullmatch(r"-?\d+(\.\d+)?", label) else math.inf
    return number, [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", label))]


def listing(items: Iterable[object], most: int = 8) -> str:
    words = [str(item)[:60] for item in items]
    return ", ".join(words if len(words) <= most else [*words[: most - 2], "...", words[-1]])
