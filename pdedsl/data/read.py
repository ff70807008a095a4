"""Any supported source to Observations."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import pandas as pd
import xarray as xr

from pdedsl.data.arrays import array_files
from pdedsl.data.arrays.reading import read_arrays
from pdedsl.data.files import File, as_signals
from pdedsl.data.joining import with_runs
from pdedsl.data.names import extra_axes
from pdedsl.data.observations import Observations, Schema
from pdedsl.data.options import ReadOptions
from pdedsl.data.patterns import matches, units_after
from pdedsl.data.samples import proportional_level
from pdedsl.data.summary import summarised
from pdedsl.data.tables.cells import to_number
from pdedsl.data.tables.header import find_table
from pdedsl.data.tables.reading import read_table
from pdedsl.data.tables.table import Table
from pdedsl.data.tables.table_files import TEXT_SUFFIXES, load_text, load_workbook
from pdedsl.errors import InputError

One: TypeAlias = str | os.PathLike[str] | xr.Dataset | xr.DataArray | pd.DataFrame | Mapping[str, Any]
Source: TypeAlias = One | Sequence[One] | Observations
SUFFIXES = (*array_files.LOADERS, *TEXT_SUFFIXES, ".xlsx")
_Loaded = TypeVar("_Loaded")
_NO_OPTIONS = ReadOptions()


def read(source: Source, schema: Schema, options: ReadOptions = _NO_OPTIONS) -> Observations:
    """Finds the family's fields in `source`. Anything wrong or ambiguous is an InputError."""
    if isinstance(source, Observations):
        return source
    entries = source if isinstance(source, list | tuple) else [source]
    files = [file for number, entry in enumerate(entries) for file in _files(entry, number, schema)]
    if not files:
        raise InputError("the list of data is empty")
    if len(files) == 1:
        alone = files[0] if isinstance(files[0].source, Path) else replace(files[0], name="data")
        return with_runs(_read_one(alone, schema, options))
    return with_runs(as_signals(files, [_read_one(file, schema, options) for file in files], schema))


def _files(source: object, number: int, schema: Schema) -> list[File]:
    if not isinstance(source, str | os.PathLike):
        return [File(source, f"data[{number}]", (number,), str(number))]
    pattern, files = os.fspath(source), []
    coordinates = {"t", *schema.axes, *extra_axes(schema)}
    for match in (found := matches(pattern)):
        known = {name: text for name, text in match.parts.items() if name in (*coordinates, *schema.givens)}
        values = {name: to_number(text, "point") or to_number(text, "comma") for name, text in known.items()}
        for name in (
            name for name, value in values.items() if not isinstance(value, float) or not math.isfinite(value)
        ):
            raise InputError(f"{match.path}: {known[name]!r} stands for {{{name}}} in {pattern}, but is not a number")
        others = {name: text for name, text in match.parts.items() if name not in coordinates}
        name = match.path if others or len(found) == 1 else pattern
        label = match.parts.get("signal") or str(Path(name).with_suffix(""))
        units = {name: unit for name, unit in units_after(pattern).items() if name in values}
        files.append(File(Path(match.path), match.path, (number, *others.values()), label, values, units))  # type: ignore[arg-type]
    return files


def _read_one(file: File, schema: Schema, options: ReadOptions) -> Observations:
    try:
        if twice := set(file.values) & set(options.set):
            raise InputError(f"{min(twice)} is given both by --set and by the file's name")
        options = replace(options, set={**options.set, **file.values})
        is_file = isinstance(file.source, Path)
        data = _file(file.source, schema, options) if is_file else _in_memory(file.source, schema, options)  # type: ignore[arg-type]
        data = replace(data, units={**data.units, **file.units})
        for option in ("time_unit", "dates") if data.origin is None else ():
            if getattr(options, option):
                raise InputError(f"--{option.replace('_', '-')} is for dates, but the data hold none; leave it out")
        return summarised(_in_proportion(data, options.shares(schema.fields)), schema)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from error.__cause__


def _in_proportion(data: Observations, shares: Mapping[str, float]) -> Observations:
    shares = {name: share for name, share in shares.items() if name in data.values}
    std = {name: share * proportional_level(data.values[name]) for name, share in shares.items()}
    return replace(data, std={**data.std, **std}, shares=shares) if shares else data


def _in_memory(source: object, schema: Schema, options: ReadOptions) -> Observations:
    if options.sheet is not None:
        raise InputError("--sheet is for .xlsx files")
    if isinstance(source, pd.DataFrame):
        return read_table(Table.from_frame(source, options), schema)
    if isinstance(source, xr.DataArray):
        source = {source.name or "values": source}
    if isinstance(source, xr.Dataset):
        return read_arrays(array_files.from_dataset(source), schema, options)
    if isinstance(source, Mapping):
        return read_arrays(array_files.from_mapping(source), schema, options)
    raise InputError(
        f"expected a path, an xarray Dataset or DataArray, a DataFrame or a dict of arrays, not {type(source).__name__}"
    )


def _file(path: Path, schema: Schema, options: ReadOptions) -> Observations:
    suffix = path.suffix.lower()
    if not os.path.isfile(path):
        raise InputError("is a folder, not a data file" if os.path.isdir(path) else "there is no such file")
    if not path.stat().st_size:
        raise InputError("the file is empty")
    if options.sheet is not None and suffix != ".xlsx":
        raise InputError("--sheet is for .xlsx files")
    if suffix in array_files.LOADERS:
        return read_arrays(load_with(array_files.LOADERS[suffix], path), schema, options)
    if suffix == ".xlsx":
        sheet = load_with(partial(load_workbook, wanted=options.sheet), path)
    elif suffix in TEXT_SUFFIXES:
        sheet = load_with(load_text, path)
    else:
        raise InputError(f"the extension sets the format, and must be one of {', '.join(SUFFIXES)}")
    return read_table(find_table(sheet, schema, options), schema)


def load_with(loader: Callable[[Path], _Loaded], path: Path) -> _Loaded:
    try:
        return loader(path)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError("there is no permission to read the file") from error
    except MemoryError as error:
        raise InputError("the file is damaged, or too large for this machine's memory") from error
    except Exception as error:  # Each library has its own assortment of errors for damaged bytes.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:120]
        raise InputError(f"the file is damaged, cut short or not really {path.suffix.lower()} ({cause})") from error
