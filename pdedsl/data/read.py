"""Any supported source to Observations."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import pandas as pd
import xarray as xr

from pdedsl.data.arrays import array_files
from pdedsl.data.arrays.reading import read_arrays
from pdedsl.data.observations import Observations, Schema
from pdedsl.data.options import ReadOptions
from pdedsl.data.summary import summarised
from pdedsl.data.tables.header import find_table
from pdedsl.data.tables.reading import read_table
from pdedsl.data.tables.table import Table
from pdedsl.data.tables.table_files import TEXT_SUFFIXES, load_text, load_workbook
from pdedsl.errors import InputError

Source: TypeAlias = str | os.PathLike[str] | xr.Dataset | xr.DataArray | pd.DataFrame | Mapping[str, Any] | Observations
SUFFIXES = (*array_files.LOADERS, *TEXT_SUFFIXES, ".xlsx")
_Loaded = TypeVar("_Loaded")
_NO_OPTIONS = ReadOptions()


def read(source: Source, schema: Schema, options: ReadOptions = _NO_OPTIONS) -> Observations:
    """Finds the family's fields in `source`. Anything wrong or ambiguous is an InputError."""
    if isinstance(source, Observations):
        return source
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        observations = _file(path, schema, options) if path else _in_memory(source, schema, options)
        is_numeric = options.time_unit and not any(note.startswith("t is in ") for note in observations.notes)
        return summarised(observations, schema, ["t is not dates, so --time-unit has no effect"] if is_numeric else [])
    except InputError as error:
        raise InputError(f"{path or 'data'}: {error}") from error.__cause__


def _in_memory(source: object, schema: Schema, options: ReadOptions) -> Observations:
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
