"""Outputs that appear whole or not at all."""

from __future__ import annotations

import ctypes
import os
import platform
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from pdedsl.errors import InputError

_AT_FDCWD, _RENAME_EXCHANGE, _RENAME_SWAP = -100, 2, 2
_drafts: set[Path] = set()


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a sibling to write, which replaces `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    draft = _sibling(target, Path(path).suffix)
    try:
        yield draft
        _flush(draft)
        os.replace(draft, target)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        _remove(draft)


@contextmanager
def atomic_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields an empty sibling folder to fill, which replaces `path` if the block succeeds.

    Whether an existing folder may be replaced is for the caller to check.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_dir():
        raise InputError(f"{path}: cannot write a folder here, because it is a file")
    draft = _sibling(target)
    try:
        draft.mkdir()
        yield draft
        for file in draft.rglob("*"):
            if file.is_file():
                _flush(file)
        if not target.exists():
            draft.rename(target)
        elif not _exchange(draft, target):
            _replace_in_two_steps(draft, target)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        _remove(draft)


def remove_drafts() -> None:
    """For a process that must end without unwinding."""
    for draft in list(_drafts):
        _remove(draft)


def _remove(draft: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
    _drafts.discard(draft)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step where the system can; the standard library has no call for it."""
    if sys.platform == "win32":
        return False
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(one, other, _RENAME_SWAP) == 0


def _replace_in_two_steps(draft: Path, target: Path) -> None:
    # A kill between the renames leaves the old folder whole, under a name that the user can see.
    old = target.with_name(f"{target.name}.old-{secrets.token_hex(4)}")
    try:
        target.rename(old)
        draft.rename(target)
    finally:
        if not target.exists():
            old.rename(target)
    shutil.rmtree(old, ignore_errors=True)


def _sibling(target: Path, suffix: str = "") -> Path:
    """A new draft's path. Drafts of the same output that a killed run on this machine left behind are removed."""
    prefix = f".{target.stem[:40]}.part-{zlib.crc32(platform.node().encode()):08x}-"
    with suppress(OSError):
        for old in (path for path in target.parent.iterdir() if path.name.startswith(prefix)):
            process = old.name.removeprefix(prefix).partition("-")[0]
            if process.isdecimal() and not psutil.pid_exists(int(process)):
                _remove(old)
    # Not tempfile, whose files only their owner can read.
    draft = target.parent / f"{prefix}{os.getpid()}-{secrets.token_hex(4)}{suffix}"
    _drafts.add(draft)
    return draft


def _flush(file: Path) -> None:
    with open(file, "rb+") as stream:
        os.fsync(stream.fileno())


def _cannot_write(path: str | os.PathLike[str], error: OSError) -> InputError:
    return InputError(f"{path}: cannot write: {os.strerror(error.errno) if error.errno else error}")
