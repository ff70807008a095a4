"""Uses a trained default model on new data."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch

from pdedsl.data.observations import Observations
from pdedsl.errors import InputError
from pdedsl.estimate.driver import Driver
from pdedsl.estimate.first_guess import first_guess
from pdedsl.estimate.guess.weak import WeakForm, has_weak_form
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import Heads, argument_ranges, stored_knots, visited
from pdedsl.estimate.model.leeway import Leeway
from pdedsl.language.family import Family
from pdedsl.learn.default import linearisation_point, population_of
from pdedsl.learn.network import PriorNetwork
from pdedsl.learn.patches import read_patches
from pdedsl.learn.store import Model
from pdedsl.results.coefficients import describe
from pdedsl.results.fits import Knowledge, batches, fit_experiment
from pdedsl.results.horizon import Horizon
from pdedsl.results.unrefined import unrefined_result
from pdedsl.results.values import Constant, Function, Result
from pdedsl.solve.backends.devices import pick_device


class Trained:
    """Shared functions are tabulated over what `sample` visits."""

    def __init__(
        self, model: Model, family: Family, sample: Observations, device: str, sensor_offsets: bool, scheme: str | None
    ) -> None:
        self.model, self.arrays, self.device = model, model.arrays, pick_device(device)
        if lacking := [unknown.name for unknown in family.unknowns if unknown.name not in model.family.arguments]:
            raise InputError(
                f"these data depend on {', '.join(lacking)}, which the training data did not; train on such data"
            )
        self.knots = stored_knots(model.settings["knots"])
        self.population = population_of(self.arrays["mean"], self.arrays["factor"]) if "mean" in self.arrays else None
        self.undetermined = tuple(model.settings["undetermined"])
        self.settled = self._describe_settled(argument_ranges(family, sample))
        fixed = {u.name: self.arrays[f"shared/{u.name}"] for u in model.family.unknowns if u.shared}
        stored = self._arrays_of("leeway/")
        settings = (self.knots, fixed, sensor_offsets, scheme, device, Leeway(**stored) if stored else None)
        self._experiment = lambda data: Experiment(family, data, *settings)

    def _arrays_of(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}

    def refined(self, data: Observations, horizon: Horizon) -> Result:
        knowledge = Knowledge(Driver(self.population, self.propose), self.settled, self.novelty, self.undetermined)
        return fit_experiment(self._experiment(data), horizon, knowledge)

    def unrefined(self, data: Observations, horizon: Horizon) -> Result:
        experiment, values = self._experiment(data), []
        for part in map(experiment.select, batches(experiment)):
            proposed = self.propose(part)
            if not part.system.is_local or part.parts:
                raise InputError("only a fit through the solver explains these measurements; leave out --no-refine")
            if proposed is None and (proposed := first_guess(part)) is None:
                raise InputError("these data have too few sensors for an answer without refinement")
            values.append(proposed)
        return unrefined_result(experiment, np.concatenate(values), horizon, self.settled)

    @cached_property
    def network(self) -> PriorNetwork | None:
        state = {name: torch.tensor(array) for name, array in self._arrays_of("network/").items()}
        if not state:
            return None
        with torch.device("meta"):
            network = PriorNetwork(len(state["centre"]), len(self.arrays["mean"]))
        network.load_state_dict(state, assign=True)
        return network.to(self.device)

    def propose(self, experiment: Experiment) -> np.ndarray | None:
        """The heads before refinement."""
        if self.population is None:
            return None
        heads, mean, factor = experiment.heads, self.arrays["mean"], self.arrays["factor"]
        values = np.tile(mean, (len(experiment), 1))
        if self.network is not None and has_weak_form(experiment):
            form = WeakForm(experiment)
            origin = linearisation_point(form, self.population)
            patches = read_patches(
                form, form.projected, form.linearise(origin, np.arange(len(origin))), form.tests, origin, mean, factor
            )
            with torch.no_grad():
                found = self.network(*(torch.as_tensor(array, device=self.device) for array in patches)).cpu().numpy()
            values += np.nan_to_num(found) @ factor.T
        return values.clip(heads.lower, heads.upper)

    def _describe_settled(self, ranges: Mapping[str, np.ndarray]) -> dict[str, Constant | Function]:
        """The shared unknowns, and those that no data determine."""
        described: dict[str, Constant | Function] = {}
        for unknown in self.model.family.unknowns:
            heads = Heads((unknown,), self.knots, {})
            if unknown.name in self.undetermined:
                values, covariance = np.full(len(heads), np.nan), np.full((len(heads), len(heads)), np.nan)
            elif unknown.shared:
                values, covariance = self.arrays[f"shared/{unknown.name}"], self.arrays[f"covariance/{unknown.name}"]
            else:
                continue
            spans = {
                a: np.array([[np.fmin.reduce(ranges[a][:, 0]), np.fmax.reduce(ranges[a][:, 1])]])
                for a in unknown.arguments
            }
            described |= describe(heads, values[None], covariance[None], np.array([1.96]), spans)[0]
        return described

    def novelty(self, experiment: Experiment) -> list[str]:
        """Whether a field goes where no training signal went, so that the shared functions are unknown there."""
        notes = [""] * len(experiment)
        for name, (low, high) in self.model.settings["ranges"].items():
            span, margin = visited(experiment.family, experiment.data, name), 0.05 * (high - low)
            for k in np.flatnonzero((span[:, 0] < low - margin) | (span[:, 1] > high + margin)):
                notes[k] = (
                    f"{name} spans {span[k, 0]:.3g} to {span[k, 1]:.3g}, "
                    f"but in training it spanned {low:.3g} to {high:.3g}"
                )
        return notes
