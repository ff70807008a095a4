"""Datasets to files that `read` takes back."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pdedsl.data.output.atomic import atomic_path
from pdedsl.data.output.writers import WRITERS
from pdedsl.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

SUFFIXES = tuple(WRITERS)


def check_output(
    path: str | os.PathLike[str], inputs: Iterable[object] = (), suffixes: Collection[str] | None = SUFFIXES
) -> Path:
    """Refuses an output that could not be written, before the work is done.

    `suffixes=None` stands for a folder. Inputs that are not paths are ignored.
    """
    target = Path(path)
    if suffixes is not None and target.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the extension sets the format, and must be one of {', '.join(suffixes)}")
    real = Path(os.path.realpath(target))
    if not os.path.isdir(real.parent):
        raise InputError(f"{path}: the folder {target.parent} does not exist")
    if not os.access(real.parent, os.W_OK | os.X_OK):
        raise InputError(f"{path}: the folder {target.parent} is not writable")
    if not os.path.exists(real):
        return target
    for source in (Path(source) for source in inputs if isinstance(source, str | os.PathLike)):
        if os.path.exists(source) and (real.samefile(source) or real in source.resolve().parents):
            raise InputError(f"{path}: the output would replace the input {source}; choose another name")
    if not (real.is_dir() if suffixes is None else real.is_file()):
        raise InputError(f"{path}: exists and is not a {'folder' if suffixes is None else 'file'}; choose another name")
    return target


def write(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Fields are (signal, t, *axes), or (signal, t, point) with each axis a coordinate along `point`."""
    write_parts([dataset], dataset.sizes.get("signal", 1), path)


def write_parts(parts: Iterable[xr.Dataset], signals: int, path: str | os.PathLike[str]) -> None:
    """Writes datasets that follow each other along `signal` as one, holding a part at a time."""
    writer = WRITERS[check_output(path).suffix.lower()]
    with atomic_path(path) as draft:
        writer((part.transpose("signal", "t", ..., missing_dims="ignore") for part in parts), signals, draft)
