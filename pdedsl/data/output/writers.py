"""A writer for each format. Each takes the parts of a dataset, the number of signals in all, and a path."""

from __future__ import annotations

import io
import itertools
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr

from pdedsl.errors import InputError

_MAT_BYTES = 2**31
_CHUNK_BYTES = 2**20
# The parts of an archive must agree on the width of their text.
_WIDTHS = {"signal_status": "U16", "signal_label": "U64"}


def _arrays(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    arrays = {str(name): variable.values for name, variable in dataset.variables.items()}
    return {name: array.astype(str) if array.dtype == object else array for name, array in arrays.items()}


def _per_signal(dataset: xr.Dataset) -> list[str]:
    return [str(name) for name, variable in dataset.variables.items() if variable.dims[:1] == ("signal",)]


def _npz(parts: Iterator[xr.Dataset], signals: int, path: Path) -> None:
    # Not np.savez, which needs whole arrays, and whose keywords take names such as `file` for themselves.
    first = next(parts)
    arrays = _arrays(first)
    growing = _per_signal(first) if first.sizes.get("signal", signals) < signals else []
    growing.sort(key=lambda name: -arrays[name].nbytes)
    kinds = {name: np.dtype(_WIDTHS.get(name, arrays[name].dtype)) for name in growing}
    with zipfile.ZipFile(path, "w") as archive, ExitStack() as stack:

        def member(name: str) -> IO[bytes]:
            return archive.open(f"{name}.npy", "w", force_zip64=True)

        for name in (name for name in arrays if name not in growing):
            with member(name) as target:
                np.lib.format.write_array(target, arrays[name], allow_pickle=False)
        if not growing:
            next(parts, None)  # Whoever makes the parts may have a last word.
            return
        # An archive takes one array at a time, so the smaller ones wait on disk.
        waiting = {name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in growing[1:]}
        with member(growing[0]) as largest:
            targets: dict[str, Any] = {growing[0]: largest, **waiting}
            for name, target in targets.items():
                header = np.lib.format.header_data_from_array_1_0(np.empty(0, kinds[name]))
                np.lib.format.write_array_header_1_0(target, header | {"shape": (signals, *arrays[name].shape[1:])})
            for part in itertools.chain([first], parts):
                for name, target in targets.items():
                    target.write(np.ascontiguousarray(part[name].values, kinds[name]).reshape(-1).view(np.uint8).data)
        for name, source in waiting.items():
            source.seek(0)
            with member(name) as target:
                shutil.copyfileobj(source, target, _CHUNK_BYTES)


class _PatientFile(io.FileIO):
    """Keeps a failed write for later. HDF5 reports a full disk as assorted errors, some only at exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        try:
            while left and not self.failure:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


def _netcdf(parts: Iterator[xr.Dataset], signals: int, path: Path) -> None:
    import h5netcdf

    first = next(parts)
    done, options = first.sizes.get("signal", signals), {}
    if done < signals:
        arrays = {name: first[name] for name in _per_signal(first)}
        chunks = {n: (min(signals, 1 + _CHUNK_BYTES // max(a[0].nbytes, 64)), *a.shape[1:]) for n, a in arrays.items()}
        options = {"unlimited_dims": ["signal"], "encoding": {n: {"chunksizes": size} for n, size in chunks.items()}}

    def append(part: xr.Dataset, rows: slice) -> None:
        with h5netcdf.File(stream, "a") as file:
            file.resize_dimension("signal", rows.stop)
            for name in _per_signal(part):
                values = part[name].values
                file[name][rows] = values.astype(object) if values.dtype.kind == "U" else values
            file.attrs.update(part.attrs)

    # HDF5 calls back into Python, where it would swallow Ctrl-C. That reaches only the main thread.
    with _PatientFile(path, "w+") as stream, ThreadPoolExecutor(1) as aside:
        aside.submit(lambda: first.to_netcdf(stream, engine="h5netcdf", **options)).result()  # type: ignore[call-overload]
        stream.check()
        for part in parts:
            aside.submit(append, part, slice(done, done := done + part.sizes["signal"])).result()
            stream.check()


def _mat(parts: Iterator[xr.Dataset], signals: int, path: Path) -> None:
    from scipy.io import savemat

    first = next(parts)
    growing = _per_signal(first)
    for name, array in (arrays := _arrays(first)).items():
        size = array[0].nbytes * signals if name in growing else array.nbytes
        if size >= _MAT_BYTES or name.startswith("_") or not name.isascii():
            raise InputError(f"a MAT file cannot hold {name!r} (2 GB at most, plain names); use .nc or .npz")
    if others := [_arrays(part) for part in parts]:
        arrays |= {name: np.concatenate([part[name] for part in (arrays, *others)]) for name in growing}
    with open(path, "wb") as stream:
        savemat(stream, arrays, oned_as="column")


def _long_table(parts: Iterator[xr.Dataset], signals: int, path: Path) -> None:
    separator, done = "\t" if path.suffix.lower() == ".tsv" else ",", 0
    with open(path, "w", encoding="utf-8", newline="") as stream:
        for part in parts:
            count = part.sizes.get("signal", 1)
            part = part.assign_coords(signal=np.arange(done, done + count)) if done else part
            _as_rows(part).to_csv(stream, sep=separator, header=not done, index=False, lineterminator="\n")
            done += count


def _as_rows(dataset: xr.Dataset) -> Any:
    # A function b(u) lies along an axis of its own, `b_u`, and has no place among the samples.
    on_samples = [name for name in dataset if not any(str(dim).startswith(f"{name}_") for dim in dataset[name].dims)]
    dims = max((dataset[name].dims for name in on_samples), key=len, default=())
    dataset = dataset.drop_dims([dim for dim in dataset.dims if dim not in dims])
    table = dataset.to_dataframe(dim_order=dims).reset_index()
    first = [name for name in dict.fromkeys([*dims, *dataset.coords]) if name not in ("point", "sample")]
    headings = {name: as_text(variable.encoding.get("heading", name)) for name, variable in dataset.variables.items()}
    table = table[[*first, *dataset]].rename(columns=headings)
    for name, column in table.items():
        if column.dtype.kind == "c":
            table[name] = [str(number).strip("()") for number in column.tolist()]
        elif column.dtype.kind == "O":
            table[name] = column.map(as_text)
    return table


def as_text(label: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = str(label)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


WRITERS: dict[str, Callable[[Iterator[xr.Dataset], int, Path], None]] = {
    ".npz": _npz,
    ".nc": _netcdf,
    ".mat": _mat,
    ".csv": _long_table,
    ".tsv": _long_table,
}
