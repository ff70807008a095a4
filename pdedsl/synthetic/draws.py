"""Random numbers for chosen signals. A signal's numbers do not depend on which others are drawn with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from pdedsl.data.stream import as_index
from pdedsl.solve.backends.threads import for_each, in_order

_BLOCK_NUMBERS = 2**20


def for_each_block(
    seed: Sequence[int], rows: np.ndarray, size: int, work: Callable[[np.random.Generator, slice, np.ndarray], None]
) -> None:
    """Blocks of `size` signals each have a generator. `work` gets it, its share of `rows`, and their places in it."""
    blocks, firsts = np.unique(rows // size, return_index=True)
    stops = [*firsts[1:], len(rows)]

    def one(k: int) -> None:
        random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[blocks[k]] * bool(blocks[k])))
        work(random, slice(firsts[k], stops[k]), rows[firsts[k] : stops[k]] % size)

    for_each(one, range(len(blocks)))


def add_normals(values: np.ndarray, std: complex, seed: Sequence[int], rows: np.ndarray) -> None:
    """In place, to the signals with the numbers `rows`."""

    def work(random: np.random.Generator, share: slice, places: np.ndarray) -> None:
        normals = random.standard_normal((places[-1] + 1, *values.shape[1:]))[as_index(places)]
        values[share] += std * normals if isinstance(std, complex) else np.multiply(normals, std, out=normals)

    for_each_block(seed, rows, max(1, _BLOCK_NUMBERS // math.prod(values.shape[1:])), work)


def spreads(parts: Iterable[Mapping[str, np.ndarray]]) -> dict[str, float]:
    """Each field's standard deviation over all of its parts, leaving out the gaps."""
    moments: dict[str, list[tuple[int, complex, float]]] = {}
    for part in parts:
        for name, values in part.items():
            blocks = np.array_split(values, min(len(values), 1 + values.size // 2**18))
            moments.setdefault(name, []).extend(in_order(_moments, blocks, len(blocks)))
    found = {}
    for name, entries in moments.items():
        counts, means, variances = map(np.array, zip(*entries, strict=True))
        shares = counts / max(1, counts.sum())
        found[name] = math.sqrt(shares @ (variances + abs(means - shares @ means) ** 2))
    return found


def _moments(block: np.ndarray) -> tuple[int, complex, float]:
    block = block[~np.isnan(block)] if np.isnan(block.sum()) else block
    if not block.size:
        return 0, 0, 0
    gaps = (block - (mean := block.mean())).ravel()
    return block.size, mean, np.vdot(gaps, gaps).real / block.size


def add_noise(fields: Mapping[str, np.ndarray], std: Mapping[str, float], seed: int, rows: np.ndarray) -> None:
    """In place: Gaussian noise with each field's `std`."""
    for number, (name, values) in enumerate(fields.items()):
        units = (math.sqrt(0.5), 1j * math.sqrt(0.5)) if np.iscomplexobj(values) else (1.0,)
        for part, unit in enumerate(units):
            add_normals(values, unit * std[name], [seed, 1, 1, 2 * number + part], rows)
