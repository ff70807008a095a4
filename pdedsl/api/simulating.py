"""`simulate`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pdedsl.api.inputs import read_options, refuse_gpu, refuse_options, refuse_std, require, require_noise, say
from pdedsl.api.starting import start_from
from pdedsl.data.arrays.array_files import OPENERS
from pdedsl.data.on_disk import as_written
from pdedsl.data.output.write import check_output, write, write_parts
from pdedsl.data.patterns import paths_in
from pdedsl.data.read import Source
from pdedsl.errors import PdedslError
from pdedsl.language import limits
from pdedsl.language.complete import complete, lasting_until
from pdedsl.language.describe import assumptions
from pdedsl.language.family import Family
from pdedsl.language.load import FamilyLike, load_family
from pdedsl.progress import bar, log
from pdedsl.results.horizon import Horizon
from pdedsl.results.values import Result
from pdedsl.solve.backends.devices import check_device
from pdedsl.solve.backends.memory import require_disk, require_memory
from pdedsl.solve.problem import DEFAULT_TOLERANCE
from pdedsl.synthetic.default_recipe import with_full_recipe
from pdedsl.synthetic.evolving import Initial, output_coordinates
from pdedsl.synthetic.simulation import Simulation

# A grid whose error is above this is called too coarse: a declared one in time, and a steady one.
_COARSE, _COARSE_STEADY = 0.01, 0.05


def simulate(
    family: FamilyLike,
    output: str | os.PathLike[str] | None = None,
    *,
    n: int | None = None,
    set: Mapping[str, float] | None = None,
    noise: float = 0.0,
    seed: int = 0,
    initial: Source | None = None,
    from_: Result | str | os.PathLike[str] | None = None,
    until: float | None = None,
    scheme: str | None = None,
    tol: float | None = None,
    device: str = "auto",
    **reading: Any,
) -> xr.Dataset:
    """Makes `n` signals (by default 1), with fields as (signal, t, *axes) and the true coefficients beside them.

    `set` fixes unknowns, `noise` is a share of the data's standard deviation, and `initial` is data whose first
    frame is the start. `from_` is a fit, or a file that its `save` wrote: each of its signals is simulated with its own
    coefficients, and `<name>_lower` and `<name>_upper` hold their 95% band. A signal that blows up is NaN, and
    `signal_status` says so. Over 512 MB go to a .nc or .npz `output` a part at a time, and the dataset then reads its
    values from that file.
    """
    require(n is None or n >= 1, f"-n is the number of signals, at least 1, not {n}")
    require_noise(noise)
    require(seed >= 0, "--seed is 0 or more")
    require(tol is None or 1e-12 <= tol < 1, f"--tol is a relative error from 1e-12 to 1, not {tol}")
    if output is not None:
        check_output(output, [family, *paths_in(initial), from_])
    loaded, start, given = load_family(family), None, dict[str, np.ndarray]()
    if loaded.steady:
        refuse_options("a steady family", initial=initial is not None, until=until, scheme=scheme)
        refuse_gpu("a steady solve", device)
        if all(axis.count for axis in loaded.axes):
            refuse_options("a steady family whose grid is declared", tol=tol)
    refuse_std("a start", loaded.field_names, read_options(initial, reading))
    check_device(device)
    if from_ is not None:
        from pdedsl.api.what_if import Fitted

        refuse_options("a simulation from a fit, which has that fit's signals", n=n, noise=noise != 0)
        fitted = Fitted.of(from_, loaded, set or {})
        loaded, n = fitted.family, len(fitted.saved.signals)
    if initial is not None:
        loaded, start, given = start_from(loaded, initial, reading)
        signals = len(next(iter(start.values.values())))
        require(signals == 1 or n in (None, signals), f"-n {n}, but --initial holds {signals} signals")
        n = n or signals
    if from_ is not None:
        fitted.require_experiment(start.values if start else ())
    if until is not None:
        loaded = lasting_until(loaded, until)
    options = {"seed": seed, "noise": noise, "scheme": scheme, "tolerance": tol or DEFAULT_TOLERANCE, "device": device}
    settings = dict(set or {}) if from_ is None else fitted.settings
    plan = plan_simulation(loaded, n or 1, settings, start, **options)
    coordinates = {**plan.coordinates, **given}
    if until is not None:
        coordinates["t"] = Horizon.frames(coordinates["t"], until, plan.family.time.backward)
    if step := plan.family.time.step:
        steps = np.ptp(coordinates["t"]) / step
        require(
            steps <= limits.STEPS, f"that takes {steps:.3g} of the declared steps, and the limit is {limits.STEPS:,}"
        )
    plan = replace(plan, coordinates=coordinates)
    say(*assumptions(plan.family))
    doing, values = f"simulating {plan.count:,} signal{'s' * (plan.count > 1)}", plan.count * plan.values_per_signal
    if output is not None and from_ is None and not plan.fits_in_memory and Path(output).suffix.lower() in OPENERS:
        require_disk(values, output, doing)
        return _write_in_parts(plan.surveyed(given), Path(output), doing)
    require_memory(values, doing, "write them to a .nc or .npz file" if plan.count > 1 else None)
    with bar(doing, None):
        data = plan.surveyed(given).whole() if from_ is None else fitted.simulated(plan, given)
    failed = np.flatnonzero(~np.isin(data["signal_status"].values, ("ok", "out_of_range")))
    _give_account(plan, data.attrs, failed)
    if output is not None and len(failed) < plan.count:
        write(data, output)
    return data


def plan_simulation(
    family: Family,
    count: int,
    settings: Mapping[str, float] | None = None,
    start: Initial | None = None,
    **options: Any,
) -> Simulation:
    family = with_full_recipe(complete(family), [*(settings or ()), *(start.values if start else ())])
    return Simulation(family, output_coordinates(family), count, settings=settings or {}, initial=start, **options)


def _write_in_parts(plan: Simulation, output: Path, doing: str) -> xr.Dataset:
    last, failed = xr.Dataset(), list[np.ndarray]()

    def parts() -> Iterator[xr.Dataset]:
        nonlocal last
        with bar(doing, plan.count) as advance:
            for rows, part in plan.parts():
                failed.append(rows.start + np.flatnonzero(part["signal_status"].values != "ok"))
                # The file ends up with the account of the worst part.
                is_worst = not part.attrs["solver_error"] <= last.attrs.get("solver_error", -1)
                yield (last := part if is_worst else part.assign_attrs(last.attrs))
                advance(len(rows))
        _give_account(plan, last.attrs, np.concatenate(failed))
        if sum(map(len, failed)) == plan.count:
            raise PdedslError("every signal blew up, so nothing was written")

    write_parts(parts(), plan.count, output)
    return as_written(output, last.assign(signal_status=last["signal_status"].astype("U16")), plan.count)


def _give_account(plan: Simulation, attrs: Mapping[str, Any], failed: np.ndarray) -> None:
    family, error = plan.family, attrs["solver_error"]
    say(f"solver: {attrs['solver']}; estimated relative error {error:.1e}")
    if plan.device.startswith("cuda") and attrs["solver"].startswith(("implicit", "exponential", "steady")):
        log.warning("this solver has no GPU version, so it ran on the CPU")
    declared = any(axis.count for axis in family.axes)
    if error > (_COARSE_STEADY if family.steady else _COARSE if declared else 10 * plan.tolerance):
        advice = (
            "the declared grid is too coarse; refine or remove it"
            if declared
            else "the solution is too sharp to resolve"
        )
        log.warning("the error is about %.1f%%: %s", 100 * error, advice)
    if len(failed):
        cause = "did not converge, as if they had no solution" if family.steady else "blew up or ran out of steps"
        which = ", ".join(map(str, failed[:10])) + ", ..." * (len(failed) > 10)
        log.warning("%d of %d signals %s, and are NaN: %s", len(failed), plan.count, cause, which)
