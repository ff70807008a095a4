"""Pictures of a steady problem: its inputs, the solution, the flow and the error."""

from __future__ import annotations

import numpy as np
import sympy as sp
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.language.calculus import Jet, pointwise
from pdedsl.language.flux import total_flux
from pdedsl.language.posedness import coefficient
from pdedsl.report.figures import panels, value_range
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs, select


def steady_figure(equations: Equations, inputs: Inputs, u: np.ndarray, exact: np.ndarray, signal: int = 0) -> Figure:
    """`u` and `exact` are (signal, state, *grid). In 3-D the middle slice is shown."""
    grid, own = equations.grid, select(inputs, slice(signal, signal + 1))
    givens = [given.name for given in equations.family.givens if given.arguments]
    count = len(givens) + 3 * len(equations.parts)
    figure, axes = panels(count, 4 if count % 4 == 0 else 3)
    remaining = iter(axes)
    for name in givens:
        _draw(next(remaining), grid, np.asarray(own[name])[0], f"input {name}", "cividis")
    for k, name in enumerate(equations.parts):
        _draw(next(remaining), grid, u[signal, k], f"solution {name}", "viridis")
        _draw_flow(next(remaining), grid, flow(equations, own, u[signal], k))
        _draw(next(remaining), grid, u[signal, k] - exact[signal, k], "error against the classical solve", "RdBu_r")
    return figure


def flow(equations: Equations, inputs: Inputs, u: np.ndarray, state: int) -> list[np.ndarray]:
    """One signal's total flux along each axis, or else its diffusive flux, signed so that diffusion runs downhill."""
    own, grid = equations.system.states[state], equations.grid
    leading, fluxes = coefficient(own.rate, own.name, grid.axes[0].name, 2), []
    for axis in grid.axes:
        diffusive = -coefficient(own.rate, own.name, axis.name, 2) * Jet.of(own.name, [axis.name])
        fluxes.append(total_flux(own.rate, own.name, axis.symbol) or diffusive)
    formulas = tuple(pointwise(sp.sympify(formula)) for formula in (leading, *fluxes))
    values = equations.values(inputs) | grid.mesh
    for jet in set().union(*(formula.atoms(Jet) for formula in formulas)):
        values[jet.name] = u[equations.parts.index(jet.field)]
        for k in map(equations.family.axis_names.index, jet.along):
            values[jet.name] = np.gradient(values[jet.name], grid.coordinates[k], axis=k, edge_order=2)
    conductivity, *found = numpy_function(formulas)(values)
    return [np.broadcast_to(np.sign(np.median(conductivity) or 1) * part, (1, *grid.counts))[0] for part in found]


def _plane(grid: Grid, values: np.ndarray) -> np.ndarray:
    values = np.broadcast_to(values, grid.counts)
    return (values[..., grid.counts[2] // 2] if values.ndim == 3 else values).T


def _draw(axes: Axes, grid: Grid, values: np.ndarray, title: str, colours: str) -> None:
    axes.set_title(title, fontsize="medium")
    axes.set_xlabel(grid.axes[0].name)
    if len(grid.axes) == 1:
        axes.plot(grid.coordinates[0], _plane(grid, values))
        return
    low, high = value_range(values)
    if colours == "RdBu_r":
        high = max(-low, high) or 1.0
        low = -high
    mesh = axes.pcolormesh(
        *grid.coordinates[:2], _plane(grid, values), cmap=colours, vmin=low, vmax=high, rasterized=True
    )
    axes.figure.colorbar(mesh, ax=axes)
    axes.set_ylabel(grid.axes[1].name)


def _draw_flow(axes: Axes, grid: Grid, fluxes: list[np.ndarray]) -> None:
    _draw(axes, grid, fluxes[0] if len(fluxes) == 1 else np.linalg.norm(fluxes, axis=0), "flow", "Blues")
    if len(fluxes) > 1:
        limits = axes.axis()
        axes.streamplot(
            grid.coordinates[0],
            grid.coordinates[1],
            _plane(grid, fluxes[0]),
            _plane(grid, fluxes[1]),
            color="0.15",
            density=0.7,
            linewidth=0.6,
            arrowsize=0.7,
        )
        axes.axis(limits)
