"""The solver and `fit` on public data with known answers. The families are in examples/public.

python benchmarks/public_data.py FOLDER [solver] [fit] [noise] [scattered] [wsindy]
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import pdedsl

FAMILIES = Path(__file__).resolve().parents[1] / "examples" / "public"
VISCOSITY = 0.01 / np.pi
# Name: (file, reading options, true coefficients).
SIMULATED = {
    "burgers": ("burgers.mat", {}, {"a": 0.1, "b": 1}),
    "kdv": ("kdv.mat", {}, {"a": 6, "b": 1}),
    "kuramoto_sivashinsky": ("kuramoto_sivashinsky.mat", {}, {"a": 1, "b": 1, "c": 1}),
    "nls": ("nls.mat", {}, {"a": 0.5, "b": 1}),
    "burgers_shock": ("burgers_shock.mat", {}, {"nu": VISCOSITY, "b": 1}),
    "reaction": ("reaction.npz", {"map": ["a=Ca", "b=Cb"], "axes": "t,x"}, {"D": 0.002, "k": 0.1}),
}
SENSORS = [f"T@{x}=thermistor_{k}/C" for k, x in enumerate([3, 8, 13, 18, 23, 28, 33, 43])]
MEASURED = {
    "tracer": ("tracer.xlsx", {"sheet": "F7-3a", "map": ["c@11=OBS_Case1"]}),
    "scratch_measured_start": ("scratch_12000.csv", {"rows": "2-39"}),
    "scratch": ("scratch_12000.csv", {"rows": "2-39"}),
    "rod": ("rod_20s.csv", {"map": SENSORS, "sensor_offsets": True}),
    "soil": ("soil_fargo.csv", {}),
    "comsol_heat": ("comsol_heat.dat", {}),
    "dalem": ("dalem/dalem_p{r}.txt", {}),
    "slug": ("slug.txt", {"set": {"r": 0.076}}),
    "release": ("release.csv", {}),
    "borehole": ("borehole.csv", {}),
    "couple": ("couple.csv", {"map": ["c=X", "x=dis"], "set": {"t": 360000}}),
}


def arrays(folder, name):
    """The fields as (t, x), read without pdedsl."""
    if name == "reaction":
        file = np.load(folder / "reaction.npz")
        return {"a": file["Ca"], "b": file["Cb"], "x": np.unique(file["x"]), "t": np.unique(file["t"])}
    file = loadmat(folder / SIMULATED[name][0])
    u, x, t = file.get("usol", file.get("uu")), file["x"].real.ravel(), file.get("t", file.get("tt")).real.ravel()
    return {"u": u if name == "nls" else u.real.T, "x": x, "t": t}


def solver(folder):
    for name, (file, reading, truth) in SIMULATED.items():
        text, data = (FAMILIES / f"{name}.pde").read_text(), arrays(folder, name)
        if name == "reaction":
            text += "".join(
                f"{field} = {data[field][-1, end]} at x = {data['x'][end]}\n" for field in "ab" for end in (0, -1)
            )
        found = pdedsl.simulate(
            text, initial=folder / file, set=truth, until=40 if name.startswith("kuramoto") else None, **reading
        )
        fields, frames = [field for field in data if field not in "xt"], found.sizes["t"]
        ours, theirs = (
            np.array([source[field] for field in fields]).reshape(len(fields), -1, len(data["x"]))[:, :frames]
            for source in (found, data)
        )
        print(
            f"{name}: relative L2 {np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.1e} "
            f"({found.attrs['solver']})",
            flush=True,
        )


def fit(folder):
    for name, (file, options, *truth) in (MEASURED | SIMULATED).items():
        began = time.process_time()
        result = pdedsl.fit(FAMILIES / f"{name}.pde", folder / file, **options)
        errors = "".join(
            f", {unknown} off by {abs(result.values(unknown)[0] / value - 1):.1e}"
            for entry in truth
            for unknown, value in entry.items()
        )
        print(f"{name}, {time.process_time() - began:.1f} s{errors}\n{result}", flush=True)


def noise(folder):
    for name in ("burgers", "kdv", "kuramoto_sivashinsky"):
        data, truth, errors, statuses = arrays(folder, name), SIMULATED[name][2], [], []
        for seed in range(10):
            noisy = data["u"] + 0.01 * data["u"].std() * np.random.default_rng(seed).standard_normal(data["u"].shape)
            began = time.process_time()
            result = pdedsl.fit(FAMILIES / f"{name}.pde", data | {"u": noisy})
            errors.append(np.mean([abs(result.values(unknown)[0] / value - 1) for unknown, value in truth.items()]))
            statuses.append(result.signals[0].status)
        print(
            f"{name}, 1% noise: median error {np.median(errors):.4%}, {statuses.count('ok')} of 10 ok, "
            f"{time.process_time() - began:.0f} s each",
            flush=True,
        )


def scattered(folder):
    import pandas as pd

    data = arrays(folder, "burgers_shock")
    text = (FAMILIES / "burgers_shock.pde").read_text() + "x in [-1, 1]\nu = -sin(pi*x) at t = 0\n"
    t, x = (axis.ravel() for axis in np.meshgrid(data["t"], data["x"], indexing="ij"))
    for share in (0.05, 0.1):
        errors, statuses = [], []
        for seed in range(20):
            random = np.random.default_rng(seed)
            rows = random.choice(len(t), 2000, replace=False)
            u = data["u"].ravel()[rows]
            result = pdedsl.fit(
                text,
                pd.DataFrame({"t": t[rows], "x": x[rows], "u": u + share * u.std() * random.standard_normal(2000)}),
            )
            errors.append(result.values("nu")[0] / VISCOSITY - 1)
            statuses.append(result.signals[0].status)
        print(
            f"burgers_shock, 2,000 points, {share:.0%} noise: "
            f"RMS error {np.sqrt(np.mean(np.square(errors))):.2%}, {statuses.count('ok')} of 20 ok",
            flush=True,
        )


def by_wsindy(u, t, x, terms, reach, power, stride):
    """Messenger and Bortz's regression of u_t on `terms`, each a function of u and the order of its derivative in x.

    Its tests are products of (1 - s^2)^power over `reach` samples to each side, `stride` apart; all three are (t, x).
    """

    def tested(values, orders):
        for axis, (at, half, exponent, order) in enumerate(zip((t, x), reach, power, orders, strict=True)):
            test = (np.polynomial.Polynomial([1, 0, -1]) ** exponent).deriv(order)(np.linspace(-1, 1, 2 * half + 1))
            values = np.apply_along_axis(np.convolve, axis, values, test / (half * (at[1] - at[0])) ** order, "valid")
        return values[:: stride[0], :: stride[1]].ravel()

    return np.linalg.lstsq(np.transpose([tested(term, (0, order)) for term, order in terms]), tested(u, (1, 0)))[0]


def wsindy(folder):
    cases = {
        "ks": ("u_t = -a*u*u_x - b*u_xx - c*u_xxxx\nperiodic x", (1, 2, 4), (22, 23), (10, 10), (6, 5)),
        "burgers": ("u_t = -a*(u^2/2)_x", (1,), (60, 60), (7, 7), (5, 5)),
    }
    for (name, (text, orders, *tests)), share in itertools.product(cases.items(), (0.2, 0.5, 1)):
        file, ours, theirs, statuses, began = loadmat(folder / f"wsindy_{name}.mat"), [], [], [], time.process_time()
        clean, t, x = file["U_exact"][0, 0].T, file["t"].ravel(), file["x"].ravel()
        for seed in range(10):
            u = clean + share * np.sqrt(np.mean(clean**2)) * np.random.default_rng(seed).standard_normal(clean.shape)
            (signal,) = pdedsl.fit(text, {"u": u, "t": t, "x": x}, axes="t,x").signals
            ours.append(max(abs(entry.value - 1) for entry in signal.coefficients.values()))
            theirs.append(
                abs(by_wsindy(u, t, x, [(-(u**2) / 2 if k == 1 else -u, k) for k in orders], *tests) - 1).max()
            )
            statuses.append(signal.status)
        print(
            f"{name}, {share:.0%} noise: median worst error {np.median(ours):.2%}, WSINDy {np.median(theirs):.2%}, "
            f"{statuses.count('ok')} of 10 ok, {(time.process_time() - began) / 10:.0f} s each",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"solver": solver, "fit": fit, "noise": noise, "scattered": scattered, "wsindy": wsindy}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
