"""A scheme's loops as machine code that the time steppers call by address."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numba.extending

from pdedsl.codegen.cache import load_source
from pdedsl.codegen.jit import COMPILING, OPTIONS, NoAlias, helper, through_cache
from pdedsl.codegen.vector_math import vector_math

_ARRAY = numba.types.CPointer(numba.float64)
_SIGNATURE = numba.void(_ARRAY, _ARRAY, _ARRAY, numba.float64, numba.float64, _ARRAY, _ARRAY, _ARRAY)
# Addresses pass as integers, so the steppers are compiled once for all families and count no references.
_PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * 3, *[ctypes.c_double] * 2, *[ctypes.c_size_t] * 3)
# Free to reorder products, LLVM moves factors that were hoisted back into the loop.
_OPTIONS = OPTIONS | {"fastmath": OPTIONS["fastmath"] - {"reassoc"}}
_alive: list[Any] = []


class Kernels(NamedTuple):
    prepare: Any
    close: Any
    advance: Any


@cache
def compile_kernels(source: str) -> Kernels:
    module = load_source(source, on_disk=True)
    vars(module)["math"] = vector_math
    for name, own in vars(module).items():
        if numba.extending.is_jitted(own):
            options = {key: own.targetoptions[key] for key in ("fastmath", "forceinline") if key in own.targetoptions}
            vars(module)[name] = helper(own.py_func, **options)

    def build(name: str) -> Any:
        function = getattr(module, name)
        _alive.append(
            through_cache(
                lambda keep: numba.cfunc(_SIGNATURE, cache=keep, pipeline_class=NoAlias, **_OPTIONS)(function), function
            )
        )
        return _PROTOTYPE(_alive[-1].address)

    with COMPILING:
        return Kernels(*map(build, Kernels._fields))
