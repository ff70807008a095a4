"""Refuses work that cannot fit in memory or on disk, before it begins."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from pdedsl.errors import InputError

_BYTES_FOR_A_PART = 5e8


def require_memory(numbers: float, what: str, advice: str | None = None) -> None:
    if numbers >= 1e7:
        _require(8 * numbers, _free_memory(), what, "memory", advice)


def require_disk(numbers: float, path: str | os.PathLike[str], what: str) -> None:
    _require(8 * numbers, shutil.disk_usage(Path(path).resolve().parent).free, what, "disk")


def threads_that_fit() -> int:
    """How many parts of a large job can be worked on at once."""
    return max(1, int(_free_memory() // _BYTES_FOR_A_PART))


def _require(needed: float, free: float, what: str, of: str, advice: str | None = None) -> None:
    if needed > free:
        sizes = f"needs {needed / 1e9:,.1f} GB of {of}, and {free / 1e9:,.1f} GB is free"
        raise InputError(f"{what} {sizes}; use fewer nodes, frames or signals{f', or {advice}' * bool(advice)}")


def _free_memory() -> float:
    """Within the limits of `ulimit` and of a container too."""
    free = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            free += [cap - taken] if (cap := process.rlimit(limit)[0]) > 0 else []
        with suppress(OSError, ValueError):
            free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return min(free)
