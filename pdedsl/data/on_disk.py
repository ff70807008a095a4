"""A dataset whose large arrays stay in their file until they are asked for."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from pdedsl.data.large_files import LargeFile


def as_written(path: Path, part: xr.Dataset, signals: int) -> xr.Dataset:
    """The file that holds `signals` signals, each like those of `part`."""
    file = LargeFile(path.resolve())
    stored = {
        name: xr.Variable(array.dims, indexing.LazilyIndexedArray(_Rows(file, str(name), array, signals)))
        for name, array in part.data_vars.items()
    }
    return xr.Dataset(stored, part.coords, part.attrs)


class _Rows(BackendArray):
    def __init__(self, file: LargeFile, name: str, like: xr.DataArray, signals: int) -> None:
        self.file, self.name, self.shape, self.dtype = file, name, (signals, *like.shape[1:]), like.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        rows = np.arange(self.shape[0])[key[0]]
        arrays = self.file.read(lambda name, _: np.atleast_1d(rows) if name == self.name else np.arange(0))
        values = arrays[self.name].values[(slice(None), *key[1:])].astype(self.dtype, copy=False)
        return values if rows.ndim else values[0]
