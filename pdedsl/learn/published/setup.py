"""The fixed grid, patch and units that a published network is built for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import torch

from pdedsl.codegen.torch_source import torch_module
from pdedsl.errors import InputError
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.language.family import Family
from pdedsl.learn.published.settings import Sizes
from pdedsl.lowering.scheme import discretise
from pdedsl.lowering.system import lower
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.resample import is_uniform


@dataclass(frozen=True)
class Setup:
    method: str
    family: Family
    sizes: Sizes
    counts: tuple[int, ...]
    frames: int
    interval: float
    knots: Mapping[str, list[tuple[float, float, int]]]
    # The natural size of each unknown; heads give multiples of it.
    units: Mapping[str, float]

    @classmethod
    def of(cls, method: str, experiment: Experiment, frames: int, sizes: Sizes) -> Setup:
        sample = experiment.select(slice(64))
        require_even_frames(method, sample)
        if any(axis.is_unbounded for axis in sample.family.axes):
            raise InputError(f"the method '{method}' works on an even grid, so it needs finite ends in place of `inf`")
        counts = tuple(
            axis.count or len(at) for axis, at in zip(sample.family.axes, sample.raw_lattice.coordinates, strict=True)
        )
        knots = {name: [astuple(along) for along in entry] for name, entry in experiment.knots.items()}
        return cls(
            method,
            experiment.family,
            sizes,
            counts,
            frames,
            float(np.diff(sample.data.times).mean()),
            knots,
            sample.heads.sizes,
        )

    @classmethod
    def from_settings(cls, method: str, family: Family, settings: Mapping[str, Any]) -> Setup:
        stored = settings["setup"]
        return cls(method, family, **{**stored, "sizes": Sizes(**stored["sizes"]), "counts": tuple(stored["counts"])})

    def settings(self) -> dict[str, Any]:
        names = ("counts", "frames", "interval", "knots", "units")
        return {"setup": {"sizes": asdict(self.sizes), **{name: getattr(self, name) for name in names}}}

    @property
    def grid(self) -> Grid:
        return Grid(self.family.axes, self.counts)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (len(lower(self.family).parts), *self.counts)

    @cached_property
    def kernels(self) -> ModuleType:
        return torch_module(discretise(lower(self.family)))

    def residual(self, patch: torch.Tensor, times: torch.Tensor, coefficients: Mapping[str, Any]) -> torch.Tensor:
        """The forward-time, centred-space residual of patches (signal, frame, real state, *grid)."""
        fields = dict(zip(self.kernels.STATES, patch.unbind(2), strict=True))
        return torch.stack(list(self.kernels.residual(fields, times, coefficients).values()), dim=2)


def require_even_frames(method: str, experiment: Experiment) -> None:
    missing = set(experiment.family.field_names) - set(experiment.data.values)
    if missing or not is_uniform(experiment.data.times, 1e-3):
        cause = f"the field {min(missing)} was not observed" if missing else "the frames are not evenly spaced"
        raise InputError(f"--method {method} cannot serve these data: {cause}")
