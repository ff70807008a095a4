"""A steady family's network, with the scaling of its inputs and the layer that ends it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from pdedsl.language.family import Family
from pdedsl.learn.steady.network import BasisNetwork
from pdedsl.learn.steady.projection import Linearised, combine, project
from pdedsl.learn.store import Model
from pdedsl.solve.backends.devices import pick_device
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.resample import resample
from pdedsl.solve.steady.classical import chunks
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs, select
from pdedsl.solve.steady.lift import lift

# `soft` and `energy` have no layer; they train on the residual and on the energy.
METHODS = ("galerkin", "least-squares", "soft", "energy")
FUNCTIONS = 16


class SteadyModel(nn.Module):
    """The network always runs on `grid`. Its basis is carried to the grid of the equations."""

    # For each input: whether its logarithm is read, then the mean and the spread. And the size of each state.
    scaling: Tensor
    size: Tensor

    def __init__(self, grid: Grid, family: Family, states: int, method: str) -> None:
        super().__init__()
        self.family, self.method, self.grid = family, method, grid
        self.names = [given.name for given in family.givens]
        self.network = BasisNetwork(len(self.names) + len(grid.axes), FUNCTIONS * states, grid.counts)
        self.register_buffer("scaling", torch.tensor([0.0, 0.0, 1.0], dtype=torch.float64).repeat(len(self.names), 1))
        self.register_buffer("size", torch.ones(states, dtype=torch.float64))

    def stored(self) -> Model:
        settings = {"counts": self.grid.counts, "centred": [axis.centred for axis in self.grid.axes]}
        return Model(
            self.family, self.method, settings, {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        )

    @classmethod
    def load(cls, model: Model, device: str = "auto") -> SteadyModel:
        axes = [
            replace(axis, centred=centred)
            for axis, centred in zip(model.family.axes, model.settings["centred"], strict=True)
        ]
        grid = Grid(tuple(axes), tuple(model.settings["counts"]))
        with torch.device("meta"):
            loaded = cls(grid, model.family, len(model.arrays["size"]), model.method)
        loaded.load_state_dict({name: torch.tensor(array) for name, array in model.arrays.items()}, assign=True)
        return loaded.to(pick_device(device))

    @property
    def has_layer(self) -> bool:
        return self.method in ("galerkin", "least-squares")

    def calibrate(self, equations: Equations, inputs: Inputs, signals: int) -> None:
        """Sets the scales from inputs alone. Projecting on the envelope gives the rough size of a solution."""
        for k, name in enumerate(self.names):
            values = np.asarray(inputs[name])
            logarithm = name in equations.rough and values.min() > 0
            values = np.log(values) if logarithm else values
            self.scaling[k] = torch.tensor(
                [logarithm, values.mean(), max(values.std(), 1e-6 * abs(values.mean())) or 1]
            )
        base, envelope = lift(equations, inputs, signals)
        stencil, residual = equations.linearise(base, inputs)
        image = stencil.apply(np.broadcast_to(envelope, base.shape))
        for k, shape in enumerate(envelope):
            size = abs(residual[:, k] * shape).sum() / (abs((image[:, k] * shape).sum()) + 1e-300)
            self.size[k] = size if 0 < size < 1e100 else 1.0

    def basis(self, equations: Equations, inputs: Inputs, envelope: np.ndarray, signals: int) -> Tensor:
        """(signal, function, state, *grid), zero where the boundary value is stated."""
        grid, channels = equations.grid, []
        for name, (logarithm, mean, spread) in zip(self.names, self.scaling.tolist(), strict=True):
            values = np.asarray(inputs[name])
            values = np.log(np.maximum(values, 1e-300)) if logarithm else values
            values = np.broadcast_to(((values - mean) / spread).clip(-10, 10), (signals, *grid.counts))
            channels.append(resample(values, grid.coordinates, self.grid.coordinates, grid.axes, degree=1))
        for axis in grid.axes:
            position = 2 * (self.grid.mesh[axis.name] - axis.ends[0]) / (axis.ends[1] - axis.ends[0]) - 1
            channels.append(np.broadcast_to(position, (signals, *self.grid.counts)))
        functions = self.network(torch.from_numpy(np.stack(channels, axis=1, dtype=np.float32)).to(self.size.device))
        for k, (own, new) in enumerate(zip(self.grid.coordinates, grid.coordinates, strict=True)):
            if not np.array_equal(own, new):
                matrix = torch.from_numpy(resample(np.eye(len(own)), [own], [new], [grid.axes[k]], degree=1))
                functions = (functions.movedim(k + 2, -1) @ matrix.to(functions)).movedim(-1, k + 2)
        scale = torch.from_numpy(envelope).to(self.size) * self.size.reshape(-1, *[1] * len(grid.axes))
        return functions.contiguous().unflatten(1, (FUNCTIONS, -1)) * scale

    def forward(
        self, equations: Equations, inputs: Inputs, signals: int, through_layer: bool = True
    ) -> tuple[Tensor, Tensor, Linearised]:
        """The state that only meets the boundary conditions, the solution, and the equations near it."""
        start, envelope = lift(equations, inputs, signals)
        base, basis = torch.from_numpy(start).to(self.size), self.basis(equations, inputs, envelope, signals)
        if not self.has_layer:
            u = base + basis.mean(dim=1)
            return base, u, Linearised.near(equations, inputs, u)
        with torch.set_grad_enabled(through_layer and torch.is_grad_enabled()):
            weights, near = project(equations, inputs, base, basis, self.method == "galerkin")
        return base, base + combine(basis, weights), near

    @torch.no_grad()
    def solve(self, equations: Equations, inputs: Inputs, signals: int) -> np.ndarray:
        """(signal, state, *grid), with the boundary conditions met exactly."""
        u = np.empty((signals, *equations.shape))
        for chunk in chunks(equations, signals):
            own = select(inputs, chunk)
            with np.errstate(all="ignore"):
                u[chunk] = equations.on_nodes(self(equations, own, len(u[chunk]))[1].cpu().numpy(), own)
        return u
