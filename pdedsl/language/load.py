"""Finds a family by path, by catalogue name or as text."""

from __future__ import annotations

import os
from importlib.resources import files
from pathlib import Path

from pdedsl.errors import InputError
from pdedsl.language import limits
from pdedsl.language.checker import check_family
from pdedsl.language.family import Family
from pdedsl.language.source import Source, did_you_mean

_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".npz", ".nc", ".mat", ".h5", ".hdf5", ".pt")

FamilyLike = str | os.PathLike[str] | Family


def catalogue() -> dict[str, str]:
    """The text of each family that ships with pdedsl."""
    entries = sorted(files("pdedsl.catalogue").iterdir(), key=lambda entry: entry.name)
    return {Path(e.name).stem: e.read_text(encoding="utf-8") for e in entries if e.name.endswith(".pde")}


def load_family(family: FamilyLike) -> Family:
    return family if isinstance(family, Family) else check_family(find_source(family))


def find_source(family: str | os.PathLike[str]) -> Source:
    if not isinstance(family, str | os.PathLike):
        raise InputError(f"a family is a path, a catalogue name or text, not {type(family).__name__}; it comes first")
    name = os.fspath(family)
    if os.path.isfile(name) and Path(name).suffix.lower() in _DATA_SUFFIXES:
        raise InputError(f"{name}: this is a data file, but a family belongs here; the family comes first")
    if os.path.isfile(name):
        try:
            with open(name, encoding="utf-8-sig") as file:
                return Source(file.read(limits.TEXT_CHARACTERS + 1), name)
        except UnicodeDecodeError:
            raise InputError(f"{name}: not UTF-8 text; a family is a text file saved as UTF-8") from None
        except OSError as problem:
            raise InputError(f"{name}: {problem.strerror}") from None
    if isinstance(family, str) and ("=" in name or "\n" in name):
        return Source(name.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    texts, stem = catalogue(), name.removesuffix(".pde")
    if stem in texts:
        return Source(texts[stem], f"{stem}.pde")
    hint = did_you_mean(Path(stem).name, texts, "`pdedsl families` lists the catalogue")
    raise InputError(f"{name}: no such family file or catalogue entry; {hint}")
