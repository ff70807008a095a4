"""Inference with a published method: coefficients from the last patch, then a forecast from its last frame."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
import torch
import xarray as xr

from pdedsl.data.observations import Observations, mesh_points
from pdedsl.errors import InputError
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import roughness, stored_knots
from pdedsl.language.family import Family
from pdedsl.learn.linear_solve import LinearSolve
from pdedsl.learn.published.networks import Explainer, Stepper, build
from pdedsl.learn.published.setup import Setup, require_even_frames
from pdedsl.learn.store import Model
from pdedsl.results.horizon import Horizon
from pdedsl.results.unrefined import unrefined_result
from pdedsl.results.values import Result, Signal
from pdedsl.solve.backends.devices import pick_device
from pdedsl.solve.space.resample import resample

_NEWTON_STEPS = 6


class Published:
    def __init__(self, model: Model, family: Family, device: str, scheme: str | None = None) -> None:
        self.scheme = scheme
        self.setup = Setup.from_settings(model.method, family, model.settings)
        self.network = None if model.method == "di" else build(self.setup).to(pick_device(device))
        if self.network is not None:
            self.network.load_state_dict({name: torch.tensor(array) for name, array in model.arrays.items()})

    @torch.no_grad()
    def predict(self, data: Observations, horizon: Horizon) -> Result:
        setup, network = self.setup, self.network
        experiment = Experiment(setup.family, data, stored_knots(setup.knots), scheme=self.scheme)
        require_even_frames(setup.method, experiment)
        states = experiment.states_on(setup.grid)
        if network is None:
            return unrefined_result(experiment, _identify(setup, experiment, torch.tensor(states)), horizon)
        if len(data.times) < setup.frames or not math.isclose(np.diff(data.times).mean(), setup.interval, rel_tol=1e-3):
            needs = f"{setup.frames} frames that are {setup.interval:g} apart"
            raise InputError(
                f"a model of --method {setup.method} needs {needs}, as in training; the default method takes any"
            )
        patch = torch.tensor(states[:, -setup.frames :], dtype=torch.float32, device=network.centre.device)
        if isinstance(network, Explainer):
            return unrefined_result(experiment, _explain(network, experiment, patch), horizon)
        assert isinstance(network, Stepper)
        signal = Signal("unchecked", math.nan, {}, ("this method knows no equation, and gives no coefficients",))
        return Result(
            [signal] * len(patch), lambda _: _roll_out(network, data, states, patch, horizon), experiment.notes
        )


def _explain(network: Explainer, experiment: Experiment, patch: torch.Tensor) -> np.ndarray:
    """The heads' outputs. A head with the shape of the patch becomes the spline nearest to it."""
    found, setup = network.coefficients(network.encode(patch), patch), network.setup
    columns = []
    for unknown in setup.family.unknowns:
        if unknown.name not in network.shaped:
            values = found[unknown.name]
            columns.append((values.weights if unknown.arguments else values[:, None]).cpu().numpy())
            continue
        lattice = mesh_points([experiment.data.times[-setup.frames : -1], *setup.grid.coordinates])
        bending, rows = roughness([knots.count for knots in experiment.knots[unknown.name]]), []
        for states, values in zip(patch[:, :-1].cpu().numpy(), found[unknown.name]().cpu().numpy(), strict=True):
            places = dict(zip(("t", *setup.family.axis_names), lattice.T, strict=True))
            places |= {name: states[:, k].ravel() for k, name in enumerate(experiment.system.parts)}
            factors = [
                knots.matrix(places[a])
                for knots, a in zip(experiment.knots[unknown.name], unknown.arguments, strict=True)
            ]
            matrix = reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), factors)
            rows.append(np.linalg.lstsq(matrix.T @ matrix + bending, matrix.T @ values.ravel())[0])
        columns.append(np.array(rows))
    return np.concatenate(columns, axis=1, dtype=float).clip(experiment.heads.lower, experiment.heads.upper)


def _identify(setup: Setup, experiment: Experiment, patch: torch.Tensor) -> np.ndarray:
    """Direct identification: the constants that minimise the patch's own residual."""
    heads, times = experiment.heads, torch.tensor(experiment.data.times)
    size, values = torch.tensor(heads.size), torch.tensor(heads.typical).repeat(len(patch), 1)

    def residual(values: torch.Tensor) -> torch.Tensor:
        return setup.residual(patch, times, dict(zip(heads.layout.slices, values.T, strict=True))).flatten(1)

    for _ in range(_NEWTON_STEPS):
        here = residual(values)
        slopes = torch.stack([1e6 * (residual(values + 1e-6 * move) - here) for move in torch.diag(size)], dim=2)
        values = (values - size * LinearSolve()(slopes, here)).clamp(
            torch.tensor(heads.lower), torch.tensor(heads.upper)
        )
    return values.numpy()


@torch.no_grad()
def _roll_out(
    network: Stepper, data: Observations, context: np.ndarray, patch: torch.Tensor, horizon: Horizon
) -> xr.Dataset:
    setup, latent, frames = network.setup, network.encode(patch), [patch[:, -1]]
    if horizon.grid is None:
        raise InputError(f"--method {setup.method} forecasts on a grid, but these points are scattered")
    for _ in range(len(horizon.times) - context.shape[1]):
        frames.append(network.step(latent, frames[-1]))
    states = np.concatenate([context, torch.stack(frames, dim=1)[:, 1:].cpu().numpy()], axis=1)[:, : len(horizon.times)]
    states = resample(states.swapaxes(1, 2), setup.grid.coordinates, horizon.grid, setup.family.axes)
    return horizon.dataset(setup.family, data, states.reshape(*states.shape[:3], -1), None)
