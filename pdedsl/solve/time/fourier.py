"""Fourier transforms of many signals side by side. numba has none, and a library's cannot vectorise across lanes.

Complex arrays are (2, size): real parts, then imaginary parts. Nodes and waves are (*grid, lane). Real data of even
length along the first axis keep only the waves 0 to n/2 there. A pass along the last axis would have only the lanes to
fill its vectors, so once the first axis is done it moves behind the others, and waves are stored that way.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from sympy import factorint

from pdedsl.codegen.jit import helper, inner_loop
from pdedsl.solve.time.block import copy


class Plan(NamedTuple):
    # One row for each pass: radix, outer blocks, length left, contiguous run, first root of unity, step between roots.
    passes: np.ndarray
    # The first `first_axis` passes are along the first axis.
    first_axis: int
    roots: np.ndarray
    # Half the first axis where the data are real and it is even, else 0; and the numbers in one slice of that axis.
    half: int
    row: int
    lanes: int
    # (buffer, part, size)
    buffers: np.ndarray


def wave_shape(counts: tuple[int, ...], is_complex: bool) -> tuple[int, ...]:
    return counts if is_complex or counts[0] % 2 else (counts[0] // 2 + 1, *counts[1:])


def as_stored(waves: np.ndarray) -> np.ndarray:
    """From (*grid) to the order in which waves are kept."""
    return np.moveaxis(waves, 0, -1).ravel()


def make_plan(counts: tuple[int, ...], lanes: int, is_complex: bool) -> Plan:
    shape = wave_shape(counts, is_complex)
    half = counts[0] // 2 * (shape != counts)
    passes, first_axis = [], 0
    for axis, count in enumerate(counts):
        length, run = half if half and not axis else count, lanes * int(np.prod(shape[axis + 1 :]))
        run *= shape[0] if axis else 1
        primes = factorint(length)
        twos = primes.pop(2, 0)
        for radix in [4] * (twos // 2) + [2] * (twos % 2) + [p for p, times in primes.items() for _ in range(times)]:
            passes.append((radix, int(np.prod(shape[1:axis])), length, run, sum(counts[:axis]), count // length))
            length, run = length // radix, run * radix
        first_axis = first_axis or len(passes)
    angles = np.concatenate([-2 * np.pi * np.arange(count) / count for count in counts])
    row = lanes * int(np.prod(shape[1:]))
    return Plan(
        np.array(passes),
        first_axis,
        np.array([np.cos(angles), np.sin(angles)]),
        half,
        row,
        lanes,
        np.zeros((2, 2, row * shape[0])),
    )


@inner_loop
def _butterfly(
    xr: np.ndarray,
    xi: np.ndarray,
    gap: int,
    run: int,
    roots: tuple[float, ...],
    r0: np.ndarray,
    i0: np.ndarray,
    r1: np.ndarray,
    i1: np.ndarray,
    r2: np.ndarray,
    i2: np.ndarray,
    r3: np.ndarray,
    i3: np.ndarray,
) -> None:
    c1, s1, c2, s2, c3, s3 = roots
    for q in range(run):
        j, k, m = q + gap, q + gap + gap, q + gap + gap + gap
        er, ei, fr, fi = xr[q] + xr[k], xi[q] + xi[k], xr[q] - xr[k], xi[q] - xi[k]
        gr, gi, hr, hi = xr[j] + xr[m], xi[j] + xi[m], xi[j] - xi[m], xr[m] - xr[j]
        r0[q], i0[q] = er + gr, ei + gi
        r1[q], i1[q] = c1 * (fr + hr) - s1 * (fi + hi), c1 * (fi + hi) + s1 * (fr + hr)
        r2[q], i2[q] = c2 * (er - gr) - s2 * (ei - gi), c2 * (ei - gi) + s2 * (er - gr)
        r3[q], i3[q] = c3 * (fr - hr) - s3 * (fi - hi), c3 * (fi - hi) + s3 * (fr - hr)


@inner_loop
def _rotate(
    ar: np.ndarray,
    ai: np.ndarray,
    c: float,
    s: float,
    br: np.ndarray,
    bi: np.ndarray,
    run: int,
    yr: np.ndarray,
    yi: np.ndarray,
) -> None:
    """y = b + (c + i s) * a."""
    for q in range(run):
        yr[q], yi[q] = br[q] + c * ar[q] - s * ai[q], bi[q] + c * ai[q] + s * ar[q]


@inner_loop
def _accumulate(ar: np.ndarray, ai: np.ndarray, c: float, s: float, run: int, yr: np.ndarray, yi: np.ndarray) -> None:
    for q in range(run):
        yr[q], yi[q] = yr[q] + c * ar[q] - s * ai[q], yi[q] + c * ai[q] + s * ar[q]


@helper
def _passes(plan: Plan, first: int, stop: int, current: int, real: int) -> int:
    """Stockham passes between the two buffers; gives the one that holds the result. `real` = 1 runs them backward."""
    for number in range(first, stop):
        radix, blocks, length, run, base, step = plan.passes[number]
        xr, xi = plan.buffers[current, real], plan.buffers[current, 1 - real]
        yr, yi = plan.buffers[1 - current, real], plan.buffers[1 - current, 1 - real]
        groups, cos, sin, count = length // radix, plan.roots[0, base:], plan.roots[1, base:], np.uint64(run)
        gap = run * groups
        for block in range(blocks):
            for p in range(groups):
                a, b, k = run * (block * length + p), run * (block * length + radix * p), p * step
                if radix == 4:
                    roots, c, d, e = (
                        (cos[k], sin[k], cos[2 * k], sin[2 * k], cos[3 * k], sin[3 * k]),
                        b + run,
                        b + 2 * run,
                        b + 3 * run,
                    )
                    _butterfly(
                        xr[a:],
                        xi[a:],
                        np.uint64(gap),
                        count,
                        roots,
                        yr[b:],
                        yi[b:],
                        yr[c:],
                        yi[c:],
                        yr[d:],
                        yi[d:],
                        yr[e:],
                        yi[e:],
                    )
                    continue
                for out in range(radix):
                    o, k = b + out * run, groups * out * step
                    _rotate(xr[a + gap :], xi[a + gap :], cos[k], sin[k], xr[a:], xi[a:], count, yr[o:], yi[o:])
                    for term in range(2, radix):
                        k = groups * (term * out % radix) * step
                        _accumulate(xr[a + term * gap :], xi[a + term * gap :], cos[k], sin[k], count, yr[o:], yi[o:])
                    if p and out:
                        c, s = cos[p * out * step], sin[p * out * step]
                        for q in range(np.uint64(o), np.uint64(o + run)):
                            yr[q], yi[q] = c * yr[q] - s * yi[q], c * yi[q] + s * yr[q]
        current = 1 - current
    return current


@inner_loop
def _pair(
    ar: np.ndarray,
    ai: np.ndarray,
    br: np.ndarray,
    bi: np.ndarray,
    c: float,
    s: float,
    scale: float,
    run: int,
    yr: np.ndarray,
    yi: np.ndarray,
) -> None:
    for q in range(run):
        er, ei, fr, fi = ar[q] + br[q], ai[q] - bi[q], ai[q] + bi[q], br[q] - ar[q]
        yr[q], yi[q] = scale * (er + c * fr - s * fi), scale * (ei + c * fi + s * fr)


@helper
def _untangle(plan: Plan, current: int, forward: int) -> int:
    """Between the transform of (even nodes + i * odd nodes) and the waves 0 to n/2 of the real data."""
    xr, xi, yr, yi = (
        plan.buffers[current, 0],
        plan.buffers[current, 1],
        plan.buffers[1 - current, 0],
        plan.buffers[1 - current, 1],
    )
    row, scale, turn = plan.row, 0.5 if forward else 1.0, 1.0 if forward else -1.0
    for k in range(plan.half + forward):
        # The forward transform has no entry n/2; it is that at 0.
        a, b = row * (0 if k == plan.half else k), row * (0 if forward and k == 0 else plan.half - k)
        _pair(
            xr[a:],
            xi[a:],
            xr[b:],
            xi[b:],
            turn * plan.roots[0, k],
            plan.roots[1, k],
            scale,
            np.uint64(row),
            yr[k * row :],
            yi[k * row :],
        )
    return 1 - current


@helper
def _transpose(plan: Plan, current: int, rows: int) -> int:
    """From (row, column, lane) to (column, row, lane), in tiles that stay in the cache."""
    if plan.row == plan.lanes:
        return current
    lanes = np.uint64(plan.lanes)
    height, width = np.uint64(rows), np.uint64(plan.buffers.shape[2] // (rows * plan.lanes))
    for part in range(2):
        source, target = plan.buffers[current, part], plan.buffers[1 - current, part]
        for top in range(0, rows, 8):
            bottom = np.uint64(min(top + 8, rows))
            for column in range(width):
                if lanes == 1 and top + 8 <= rows:
                    for k in range(np.uint64(8)):
                        target[column * height + np.uint64(top) + k] = source[(np.uint64(top) + k) * width + column]
                    continue
                for row in range(np.uint64(top), bottom):
                    for lane in range(lanes):
                        target[(column * height + row) * lanes + lane] = source[(row * width + column) * lanes + lane]
    return 1 - current


@helper
def to_waves(plan: Plan, nodes: np.ndarray, parts: int) -> int:
    """From `parts` (1 or 2) arrays in a row in `nodes`. Gives the buffer that holds the result."""
    zero, one = np.int64(0), np.int64(1)
    size, row, target = plan.buffers.shape[2], np.uint64(plan.row), plan.buffers[0]
    if plan.half:
        for k in range(np.uint64(plan.half)):
            for q in range(row):
                target[0, k * row + q], target[1, k * row + q] = (
                    nodes[(k + k) * row + q],
                    nodes[(k + k) * row + row + q],
                )
    else:
        copy(nodes, target[0])
        for j in range(size):
            target[1, j] = nodes[size + j] if parts == 2 else 0.0
    current = _passes(plan, zero, plan.first_axis, zero, zero)
    current = _untangle(plan, current, one) if plan.half else current
    current = _transpose(plan, current, size // plan.row)
    return _passes(plan, plan.first_axis, len(plan.passes), current, zero)


@helper
def to_nodes(plan: Plan, nodes: np.ndarray, parts: int) -> None:
    """From the waves in the first buffer, times the number of nodes."""
    zero, one = np.int64(0), np.int64(1)
    size, row = plan.buffers.shape[2], np.uint64(plan.row)
    current = _passes(plan, plan.first_axis, len(plan.passes), zero, one)
    current = _transpose(plan, current, plan.row // plan.lanes)
    current = _untangle(plan, current, zero) if plan.half else current
    source = plan.buffers[_passes(plan, zero, plan.first_axis, current, one)]
    for k in range(np.uint64(plan.half)):
        for q in range(row):
            nodes[(k + k) * row + q], nodes[(k + k) * row + row + q] = source[0, k * row + q], source[1, k * row + q]
    for part in range(parts * (not plan.half)):
        copy(source[part], nodes[part * size : (part + 1) * size])
