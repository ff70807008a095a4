"""Answers for many signals, found a part at a time on all cores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np
import xarray as xr

from pdedsl.api.outputs import OptionalPath, conclude
from pdedsl.data import stream as sizes
from pdedsl.data.observations import Observations
from pdedsl.data.output.write import write_parts
from pdedsl.data.stream import Stream, part_ranges
from pdedsl.progress import bar
from pdedsl.results.lazy import chained
from pdedsl.results.values import Result, Signal
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.backends.threads import in_order

Answer = TypeVar("Answer")

# While a fit runs, it holds about this many numbers for each one that it reads, beside its Jacobian.
_WORK = 8
# And about this many in normal equations and covariances, however small the signal.
_MATRICES = 12_000


class _NothingUsable(Exception):
    """Abandons an output."""


def parts_for(stream: Stream, forecast_values: int = 0, context: float = 1.0) -> list[range]:
    """`context` is the share of each signal that is fitted."""
    fitted = _WORK * context * stream.values_per_signal
    return part_ranges(stream.signals, max(fitted, forecast_values, _MATRICES))


def each_part(
    stream: Stream, parts: list[range], work: Callable[[Observations], Answer], doing: str
) -> Iterator[Answer]:
    with bar(doing, stream.signals) as advance:
        for rows, found in zip(parts, in_order(lambda rows: work(stream.read(rows)), parts), strict=True):
            advance(len(rows))
            yield found


def answer_in_parts(
    stream: Stream, answer: Callable[[Observations], Result], forecast_values: int, output: OptionalPath
) -> Result:
    """Writes the forecast as it goes. Fits that were not kept are made again if it is asked for later."""
    parts, signals = parts_for(stream, forecast_values), list[Sequence[Signal]]()
    keeps, kept = output is None and len(parts) * sizes.PART_VALUES <= 2 * sizes.WHOLE_VALUES, list[Result]()

    def work(data: Observations) -> tuple[Result, xr.Dataset | None]:
        result = answer(data).labelled(data.labels)
        return result, None if output is None else result.dataset()

    def forecasts() -> Iterator[xr.Dataset]:
        usable = False
        for result, forecast in each_part(stream, parts, work, "estimating"):
            signals.append(result.signals)
            kept.extend([result] * (keeps or not kept))
            if forecast is not None:
                usable = usable or result.usable
                yield forecast
        if not usable:
            raise _NothingUsable

    with suppress(_NothingUsable):
        if output is None:
            next(forecasts())
        else:
            write_parts(forecasts(), stream.signals, output)

    def make_forecast(intervals: bool) -> xr.Dataset:
        require_memory((1 + 2 * intervals) * stream.signals * forecast_values, "the whole forecast")

        def one(k: int) -> xr.Dataset:
            return (kept[k] if k < len(kept) else answer(stream.read(parts[k]))).make_forecast(intervals)

        return _joined(in_order(one, range(len(parts))), parts)

    result = (
        kept[0]
        if len(parts) == 1
        else replace(kept[0], signals=chained(signals), make_forecast=make_forecast, fits=None)
    )
    conclude(result, output)
    return result


def _joined(datasets: Iterator[xr.Dataset], parts: list[range]) -> xr.Dataset:
    arrays: dict[str, np.ndarray] = {}
    for rows, data in zip(parts, datasets, strict=True):
        for name, array in data.data_vars.items():
            if name not in arrays:
                arrays[str(name)] = np.empty((parts[-1].stop, *array.shape[1:]), array.dtype)
            arrays[str(name)][rows.start : rows.stop] = array.values
    return xr.Dataset({name: (data[name].dims, values) for name, values in arrays.items()}, data.coords)
