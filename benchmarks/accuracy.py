"""The default estimator on the paper's settings, on signals that other solvers made.

python benchmarks/accuracy.py [paper] [converged] [noise] [new] [training] [zero-shot] [--data FOLDER]
"""

import argparse
import re
import warnings
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import pdedsl
import reference
from pdedsl.api.splitting import split_data
from pdedsl.api.training import train_method
from pdedsl.estimate.first_guess import first_guess
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import choose_knots
from pdedsl.language.load import catalogue, load_family
from pdedsl.learn.loop import Budget
from pdedsl.learn.published.settings import Sizes
from pdedsl.results.fits import fit_experiment
from pdedsl.results.horizon import Horizon
from pdedsl.results.scores import cut_context, score
from pdedsl.results.unrefined import unrefined_result

TEXT = catalogue()
OWN_LAW = TEXT["burgers"].replace("shared b", "unknown b")


def report(label, scores):
    medians = ", ".join(f"{name} {np.nanmedian(errors):.1e}" for name, errors in scores.relative.items())
    print(
        f"{label}: parameter MSE {scores.parameter_mse:.2g}, "
        f"prediction MSE {scores.prediction_mse:.2g}; median relative error {medians}; "
        f"{scores.statuses}, {scores.failed} failed",
        flush=True,
    )


def random_laws(random, count, levels):
    waves, phases = random.standard_normal((2, count, 30, 1)) / 2, random.uniform(0, 2 * np.pi, (count, 30, 1))
    return np.array(
        [np.sqrt(2 / 30) * np.cos(k * levels + p).sum(axis=0) for k, p in zip(waves[0], phases, strict=True)]
    )


def paper(folder):
    for name, family, text in (
        ("constant", "constant", "constant"),
        ("burgers", "burgers", "burgers"),
        ("burgers, b for each signal", "burgers", OWN_LAW),
    ):
        report(name, pdedsl.evaluate(pdedsl.train(text), reference.pypde_signals(family, 1000, 1)))
    drawn = OWN_LAW.replace("b(u) = -u", "b(u) ~ gp(length=2)")
    report(
        "b drawn for each signal",
        pdedsl.evaluate(pdedsl.train(drawn, n=3000), reference.pypde_signals("burgers", 1000, 2, random_laws)),
    )
    if folder:
        text = "u_t = a*u_xx + b(u)*u_x\nx in [-8, 8]\nt in [0, 10], 101 frames\nperiodic x\nunknown a\nshared b(u)\n"
        model = pdedsl.train(
            text + "simulate:\n  a ~ uniform(0.02, 0.3)\n  b(u) = -u\n  u ~ gp(length=1.5, std=0.5)", n=100
        )
        file = loadmat(f"{folder}/burgers.mat")
        u, x, t = file["usol"].real.T, file["x"].ravel(), file["t"].ravel()
        result = pdedsl.predict(model, {"u": u[:20], "x": x, "t": t[:20]}, until=t[-1])
        error = np.linalg.norm(result.forecast["u"].values[0, 20:] - u[20:]) / np.linalg.norm(u[20:])
        print(
            f"burgers.mat: {result.signals[0].status}, a = {result.signals[0].coefficients['a']}, "
            f"forecast relative L2 {error:.1e}"
        )


def converged(folder):
    for name in ("constant", "burgers"):
        text = re.sub(r", 40 cells|, step 0.005", "", TEXT[name])
        report(
            f"{name}, converged", pdedsl.evaluate(pdedsl.train(text, n=100), reference.converged_signals(name, 200, 3))
        )


def noise(folder):
    warnings.simplefilter("ignore")
    clean = reference.pypde_signals("constant", 1000, 4)
    bound, truth = reference.cramer_rao(clean, 20), np.column_stack([clean[name] for name in "abc"])
    for share in (0.01, 0.05, 0.2):
        noisy = reference.with_noise(clean, share, 5)
        scores = pdedsl.evaluate(pdedsl.train("constant", noise=share), noisy)
        ratio = scores.parameter_mse / (bound.mean() * (share * clean["u"].std()) ** 2)
        report(f"{share:.0%} noise, {ratio:.2f} times the Cramér-Rao bound", scores)
        for window in ((2.0, 0.3), (4.0, 0.2)) if share < 0.1 else ():
            theirs = np.mean(
                (np.array([reference.sindy_weak(u[:20], window) for u in noisy["u"][:40]]) - truth[:40]) ** 2
            )
            print(
                f"  PySINDy, window {window}, 40 signals: {theirs:.2g}, "
                f"{theirs / scores.parameter_errors[:40].mean():.1f} times ours",
                flush=True,
            )


