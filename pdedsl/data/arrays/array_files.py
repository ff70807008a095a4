"""Files of named arrays, opened without running anything in them."""

from __future__ import annotations

import math
import struct
import warnings
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import xarray as xr

from pdedsl.data.stream import as_index
from pdedsl.errors import InputError


@dataclass(frozen=True)
class Stored:
    """An array as the file has it. `dims` is empty where the format does not name axes."""

    values: np.ndarray
    dims: tuple[str, ...] = ()
    unit: str = ""


class Outline(NamedTuple):
    shape: tuple[int, ...]
    dims: tuple[str, ...] = ()


# Which ascending rows of an array to read, or None for all of it.
Pick = Callable[[str, Outline], np.ndarray | None]


def from_dataset(dataset: xr.Dataset) -> dict[str, Stored]:
    return {str(name): _labelled(variable) for name, variable in dataset.variables.items()}


def from_mapping(mapping: Mapping[Any, Any], prefix: str = "") -> dict[str, Stored]:
    """Nested mappings, such as MATLAB structs, give names like `run/u`."""
    arrays: dict[str, Stored] = {}
    for key, value in mapping.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            arrays |= from_mapping(value, f"{name}/")
        elif isinstance(value, Stored):
            arrays[name] = value
        elif isinstance(value, xr.DataArray):
            arrays = from_dataset(value.coords.to_dataset()) | arrays | {name: _labelled(value.variable)}
        else:
            arrays[name] = Stored(_as_array(value))
    return arrays


def _labelled(variable: xr.Variable) -> Stored:
    return Stored(variable.values, _dims(variable), str(variable.attrs.get("units", "")))


def _dims(variable: xr.Variable) -> tuple[str, ...]:
    dims = tuple(map(str, variable.dims))
    return () if any(dim.startswith("phony_dim") for dim in dims) else dims


def _as_array(value: Any) -> np.ndarray:
    """What is not an array of numbers stays an object, and is an error only if the family asks for it."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu().resolve_conj()
            value = value.double() if value.is_floating_point() else value
            return value.numpy()
        if np.ma.isMaskedArray(value):
            return (value * 1.0).filled(np.nan)
        return np.asarray(value)
    except (ValueError, TypeError):
        return np.array(None)


def _npz(path: Path, pick: Pick | None = None) -> dict[str, Stored]:
    arrays = {}
    with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        for name in archive.files:
            try:
                rows = _npy_rows(stream, archive.zip, name, pick) if pick else None
                arrays[name] = archive[name] if rows is None else rows
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                arrays[name] = np.array(None)
    return from_mapping(arrays)


def _npy_rows(stream: IO[bytes], archive: Any, name: str, pick: Pick) -> np.ndarray | None:
    """None where the whole array is wanted, or where it is compressed and so has to be read from its beginning."""
    entry = archive.NameToInfo.get(f"{name}.npy")
    if entry is None or entry.compress_type != zipfile.ZIP_STORED:
        return None
    # A member's bytes follow its local header, which ends with the lengths of two fields.
    stream.seek(entry.header_offset + 26)
    stream.seek(sum(struct.unpack("<HH", stream.read(4))), 1)
    if np.lib.format.read_magic(stream) != (1, 0):
        return None
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    rows = pick(name, Outline(shape)) if shape and not is_fortran and not dtype.hasobject else None
    if rows is None:
        return None
    begin, size, values = stream.tell(), math.prod(shape[1:]), np.empty((len(rows), *shape[1:]), dtype)
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else ():
        stream.seek(begin + int(rows[run[0]]) * size * dtype.itemsize)
        target = values[run[0] : run[-1] + 1].reshape(-1).view(np.uint8)
        if stream.readinto(target) != len(target):  # type: ignore[attr-defined]
            raise EOFError(f"array {name!r} ends early")
    return values


def _open_netcdf(path: Path) -> xr.Dataset:
    with open(path, "rb") as stream:
        classic = stream.read(3) == b"CDF"
    engine: dict[str, Any] = {"engine": "scipy"} if classic else {"engine": "h5netcdf", "phony_dims": "sort"}
    stored = xr.open_dataset(path, decode_times=False, decode_timedelta=False, cache=False, **engine)
    # Times in a calendar that NumPy lacks stay as the numbers that the file has.
    try:
        return xr.decode_cf(stored, decode_timedelta=False)
    except (ValueError, ImportError):
        return stored


def _netcdf(path: Path) -> dict[str, Stored]:
    with _open_netcdf(path) as dataset:
        return from_dataset(dataset)


def _netcdf_rows(dataset: xr.Dataset, pick: Pick) -> dict[str, Stored]:
    arrays = {}
    for name, variable in dataset.variables.items():
        rows = pick(str(name), Outline(variable.shape, _dims(variable))) if variable.ndim else None
        arrays[str(name)] = _labelled(variable if rows is None else variable[as_index(rows)])
    return arrays


def _hdf5(path: Path, pick: Pick | None = None, matlab: bool = False) -> dict[str, Stored]:
    import h5py

    arrays = {}

    def visit(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or name.startswith("#"):
            return
        scales = [axis[0].name.lstrip("/") if len(axis) else axis.label for axis in node.dims]
        dims = (name,) if node.is_scale else tuple(scales) if all(scales) else ()
        rows = pick(name, Outline(node.shape, dims)) if pick and node.shape else None
        values = np.asarray(node[()] if rows is None else node[as_index(rows)])
        if values.dtype.names == ("real", "imag"):
            values = values["real"] + 1j * values["imag"]
        if not matlab:
            unit = node.attrs.get("units", "")
            arrays[name] = Stored(values, dims, unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit))
        elif node.attrs.get("MATLAB_class") not in (b"char", "char") and not node.attrs.get("MATLAB_empty"):
            arrays[name] = Stored(values.T)  # MATLAB stores columns first

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return arrays


def _mat(path: Path) -> dict[str, Stored]:
    from scipy.io.matlab import loadmat, matfile_version

    def unpacked(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            return {name: unpacked(value[name].item()) for name in value.dtype.names}
        return value

    with open(path, "rb") as stream:
        if matfile_version(stream)[0] == 2:
            return _hdf5(path, matlab=True)
        return from_mapping({name: unpacked(v) for name, v in loadmat(stream).items() if not name.startswith("__")})


def _torch(path: Path) -> dict[str, Stored]:
    import pickle

    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        # Torch's own message advises turning the protection off.
        raise InputError("is damaged or holds more than tensors; save a dict of plain tensors") from error
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    return from_mapping(content if isinstance(content, Mapping) else {"tensor": content})


LOADERS: dict[str, Callable[[Path], dict[str, Stored]]] = {
    ".npz": _npz,
    ".nc": _netcdf,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".mat": _mat,
    ".pt": _torch,
}
# For the formats that can be read in part: from a path to a function that reads what is picked.
OPENERS: dict[str, Callable[[Path], Callable[[Pick], dict[str, Stored]]]] = {
    ".npz": lambda path: partial(_npz, path),
    ".nc": lambda path: partial(_netcdf_rows, _open_netcdf(path)),
    **dict.fromkeys((".h5", ".hdf5"), lambda path: partial(_hdf5, path)),
}
