"""Training, stored models, prediction and the published methods."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import expm

import pdedsl
from pdedsl.language.load import catalogue
from pdedsl.learn import loop

STORED = Path(__file__).parent / "stored"
SMALL = {"encoder_width": 32, "encoder_layers": 2, "estimator_width": 32, "estimator_layers": 2, "latent": 8}
OWN_LAW = catalogue()["burgers"].replace("shared b", "unknown b")


@pytest.fixture(scope="module")
def burgers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "burgers"
    pdedsl.train("burgers", output=folder, n=40)
    return folder


def test_the_shared_law_and_the_forecast_are_recovered(burgers):
    data = pdedsl.simulate("burgers", n=5, seed=3)
    result = pdedsl.predict(burgers, data.isel(t=slice(20)))
    assert [signal.status for signal in result.signals] == ["ok"] * 5
    assert result.signals[0].coefficients["b"].formula == "-1.00*u"
    np.testing.assert_allclose(result.values("a"), data["a"], rtol=1e-6)
    np.testing.assert_allclose(result.forecast["u"], data["u"], atol=1e-6)
    assert {path.name for path in burgers.iterdir()} == {
        "model.json",
        "family.pde",
        "weights.safetensors",
        "summary.png",
    }


def test_a_model_scores_on_matrix_exponentials():
    """The constant family on its declared grid, solved exactly in time."""
    x, t, random = np.arange(0.25, 20, 0.5), 0.05 * np.arange(100), np.random.default_rng(0)
    truth, signals = {"a": random.uniform(0.5, 2, 6), "b": random.uniform(-1, 1, 6), "c": np.zeros(6)}, []
    for a, b in zip(truth["a"], truth["b"], strict=True):
        operator = (4 * a + b) * np.eye(40, k=1) + (4 * a - b) * np.eye(40, k=-1) - 8 * a * np.eye(40)
        operator[0, 0] -= 4 * a - b
        operator[-1, -1] -= 4 * a + b
        signals.append([expm(operator * time) @ (np.sin(np.pi * x / 10) + np.sin(np.pi * x / 4)) for time in t])
    scores = pdedsl.evaluate(pdedsl.train("constant", n=60), {"u": np.array(signals), "x": x, "t": t, **truth})
    assert scores.statuses == {"ok": 6} and scores.parameter_mse < 1e-5 and scores.prediction_mse < 1e-6


def test_other_points_and_frames_than_in_training(burgers):
    data = pdedsl.simulate("burgers", seed=4).isel(t=slice(0, 30, 3), x=slice(1, None, 2))
    assert pdedsl.predict(burgers, data).values("a")[0] == pytest.approx(data["a"].item(), rel=0.01)


def test_the_answer_before_refinement_is_close_and_marked(burgers):
    data = pdedsl.simulate("burgers", n=5, seed=3)
    result = pdedsl.predict(burgers, data.isel(t=slice(20)), refine=False)
    assert result.signals[0].status == "unchecked"
    np.testing.assert_allclose(result.values("a"), data["a"], rtol=0.02)


def test_training_pays_where_signals_share_a_law():
    data = pdedsl.simulate(OWN_LAW, n=20, noise=0.05, seed=5).isel(t=slice(10))
    trained, untrained = pdedsl.predict(pdedsl.train(OWN_LAW, n=60, noise=0.05), data), pdedsl.fit(OWN_LAW, data)

    def error(result):
        return np.nanmean(
            [(signal.coefficients["b"].value + signal.coefficients["b"].at[0]) ** 2 for signal in result.signals]
        )

    assert error(trained) < error(untrained) / 5


def test_a_coefficient_far_outside_the_training_range(burgers):
    data = pdedsl.simulate("burgers", n=3, set={"a": 5}, noise=0.02).isel(t=slice(20))
    for signal in pdedsl.predict(burgers, data).signals:
        assert signal.status == "ok" and signal.coefficients["a"].value == pytest.approx(5, rel=0.05)


def test_a_state_where_the_shared_law_was_never_seen_is_out_of_range(burgers):
    other = catalogue()["burgers"].replace("= -u", "= -min(u, 3.5)").replace("u ~ gp(length=3)", "u = 6*sin(pi*x/20)")
    assert pdedsl.predict(burgers, pdedsl.simulate(other).isel(t=slice(20))).signals[0].status == "out_of_range"


def test_training_reads_gaps_and_neither_labels_nor_the_simulate_block():
    data = pdedsl.simulate("constant", n=20, noise=0.01)
    data["u"].values[np.random.default_rng(0).random(data["u"].shape) < 0.1] = np.nan
    honest = pdedsl.train("constant", data)
    misled = pdedsl.train(
        catalogue()["constant"].replace("uniform(0, 2)", "uniform(50, 60)"), data.assign(a=data["a"] * 9)
    )
    assert honest.scores["parameter_mse"] < 5e-3 < misled.scores["parameter_mse"]
    assert all(np.array_equal(honest.arrays[name], misled.arrays[name]) for name in honest.arrays)


def test_signals_that_blow_up_never_enter_training(caplog):
    family = "u_t = 0.1*u_xx + a*u^2\nx in [0, 1], 16 cells\nt in [0, 1], 21 frames, step 0.001\nperiodic x\n"
    model = pdedsl.train(family + "simulate:\n  a ~ uniform(0, 1.5)\n  u ~ gp(length=0.2, mean=1, std=0.1)", n=30)
    assert "blew up" in caplog.text and model.scores["training_signals"] < 30 and model.scores["parameter_mse"] < 1e-8


def test_the_first_stored_format_still_opens():
    scores = pdedsl.evaluate(STORED / "model_1", STORED / "signals_1.npz")
    assert scores.statuses == {"ok": 2} and scores.parameter_mse < 1e-8
    assert pdedsl.evaluate(STORED / "model_1", STORED / "signals_1.nc").parameter_mse == scores.parameter_mse


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda data: data[:-9], "damaged"),
        ("family.pde", lambda data: data.replace(b"a*u_xx", b"2*a*u_xx"), "damaged"),
        ("model.json", lambda data: data[:50], "damaged"),
        ("model.json", lambda data: b"[]", "damaged"),
        ("model.json", lambda data: json.dumps(json.loads(data) | {"format_version": 99}).encode(), "upgrade"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(tmp_path, name, change, message):
    folder = shutil.copytree(STORED / "model_1", tmp_path / "model")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(pdedsl.InputError, match=message):
        pdedsl.load_model(folder)


def test_only_a_model_is_ever_replaced(tmp_path):
    model, folder = pdedsl.load_model(STORED / "model_1"), tmp_path / "model"
    model.save(folder)
    model.save(folder)
    (folder / "notes.txt").write_text("mine")
    for target in (folder, tmp_path):
        with pytest.raises(pdedsl.InputError):
            pdedsl.train("constant", output=target)
    assert (folder / "notes.txt").read_text() == "mine"


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    options = {"method": "paper", "n": 60, "epochs": 4, "network": SMALL}
    whole, validate, calls = pdedsl.train("constant", **options), loop._validate, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_validate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pdedsl.train("constant", output=tmp_path / "model", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["model.checkpoint"]
    with pytest.raises(pdedsl.InputError, match="other data or options"):
        pdedsl.train("constant", output=tmp_path / "model", resume=True, seed=1, **options)
    before = len(calls)
    resumed = pdedsl.train("constant", output=tmp_path / "model", resume=True, **options)
    assert len(calls) - before == 3 and [path.name for path in tmp_path.iterdir()] == ["model"]
    assert all(np.array_equal(whole.arrays[name], resumed.arrays[name]) for name in whole.arrays)


@pytest.mark.parametrize(
    ("method", "network"), [("paper", {}), ("paper", {"field_heads": 1}), ("no-pde", {}), ("pde-rhs", {})]
)
def test_published_networks_learn_and_reload(tmp_path, method, network):
    model = pdedsl.train("burgers", output=tmp_path / "model", method=method, n=300, epochs=25, network=SMALL | network)
    losses = [validation for *_, validation in model.settings["history"]]
    assert losses[-1] < 0.95 * losses[0]
    data = pdedsl.simulate("burgers", n=2, seed=1)
    assert (
        pdedsl.evaluate(tmp_path / "model", data).prediction_mse == pdedsl.evaluate(model, data).prediction_mse < np.inf
    )


def test_direct_identification_has_the_bias_of_a_forward_difference():
    family = "u_t = a*u_xx\nx in [0, pi], 200 cells\nt in [0, 1], 11 frames\nu = 0 on boundary"
    x, t = (np.arange(200) + 0.5) * np.pi / 200, np.linspace(0, 1, 11)
    data = {"u": np.tile(np.exp(-t[:, None]) * np.sin(x), (2, 1, 1)), "x": x, "t": t}
    assert pdedsl.predict(pdedsl.train(family, data, method="di"), data).values("a")[0] == pytest.approx(
        (1 - np.exp(-0.1)) / 0.1, rel=1e-4
    )


@pytest.mark.parametrize(
    ("family", "method", "reason"), [("burgers", "di", "constants only"), ("damped_wave", "paper", "first order")]
)
def test_a_method_that_cannot_serve_says_why(family, method, reason):
    with pytest.raises(pdedsl.InputError, match=reason):
        pdedsl.train(family, method=method)