def new(folder):
    for path in sorted((Path(__file__).parent / "families").glob("*.pde")):
        print(path.stem, pdedsl.train(path), sep="\n", flush=True)


def training(folder):
    std = 0.05 * float(pdedsl.simulate("burgers", n=1000)["u"].std())
    for frames in (5, 20):
        print(
            f"Burgers, 5%, {frames} frames: parameter MSE of an ideal estimator "
            f"{reference.burgers_floor(400, frames, std) / 2:.2g}"
        )
    print("family, noise, frames: parameter MSE trained | untrained | equation only")
    for name, text in (("constant", "constant"), ("unknown b(u)", OWN_LAW)):
        for share in (0.0, 0.05):
            split = split_data(load_family(text), None, 3000, share, 0, {}, 200)
            for frames in (5, 20):
                trained = split.score(train_method("default", split, frames / 100, Budget(), Sizes()))
                unseen = split.unseen.read()
                context, horizon = cut_context(split.family, unseen, frames), Horizon.covering(unseen)
                experiment = Experiment(split.family, context, choose_knots(split.family, context))
                weak = unrefined_result(experiment, first_guess(experiment), horizon)
                others = [
                    score(split.family, result, split.reference.read(), frames)
                    for result in (fit_experiment(experiment, horizon), weak)
                ]
                print(
                    f"{name}, {share:.0%}, {frames}:",
                    " | ".join(f"{s.parameter_mse:.2g} ({s.failed} failed)" for s in (trained, *others)),
                    flush=True,
                )


def zero_shot(folder):
    """A right answer is `ok` and within 4 standard errors or 1% of the truth."""
    shifts = {
        "burgers": {"a = 3": ("a ~ uniform(1, 2)", "a = 3"), "a = 0.5": ("a ~ uniform(1, 2)", "a = 0.5")},
        "constant": {
            "a = 3": ("a ~ uniform(0, 2)", "a = 3"),
            "b = -2": ("b ~ uniform(-1, 1)", "b = -2"),
            "c = 2": ("c ~ uniform(-1, 1)", "c = 2"),
        },
    }
    starts = {
        "rough start": "u ~ gp(length=0.8)",
        "box start": "u = where(6 < x < 11, 2, 0)",
        "large start": "u ~ gp(length=3, std=2)",
    }
    for family, cases in shifts.items():
        for share in (0.0, 0.05):
            model = pdedsl.train(family, n=3000, noise=share)
            for case, change in (cases | {name: ("u ~ gp(length=3)", line) for name, line in starts.items()}).items():
                data = pdedsl.simulate(TEXT[family].replace(*change), n=50, noise=share, seed=9)
                result, right = pdedsl.predict(model, data.isel(t=slice(20))), np.ones(50, bool)
                for name in ("a", "b", "c")[: 3 if family == "constant" else 1]:
                    width = np.array([np.ptp(signal.coefficients[name].interval) for signal in result.signals])
                    right &= abs(result.values(name) - data[name].values) <= np.maximum(
                        width * 4 / 3.92, 0.01 * abs(data[name].values)
                    )
                status = np.array([signal.status for signal in result.signals])
                good, flagged = (right & (status == "ok")).sum(), (status == "out_of_range").sum()
                print(
                    f"{family}, {share:.0%} noise, {case}: {good} right, {flagged} out_of_range, "
                    f"{50 - good - flagged} otherwise {set(status[~right | (status != 'ok')].tolist()) or ''}",
                    flush=True,
                )


PARTS = {
    "paper": paper,
    "converged": converged,
    "noise": noise,
    "new": new,
    "training": training,
    "zero-shot": zero_shot,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--data", help="The folder that holds burgers.mat.")
    options = parser.parse_args()
    for part in options.parts or PARTS:
        PARTS[part](options.data)
