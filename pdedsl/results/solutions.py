"""What `predict` and `evaluate` return for a steady family."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr

from pdedsl.estimate.model.steady_problem import SteadyProblem
from pdedsl.results.horizon import Horizon
from pdedsl.results.scores import finite_mean
from pdedsl.results.values import Result, Signal
from pdedsl.solve.steady.classical import norm
from pdedsl.solve.steady.finish import ACCEPTED, Answer, finish
from pdedsl.solve.steady.sampling import on_lattice
from pdedsl.text import Tabular, jsonable


@dataclass(frozen=True)
class SteadySignal(Signal):
    # Relative to the residual of a state that meets the boundary conditions and nothing else.
    residual: float = math.nan
    # The relative L2 distance from the exact solution on the grid.
    error_estimate: float = math.nan
    # "network", "network, then classical" or "classical".
    route: str = "classical"

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | jsonable(
            {"residual": self.residual, "error_estimate": self.error_estimate, "route": self.route}
        )


class SteadyResult(Result):
    """`forecast` holds the solutions, their inputs, `residual` and `error_estimate`."""

    def rows(self, most: int = 10) -> list[tuple[str, str]]:
        def detail(label: str) -> str:
            signal = self.signals[int(label.split()[1])] if label.startswith("signal ") else None
            if not isinstance(signal, SteadySignal):
                return ""
            return f"; {signal.route}, residual {signal.residual:.1e}, error {signal.error_estimate:.1e}"

        return [(label, text + detail(label)) for label, text in super().rows(most)]


def steady_result(problem: SteadyProblem, answer: Answer, notes: tuple[str, ...] = ()) -> SteadyResult:
    misfit = np.sqrt(_squares(problem, answer.u)[0]) if problem.data.values else np.full(len(answer.u), np.nan)
    signals = [_signal(answer, k, float(misfit[k])) for k in range(len(answer.u))]

    def make_forecast(intervals: bool) -> xr.Dataset:
        horizon = Horizon.of_steady(problem)
        assert horizon.grid is not None
        values = on_lattice(problem.equations, problem.inputs, answer.u, horizon.grid)
        data = horizon.dataset(problem.family, problem.data, values.reshape(*values.shape[:2], 1, -1), None)
        return data.assign(residual=("signal", answer.residual), error_estimate=("signal", answer.error))

    return SteadyResult(signals, make_forecast, (*problem.data.notes, *notes))


def _signal(answer: Answer, k: int, misfit: float) -> SteadySignal:
    proposed, residual, error = (float(values[k]) for values in (answer.proposed_error, answer.residual, answer.error))
    route = (
        "network" if not answer.is_classical[k] else "classical" if math.isnan(proposed) else "network, then classical"
    )
    if not answer.converged[k]:
        note = "the iteration did not reach the tolerance; this input may have no solution, or no unique one"
        return SteadySignal("not_converged", misfit, {}, (note,), residual, error, route)
    if route == "network" and not error <= 5 * ACCEPTED:
        note = f"the network is off by about {error:.0%}; a smaller --tol finishes the solution"
        return SteadySignal("out_of_range", misfit, {}, (note,), residual, error, route)
    notes = (f"the network was off by about {proposed:.2%}, so the classical iteration finished it",)
    return SteadySignal("ok", misfit, {}, notes * route.startswith("network, "), residual, error, route)


def _squares(problem: SteadyProblem, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each signal's mean squared difference from the observed values, and their own mean square."""
    there = np.isfinite(problem.observed)
    pair = (problem.probe(u, problem.inputs) - problem.observed, problem.observed)
    miss, size = (norm(np.where(there, values, 0)) ** 2 / there.sum(axis=(1, 2)).clip(1) for values in pair)
    return np.where(there.any(axis=(1, 2)), miss, np.nan), size


@dataclass(frozen=True)
class SteadyScores(Tabular):
    """The network alone, with no finishing: against the data's solutions, or else against the classical solve."""

    relative_errors: np.ndarray
    prediction_errors: np.ndarray
    # Relative errors against the classical solve, and of that solve against the data's solutions (NaN without them).
    grid_errors: np.ndarray
    classical_errors: np.ndarray
    proposal: np.ndarray = field(repr=False)
    classical: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, problem: SteadyProblem, proposal: np.ndarray) -> SteadyScores:
        exact = finish(problem.equations, problem.inputs, len(proposal), None).u
        miss, size = norm(proposal - exact) ** 2 / exact[0].size, norm(exact) ** 2 / exact[0].size
        on_grid, classical = np.sqrt(miss / size.clip(1e-300)), np.full(len(exact), np.nan)
        if problem.data.values:
            miss, size = _squares(problem, proposal)
            classical = np.sqrt(_squares(problem, exact)[0] / size.clip(1e-300))
        return cls(np.sqrt(miss / size.clip(1e-300)), miss, on_grid, classical, proposal, exact)

    @classmethod
    def joined(cls, parts: Iterator[SteadyScores]) -> SteadyScores:
        """The solutions are those of the first part."""
        first, names = next(parts), ("relative_errors", "prediction_errors", "grid_errors", "classical_errors")
        errors = np.hstack([[getattr(part, name) for name in names] for part in chain([first], parts)])
        return replace(first, **dict(zip(names, errors, strict=True)))

    @property
    def relative_l2(self) -> float:
        return finite_mean(self.relative_errors)

    @property
    def prediction_mse(self) -> float:
        return finite_mean(self.prediction_errors)

    @property
    def failed(self) -> int:
        return int(np.isnan(self.relative_errors).sum())

    def to_json(self) -> dict[str, Any]:
        record = {"signals": len(self.relative_errors), "failed": self.failed, "prediction_mse": self.prediction_mse}
        record |= {
            "prediction_relative_l2": self.relative_l2,
            "worst_relative_l2": np.fmax.reduce(self.relative_errors),
        }
        return jsonable(
            record
            | {
                "against_classical_l2": finite_mean(self.grid_errors),
                "classical_relative_l2": finite_mean(self.classical_errors),
            }
        )

    def rows(self) -> list[tuple[str, str]]:
        rows = [("signals", f"{len(self.relative_errors):,}" + f"; {self.failed} without a score" * bool(self.failed))]
        rows.append(
            (
                "relative L2",
                f"mean {self.relative_l2:.3%}, worst {np.fmax.reduce(self.relative_errors):.3%}, for the network alone",
            )
        )
        if finite_mean(self.classical_errors) > 1e-5:
            rows.append(
                (
                    "  classical",
                    f"an exact solve on this grid is {finite_mean(self.classical_errors):.3%} from the data",
                )
            )
            rows.append(("  between them", f"{finite_mean(self.grid_errors):.3%}"))
        return [*rows, ("prediction MSE", f"{self.prediction_mse:.3g}")]
