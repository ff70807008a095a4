"""Compiles with numba. A damaged or unwritable cache only costs time."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler import Compiler

from pdedsl.codegen.cache import cache_folder

# NaN and infinity stay meaningful: they are how a blow-up shows.
OPTIONS: dict[str, Any] = {"fastmath": {"contract", "arcp", "nsz", "reassoc"}, "error_model": "numpy"}
COMPILING = threading.RLock()
_TRIED = {(0, 68)}


class NoAlias(Compiler):
    """For code that never reaches what it writes through another argument. LLVM then vectorises without checks."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


class Linked(Compiler):
    """For code that only compiled code calls. numba would optimise it and turn it into machine code by itself, and then
    again inside each caller, which takes over a third of the time.

    It offers no option for that, so this reaches into it, in the versions where that was tried.
    """

    def define_pipelines(self) -> Any:
        if numba.version_info.short in _TRIED:
            state = self.state
            library = state.library = state.targetctx.codegen().create_library(state.func_id.func_qualname)
            library._optimize_final_module = lambda: None
            library._finalize_final_module = lambda: setattr(library, "_finalized", True)
            # In place of the entry point, which is only a key: any built-in method that is not another's.
            state.targetctx = state.targetctx.subtarget(get_executable=lambda *_: object().__sizeof__)
        return super().define_pipelines()


class _LinkedNoAlias(Linked, NoAlias):
    pass


# Of a function that compiled code calls. It allocates nothing, so it need not count references.
HELPER_OPTIONS = OPTIONS | {
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": Linked,
}


def helper(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return numba.njit(**HELPER_OPTIONS | options)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper so short that passing its arrays would take longer than running it."""
    return helper(function, forceinline=True)


def unshuffled(function: Callable[..., Any]) -> Callable[..., Any]:
    """An inlined helper whose sums keep the order in which they are written."""
    return helper(function, forceinline=True, fastmath=OPTIONS["fastmath"] - {"reassoc"})


def inner_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper whose output arrays overlap no other argument."""
    return helper(function, pipeline_class=_LinkedNoAlias, forceinline=True)


def through_cache(compile_: Callable[[bool], Any], function: Callable[..., Any]) -> Any:
    """`compile_(cache)`, with this function's cache entries dropped if they cannot be read."""
    version = _version(function.__module__.startswith("pdedsl.solve.sweeps"))
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder() / f"numba-{version}")
    try:
        return compile_(True)
    except Exception:  # Unreadable entries fail in many ways; a real fault fails again below.
        stem = Path(function.__code__.co_filename).stem
        with suppress(OSError):
            for entry in Path(numba.config.CACHE_DIR).glob(f"*/{stem}.{function.__name__}-*"):
                entry.unlink()
        return compile_(False)
    finally:
        numba.config.CACHE_DIR = previous


class entry_point:
    """`entry_point(f)(kind, *arguments)` calls f compiled, once for each kind of arguments. It frees the GIL."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function, self.options, self.compiled = function, OPTIONS | options, dict[str, Callable[..., Any]]()

    def __call__(self, kind: str, *arguments: Any) -> Any:
        if kind not in self.compiled:
            with COMPILING:
                self.compiled[kind] = self.compiled.get(kind) or self._compile(tuple(map(numba.typeof, arguments)))
        return self.compiled[kind](*arguments)

    def _compile(self, signature: tuple[Any, ...]) -> Callable[..., Any]:
        return through_cache(
            lambda keep: numba.njit([signature], cache=keep, nogil=True, **self.options)(self.function),
            self.function,
        )


def lean_entry_point(function: Callable[..., Any]) -> entry_point:
    """One that allocates nothing. Its helpers are then compiled once, and not again with reference counts."""
    return entry_point(function, _nrt=False)


@cache
def _version(with_sweeps: bool) -> str:
    """numba notices changes to a function's own file, but not to the helpers that it calls."""
    root = Path(__file__).parents[1]
    paths = [
        *sorted(root.glob("solve/time/*.py")),
        *sorted(root.glob("solve/sweeps/*.py") if with_sweeps else ()),
        *(root / "codegen" / f"{name}.py" for name in ("cubic", "jit", "kernels", "vector_math")),
    ]
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in paths)):x}"
