"""Training, predicting and scoring on steady families."""

import numpy as np
import pytest
import torch

import pdedsl
from pdedsl.language.load import catalogue, load_family
from pdedsl.learn import loop
from pdedsl.learn.checkpoints import Checkpoint
from pdedsl.learn.steady.projection import combine, project
from pdedsl.solve.steady.equations import Equations


def small(name):
    return catalogue()[name].replace("65 points", "17 points")


def errors(result, data):
    found, true = result.forecast["u"].values, data["u"].values
    return np.linalg.norm(found - true, axis=(1, 2)) / np.linalg.norm(true, axis=(1, 2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("steady") / "darcy.model"
    pdedsl.train(small("darcy"), output=path, n=480, epochs=1)
    return path


@pytest.fixture(scope="module")
def data():
    return pdedsl.simulate(small("darcy"), n=6, seed=5)


def test_training_without_solutions_beats_no_training(folder, data):
    untrained = pdedsl.evaluate(pdedsl.train(small("darcy"), n=8, epochs=0), data)
    trained = pdedsl.evaluate(folder, data)
    assert pdedsl.load_model(folder).method == "galerkin"
    assert trained.relative_l2 < min(0.04, untrained.relative_l2 / 4)
    assert (folder / "summary.png").is_file()


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    options, store = {"n": 24, "epochs": 3}, Checkpoint.store
    whole = pdedsl.train(small("darcy"), **options)

    def interrupted(*arguments):
        store(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(Checkpoint, "store", interrupted)
        pdedsl.train(small("darcy"), output=tmp_path / "model", **options)
    for change in ({"method": "least-squares"}, {"supervised": True}):
        with pytest.raises(pdedsl.InputError, match="other data or options"):
            pdedsl.train(small("darcy"), output=tmp_path / "model", resume=True, **options, **change)
    resumed = pdedsl.train(small("darcy"), output=tmp_path / "model", resume=True, **options)
    assert resumed.scores["steps"] == 18 and [path.name for path in tmp_path.iterdir()] == ["model"]
    assert all(np.array_equal(whole.arrays[name], resumed.arrays[name]) for name in whole.arrays)


def test_the_default_budget_and_a_clock_end_inside_an_epoch(monkeypatch):
    monkeypatch.setattr("pdedsl.learn.steady.training._DEFAULT_STEPS", 7)
    assert pdedsl.train(small("darcy"), n=20).scores["steps"] == 7
    assert pdedsl.train(small("darcy"), n=20, minutes=1e-9).scores["steps"] == 1


def test_the_networks_answer_has_exact_boundaries_and_a_true_error_estimate(folder, data):
    result = pdedsl.predict(folder, data[["nu"]], tol=np.inf)
    u = result.forecast["u"].values
    assert {signal.route for signal in result.signals} == {"network"}
    assert not u[:, [0, -1]].any() and not u[:, :, [0, -1]].any()
    np.testing.assert_allclose(
        [s["error_estimate"] for s in result.to_json()["signals"]], errors(result, data), rtol=0.05
    )


@pytest.mark.parametrize(("tol", "route"), [(None, "classical"), (1e-6, "network, then classical")])
def test_a_tolerance_is_met(folder, data, tol, route, tmp_path):
    result = pdedsl.predict(folder, data[["nu"]], tol=tol, output=tmp_path / "u.npz")
    assert {(signal.status, signal.route) for signal in result.signals} == {("ok", route)}
    assert errors(result, data).max() < 1e-6
    np.testing.assert_array_equal(np.load(tmp_path / "u.npz")["u"], result.forecast["u"])


def test_a_field_unlike_the_training_data_is_never_wrong_under_ok(folder):
    nu = np.ones((1, 17, 17))
    nu[0, 5], nu[0, :, 11] = 1000, 1000
    assert pdedsl.predict(folder, {"nu": nu}, tol=np.inf).signals[0].status == "out_of_range"
    assert errors(pdedsl.predict(folder, {"nu": nu}, tol=0.01), pdedsl.fit(small("darcy"), {"nu": nu}).forecast) < 1e-6


@pytest.mark.parametrize("grid", ["25 points", "20 cells"])
def test_input_at_another_resolution(folder, grid):
    other = pdedsl.simulate(small("darcy").replace("17 points", grid), n=3)
    scores = pdedsl.evaluate(folder, other)
    assert scores.relative_l2 < 0.1
    assert scores.classical_errors.max() < 1e-8


def test_supervised_training_follows_the_solutions(data):
    # These are the solutions for another source, so the equation alone cannot lead to them.
    doubled = data.assign(u=2 * data["u"])
    scores = [
        pdedsl.evaluate(pdedsl.train(small("darcy"), doubled, method="soft", supervised=flag, epochs=15), doubled)
        for flag in (True, False)
    ]
    assert scores[0].relative_l2 < 0.3 < scores[1].relative_l2
    with pytest.raises(pdedsl.InputError, match="needs solutions"):
        pdedsl.train(small("darcy"), data[["nu"]], supervised=True)


@pytest.mark.parametrize("galerkin", [True, False])
@pytest.mark.parametrize("name", ["darcy", "poisson_boltzmann"])
def test_the_layer_finds_a_solution_that_the_basis_spans(name, galerkin):
    made = pdedsl.simulate(small(name))
    family = load_family(small(name))
    equations, true = Equations(family, (17, 17)), torch.from_numpy(made["u"].values)
    others = torch.randn(3, 17, 17, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * torch.from_numpy(
        equations.live
    )
    basis = torch.cat([true + others[:1], others, others[:1]])[None, :, None]  # One function twice.
    inputs = {family.givens[0].name: made[family.givens[0].name].values}
    weights, _ = project(equations, inputs, torch.zeros_like(basis[:, 0]), basis, galerkin)
    assert (combine(basis, weights)[:, 0] - true).norm() < 1e-4 * true.norm()


def test_galerkin_is_for_symmetric_definite_operators_alone():
    assert pdedsl.train(small("steady_advection_diffusion"), n=4, epochs=1).method == "least-squares"
    with pytest.raises(pdedsl.InputError, match="symmetric positive definite"):
        pdedsl.train(small("poisson").replace("= f", "= 30*u + f"), method="galerkin", n=4, epochs=1)


def test_a_nonlinear_family_is_finished_from_the_networks_answer(tmp_path):
    model, made = pdedsl.train(small("poisson_boltzmann"), n=8, epochs=1), pdedsl.simulate(small("poisson_boltzmann"))
    result = pdedsl.predict(model, made[["rho"]], tol=0.01, report=tmp_path / "report.html")
    assert result.signals[0].route == "network, then classical"
    assert errors(result, made) < 1e-6
    assert "<img" in (tmp_path / "report.html").read_text()
