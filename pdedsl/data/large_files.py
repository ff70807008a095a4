"""Reads a few signals at a time from a file of arrays that is too large to load."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from pdedsl.data import stream
from pdedsl.data.arrays import array_files
from pdedsl.data.arrays.array_files import Outline, Pick
from pdedsl.data.observations import Observations, Schema
from pdedsl.data.options import ReadOptions
from pdedsl.data.read import Source, load_with, read
from pdedsl.data.stream import Stream
from pdedsl.errors import InputError


def open_stream(source: Source, schema: Schema, options: ReadOptions) -> Stream:
    """Any source. What is small, or has no leading signal axis, is read whole."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    found = _in_parts(path, schema, options) if path and os.path.isfile(path) else None
    return found or Stream.of(read(source, schema, options))


class LargeFile:
    def __init__(self, path: Path) -> None:
        self.path, self._read = path, load_with(array_files.OPENERS[path.suffix.lower()], path)

    def read(self, pick: Pick) -> dict[str, array_files.Stored]:
        return load_with(lambda _: self._read(pick), self.path)

    def outlines(self) -> dict[str, Outline]:
        """The shape of each array that can be read in part."""
        found: dict[str, Outline] = {}

        def note(name: str, outline: Outline) -> np.ndarray:
            found[name] = outline
            return np.arange(0)

        self.read(note)
        return found


def _in_parts(path: Path, schema: Schema, options: ReadOptions) -> Stream | None:
    # No format packs numbers into much less than a byte each, so a small file is not opened twice.
    if path.suffix.lower() not in array_files.OPENERS or path.stat().st_size < stream.WHOLE_VALUES / 4:
        return None
    try:
        found = (file := LargeFile(path)).outlines()
    except InputError:
        return None  # The whole read names the fault.
    largest = max(found.values(), key=lambda outline: math.prod(outline.shape), default=Outline((0,)))
    signals, total = largest.shape[0], sum(math.prod(outline.shape) for outline in found.values())
    if total <= stream.WHOLE_VALUES or signals < 2 or len(largest.shape) < 2:
        return None
    owned = {name.casefold() for name in (*schema.unknowns, *schema.givens, "signal", "signal_status", "signal_label")}
    owned |= {link.source.casefold() for link in options.links() if link.name.casefold() in owned}

    def is_per_signal(name: str, outline: Outline) -> bool:
        if outline.dims and largest.dims:
            return outline.dims[0] == largest.dims[0]
        is_known = len(outline.shape) == len(largest.shape) or name.rpartition("/")[2].casefold() in owned
        return outline.shape[0] == signals and is_known

    def load(rows: np.ndarray) -> Observations:
        arrays = file.read(lambda name, outline: rows if is_per_signal(name, outline) else None)
        try:
            data = read(arrays, schema, options)
        except InputError as error:
            place = f"{path}, counting from signal {rows[0]:,}" if rows[0] else path
            raise InputError(f"{place}: {str(error).removeprefix('data: ')}") from None
        counted = data.notes[0].replace(f"{len(rows):,} signal{'s' * (len(rows) > 1)}", f"{signals:,} signals", 1)
        return replace(data, notes=(counted.replace("Read", "Reading in parts", 1), *data.notes[1:]))

    parts = Stream(signals, load)
    try:
        return parts if parts.head.signals == min(signals, 4) else None
    except InputError:
        return None  # The first axis is not the signal's, or the whole read names the fault.
