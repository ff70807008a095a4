"""Finds the fields and axes of data when no family names them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from pdedsl.data.arrays import array_files
from pdedsl.data.names import TIME_WORD, without_unit
from pdedsl.data.observations import Schema
from pdedsl.data.options import ReadOptions
from pdedsl.data.read import Source, load_with
from pdedsl.errors import InputError

BAND_ENDS = ("_lower", "_upper")
_AXES = ("r", "x", "y", "z")
_NOT_FIELDS = ("signal", "t", "time", "signal_status", "signal_label")


def survey(source: Source, options: ReadOptions) -> Schema:
    """The largest arrays are the fields, followed by the ends of a forecast's band.

    In a table they are the columns that are no coordinate, or what --map names.
    """
    mapped = dict.fromkeys(link.name for link in options.links() if link.name not in (*_AXES, *_NOT_FIELDS))
    arrays = _arrays(source)
    if arrays is None or mapped:
        columns = _columns(source)
        placed = [link.name for link in options.links() if link.name in _AXES] or columns[0]
        fields = list(mapped) or columns[1] or ["u"]
        if columns[1] and not placed and not any(link.position for link in options.links()):
            return Schema(tuple(fields), ("x",), partial=dict.fromkeys(fields, ()))
        return Schema(tuple(fields), tuple(dict.fromkeys(placed)) or ("x",), open_axes=not placed)
    numeric = {name: stored for name, stored in arrays.items() if stored.values.dtype.kind in "fciub"}
    largest = max((stored.values.size for stored in numeric.values()), default=0)
    fields = [
        name for name, stored in numeric.items() if stored.values.size == largest and _could_be_field(name, stored)
    ]
    if not fields:
        raise InputError("the data hold no array of numbers")
    named = [dim for dim in numeric[fields[0]].dims if dim in numeric and dim not in _NOT_FIELDS]
    lines = [
        name for name, stored in numeric.items() if stored.values.size == max(stored.values.shape, default=0) < largest
    ]
    by_length = [
        name
        for name in lines
        if name not in _NOT_FIELDS and numeric[name].values.size in numeric[fields[0]].values.shape[2:]
    ]
    axes = tuple(named or [name for name in _AXES if name in lines] or by_length or "x")
    is_steady = not any(name.lower() in ("t", "tt", "time") for name in numeric) and not any(
        link.name == "t" for link in options.links()
    )
    fields += _bands(fields, numeric)
    return Schema(
        tuple(fields), axes, is_steady, tuple(name for name in fields if np.iscomplexobj(numeric[name].values))
    )


def _arrays(source: Source) -> dict[str, array_files.Stored] | None:
    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "u")
    if isinstance(source, xr.Dataset):
        return array_files.from_dataset(source)
    if isinstance(source, Mapping):
        return array_files.from_mapping(source)
    if (
        isinstance(source, str | os.PathLike)
        and os.path.isfile(source)
        and Path(source).suffix.lower() in array_files.LOADERS
    ):
        return load_with(array_files.LOADERS[Path(source).suffix.lower()], Path(source))
    return None


def _could_be_field(name: str, stored: array_files.Stored) -> bool:
    return name not in _NOT_FIELDS and stored.dims != (name,) and not name.endswith(BAND_ENDS)


def _columns(source: Source) -> tuple[list[str], list[str]]:
    """The axes and the first field of a long table. After `signal` and `t` pdedsl writes an axis, whatever its name."""
    names = list(map(str, getattr(source, "columns", ())))
    if (
        isinstance(source, str | os.PathLike)
        and os.path.isfile(source)
        and Path(source).suffix.lower() in (".csv", ".tsv")
    ):
        with open(source, encoding="utf-8-sig", errors="replace") as file:
            names = re.split("[,;\t]", file.readline(10_000).strip())
    names = [without_unit(name.strip()) for name in names]
    axes = [name for name in _AXES if name in names] or (names[2:3] if names[:2] == ["signal", "t"] else [])
    others = [name for name in names if name not in (*axes, *_NOT_FIELDS) and not TIME_WORD.match(name)]
    fields = [*others[:1], *_bands(others[:1], names)]
    # Without an axis, further columns may be sensors. One alone beside the time is a record that has no place.
    is_record = len(others) < len(names) and all(name in fields or name.endswith("_estimate") for name in others)
    return axes, fields if axes or (is_record and not any(map(str.isdigit, "".join(fields)))) else []


def _bands(fields: list[str], names: Collection[str]) -> list[str]:
    return [name + end for name in fields for end in BAND_ENDS if name + end in names]
