"""An option that would have no effect is refused by name, and a default never is."""

import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import pdedsl
from pdedsl.api.inputs import read_for
from pdedsl.cli.main import app
from pdedsl.language.load import load_family

SMALL = {"encoder_width": 8, "encoder_layers": 2, "estimator_width": 8, "estimator_layers": 2, "latent": 2}
HEAT = "u_t = a*u_xx\nx in [0, 1], 12 cells\nt in [0, 0.1], 21 frames\nu = 0 on boundary\n"
FAMILIES = {
    "heat": HEAT,
    "shared": HEAT + "shared a\n",
    "rod": "-u_xx = f\nx in [0, 1], 17 points\nu = 0 on boundary\ngiven f(x)\n",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("options")
    for name, text in FAMILIES.items():
        (path / f"{name}.pde").write_text(text)
    heat = pdedsl.simulate(HEAT, path / "heat.npz", n=6)
    pdedsl.simulate(FAMILIES["rod"], path / "rod.npz", n=4)
    pdedsl.train(FAMILIES["rod"], output=path / "rod.model", n=4, epochs=1)
    pdedsl.train(HEAT, heat, path / "heat.model", epochs=1)
    pdedsl.train(HEAT, heat, path / "di.model", method="di")
    for method in ("paper", "no-pde"):
        pdedsl.train(HEAT, heat, path / f"{method}.model", method=method, epochs=1, network=SMALL)
    return path


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


REFUSED = {
    "simulate rod.pde -o out.npz": [
        "--scheme implicit",
        "--until 0",
        "--initial rod.npz",
        "--tol 0.01",
        "--device cuda",
    ],
    "simulate heat.pde -o out.npz": ["--map u=v", "--axes t,x", "--rows 2-9"],
    "simulate heat.pde -o out.npz --initial heat.npz": ["--std 0.1"],
    "train rod.pde": ["--noise 0.1", "--context 0.5", "--network alpha=0.5", "--sheet first"],
    "train rod.pde --data rod.npz": ["--std 0.1"],
    "train heat.pde": ["--supervised", "--network latent=4", "--time-unit h"],
    "train shared.pde": ["--epochs 2", "--minutes 1", "--resume"],
    "train heat.pde --method di": ["--epochs 0", "--minutes 1", "--resume", "--network latent=4"],
    "train heat.pde --method paper": ["--network field_heads=1"],
    "train burgers --method no-pde": ["--network field_heads=1"],
    "predict rod.model rod.npz": ["--until 1", "--sensor-offsets", "--scheme implicit", "--device cuda", "--std 0.1"],
    "predict rod.model rod.npz --no-refine": ["--tol 0.01"],
    "predict heat.model heat.npz": ["--tol 0.01"],
    "predict heat.model heat.npz --no-refine": ["--sensor-offsets"],
    "predict paper.model heat.npz": ["--sensor-offsets", "--no-refine", "--tol 0.01"],
    "predict no-pde.model heat.npz": ["--scheme implicit"],
    "predict di.model heat.npz": ["--device cuda"],
    "evaluate rod.model rod.npz": ["--context 0.5", "--no-refine", "--std 0.1"],
    "evaluate paper.model heat.npz": ["--no-refine"],
    "compare heat.pde": ["--decimal comma"],
    "compare heat.pde --methods default,di": ["--network latent=4"],
    "compare heat.pde --methods di": ["--epochs 1", "--minutes 1"],
    "fit rod.pde rod.npz": ["--until 1", "--sensor-offsets", "--scheme implicit"],
    "plot heat.npz": ["--std 0.1"],
}


@pytest.mark.parametrize(("line", "option"), [(line, option) for line in REFUSED for option in REFUSED[line]])
def test_an_option_without_effect_is_refused(run, line, option):
    with pytest.raises(pdedsl.InputError, match=rf"^{option.split()[0]} (\w+ )?does not apply"):
        run(f"{line} {option}")


@pytest.mark.parametrize(
    "line",
    [
        "simulate rod.pde -o out.npz --noise 0 --device cpu",
        "train rod.pde -o out.model -n 4 --epochs 1 --context 0.2 --noise 0 --device auto",
        "train heat.pde -o out.model --data heat.npz --method di -n 4 --noise 0.01",
        "predict rod.model rod.npz --refine --device cpu",
        "predict rod.model rod.npz --no-refine",
        "predict no-pde.model heat.npz",
        "evaluate rod.model rod.npz",
        "evaluate paper.model heat.npz --refine",
        "compare heat.pde --data heat.npz --methods di",
    ],
)
def test_defaults_and_options_with_an_effect_are_taken(run, line):
    assert run(line).exit_code == 0


@pytest.mark.parametrize(("model", "refine"), [("heat", False), ("paper", True), ("di", True)])
def test_an_unrefined_forecast_follows_the_scheme(folder, model, refine):
    def forecast(scheme):
        result = pdedsl.predict(folder / f"{model}.model", folder / "heat.npz", until=0.2, refine=refine, scheme=scheme)
        return result.forecast["u"].values

    explicit, implicit = forecast("explicit"), forecast("implicit")
    assert not np.array_equal(explicit, implicit)
    np.testing.assert_allclose(explicit, implicit, atol=0.01)


def test_a_budget_is_refused_where_the_data_can_teach_no_network():
    sparse = pdedsl.simulate(HEAT, n=4).isel(x=[2, 5, 8])
    with pytest.raises(pdedsl.InputError, match="--epochs does not apply"):
        pdedsl.train(HEAT, sparse, epochs=2)


def test_what_only_python_can_ask_for(folder):
    with pytest.raises(pdedsl.InputError, match="--resume does not apply"):
        pdedsl.train(HEAT, resume=True)
    with pytest.raises(pdedsl.InputError, match="unknown option 'nois'"):
        pdedsl.simulate(HEAT, nois=0.1)
    observations = read_for(load_family(HEAT), folder / "heat.npz", {})
    with pytest.raises(pdedsl.InputError, match="--std does not apply"):
        pdedsl.fit(HEAT, observations, std=0.1)
