"""Data that are handled a part at a time give what they give whole. The sizes of parts are made tiny for this."""

import gc
import os

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pdedsl
from pdedsl.data import large_files, stream
from pdedsl.data.observations import Observations

SMALL = {"encoder_width": 32, "encoder_layers": 2, "estimator_width": 32, "estimator_layers": 2, "latent": 8}
DARCY = "-div(nu*grad(u)) = 1\nx in [0, 1], 9 points\ny in [0, 1], 9 points\nu = 0 on boundary\ngiven nu(x, y)\n"


@pytest.fixture
def in_parts(monkeypatch):
    """Call it to shrink the parts. It gives the number of values in each read from a file."""

    def shrink(part=40_000, whole=100_000):
        reads, load = [], large_files.LargeFile.read

        def counted(file, pick):
            arrays = load(file, pick)
            reads.append(max(stored.values.size for stored in arrays.values()))
            return arrays

        monkeypatch.setattr(stream, "PART_VALUES", part)
        monkeypatch.setattr(stream, "WHOLE_VALUES", whole)
        monkeypatch.setattr(large_files.LargeFile, "read", counted)
        return reads

    return shrink


@pytest.fixture(scope="module")
def model():
    return pdedsl.train("constant", n=40, noise=0.01)


@pytest.mark.parametrize("suffix", [".nc", ".npz"])
@pytest.mark.parametrize(("family", "part"), [("burgers", 40_000), ("schrodinger", 20_000), (DARCY, 500)])
def test_a_simulation_written_in_parts_equals_the_whole(tmp_path, in_parts, suffix, family, part):
    in_parts(part, 2 * part)
    whole, path = pdedsl.simulate(family, n=33, noise=0.1), tmp_path / f"data{suffix}"
    written = pdedsl.simulate(family, path, n=33, noise=0.1)
    stored = np.load(path) if suffix == ".npz" else xr.load_dataset(path, engine="h5netcdf")
    assert list(np.asarray(stored["signal_status"])) == ["ok"] * 33
    for name in (name for name in whole.data_vars if name not in ("b", "signal_status")):
        np.testing.assert_allclose(stored[name], whole[name], atol=1e-3 * (family == "schrodinger") + 1e-8)
        np.testing.assert_array_equal(written[name][[2, 30]], stored[name][[2, 30]])
        np.testing.assert_array_equal(written[name][7], stored[name][7])


def test_a_signal_does_not_depend_on_how_many_are_drawn():
    few, many = (pdedsl.simulate("constant", n=n, until=0.1) for n in (3, 50_000))
    np.testing.assert_allclose(few["u"], many["u"][:3], atol=1e-12)
    assert len(np.unique(many["a"])) == len(np.unique(many["u"][:, 0, 20])) == 50_000


@pytest.mark.parametrize("suffix", [".nc", ".npz", ".h5"])
def test_predict_and_evaluate_read_a_part_at_a_time(tmp_path, in_parts, model, suffix):
    # As many signals as points: x must not be taken for a value of each signal.
    data, path = pdedsl.simulate("constant", tmp_path / "data.nc", n=40, noise=0.01, seed=1), tmp_path / f"data{suffix}"
    arrays = {name: data[name].values for name in "uxtabc"}
    if suffix == ".npz":
        np.savez(path, **arrays)
    elif suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    whole, scores, reads = pdedsl.predict(model, data), pdedsl.evaluate(model, data), in_parts()
    result = pdedsl.predict(model, path, output=tmp_path / "forecast.npz", report=tmp_path / "page.html")
    assert 0 < max(reads) <= 40_000 and "40 signals" in result.notes[0]
    np.testing.assert_allclose(result.values("a"), whole.values("a"), atol=2e-3)
    # A batch shares the size of its starts' basis, so the two agree within their band and not to rounding.
    forecast = np.load(tmp_path / "forecast.npz")
    assert (abs(forecast["u"] - whole.forecast["u"]) < forecast["u_upper"] - forecast["u_lower"]).mean() > 0.995
    np.testing.assert_array_equal(result.forecast["u"], np.load(tmp_path / "forecast.npz")["u"])
    streamed = pdedsl.evaluate(model, path)
    assert streamed.statuses == scores.statuses and streamed.parameter_mse == pytest.approx(scores.parameter_mse, 0.2)


@pytest.mark.parametrize("suffix", [".csv", ".mat", ".nc"])
def test_a_forecast_written_in_parts_reads_back(tmp_path, in_parts, model, suffix):
    data = pdedsl.simulate("constant", n=7, until=0.5)
    in_parts(part=8_000)
    pdedsl.predict(model, data, until=1, output=tmp_path / f"forecast{suffix}")
    np.testing.assert_allclose(pdedsl.fit("constant", tmp_path / f"forecast{suffix}").values("b"), data["b"], atol=1e-3)


def test_a_large_file_whose_first_axis_is_time_is_read_whole(tmp_path, in_parts, model):
    data = pdedsl.simulate("constant")
    np.savez(tmp_path / "one.npz", u=data["u"].values[0], x=data.x, t=data.t)
    in_parts(1_000, 2_000)
    np.testing.assert_allclose(pdedsl.predict(model, tmp_path / "one.npz").values("a"), data["a"], rtol=1e-5)


def test_a_fault_in_a_late_part_names_its_signal_and_writes_nothing(tmp_path, in_parts, model):
    data = pdedsl.simulate("constant", n=40)
    data["u"][37] = np.nan
    data.to_netcdf(tmp_path / "data.nc", engine="h5netcdf")
    in_parts(100_000)
    with pytest.raises(pdedsl.InputError, match="signal 37 holds no values"):
        pdedsl.predict(model, tmp_path / "data.nc", output=tmp_path / "forecast.nc", refine=False)
    assert os.listdir(tmp_path) == ["data.nc"]


@pytest.mark.parametrize("source", ["file", "simulated"])
def test_training_in_parts_reaches_the_score_of_training_whole(tmp_path, in_parts, source):
    path = tmp_path / "data.nc" if source == "file" else None
    pdedsl.simulate("constant", path, n=120)
    whole, reads = pdedsl.train("constant", path, n=100, noise=0.02), in_parts(100_000, 12_000)
    parts = pdedsl.train("constant", path, n=100, noise=0.02)
    data = pdedsl.simulate("constant", n=3, noise=0.02, seed=9)
    assert source == "simulated" or 0 < max(reads) < 120 * 4000
    errors = [pdedsl.evaluate(model, data, refine=False).parameter_mse for model in (whole, parts)]
    assert errors[1] < 2 * errors[0] < 0.1


def test_the_published_network_trains_in_parts_past_signals_that_blew_up(tmp_path, in_parts):
    data = pdedsl.simulate("burgers", n=200)
    data["u"][60:90:2] = np.nan
    data.to_netcdf(tmp_path / "data.nc", engine="h5netcdf")
    reads = in_parts(400_000, 500_000)
    model = pdedsl.train("burgers", tmp_path / "data.nc", method="paper", epochs=6, network=SMALL)
    losses = [validation for *_, validation in model.settings["history"]]
    assert max(reads) <= 400_000 and losses[-1] < 0.95 * losses[0]


def test_a_steady_family_trains_and_predicts_in_parts(tmp_path, in_parts):
    data = pdedsl.simulate(DARCY, tmp_path / "media.nc", n=60)
    reads = in_parts(4_000, 5_000)
    model = pdedsl.train(DARCY, tmp_path / "media.nc", epochs=2)
    np.testing.assert_allclose(pdedsl.predict(model, tmp_path / "media.nc").forecast["u"], data["u"], atol=1e-7)
    assert pdedsl.evaluate(model, tmp_path / "media.nc").relative_l2 < 0.2 and 0 < max(reads) < 60 * 81


@pytest.mark.parametrize("suffix", [".nc", ".npz", ".csv"])
def test_labels_follow_their_signals_through_the_parts(tmp_path, in_parts, model, suffix):
    labels = [f"sample {'from the north field ' * (k > 20)}{k}" for k in range(30)]
    data = pdedsl.simulate("constant", n=30, noise=0.01, seed=3)[["u"]].assign_coords(signal=labels)
    data.to_netcdf(tmp_path / "data.nc", engine="h5netcdf")
    reads, path = in_parts(), tmp_path / f"forecast{suffix}"
    result = pdedsl.predict(model, tmp_path / "data.nc", output=path)
    assert max(reads) < data["u"].size
    load = {".npz": np.load, ".nc": xr.load_dataset, ".csv": pd.read_csv}[suffix]
    assert list(dict.fromkeys(np.asarray(load(path)["signal_label"]))) == labels
    assert [signal.label for signal in result.signals] == labels


@pytest.mark.parametrize(("family", "part"), [("burgers", 20_000), (DARCY, 500)], ids=["evolving", "steady"])
def test_a_part_is_freed_without_the_garbage_collector(tmp_path, in_parts, family, part):
    """The collector counts objects and not bytes, so parts caught in a reference cycle would fill the memory."""

    def alive():
        return sum(type(thing) is Observations for thing in gc.get_objects())

    def work():
        model = pdedsl.train(family, tmp_path / "data.nc", epochs=1)
        pdedsl.predict(model, tmp_path / "data.nc", output=tmp_path / "forecast.nc")
        pdedsl.evaluate(model, tmp_path / "data.nc")

    pdedsl.simulate(family, tmp_path / "data.nc", n=20)
    reads = in_parts(part, 2 * part)
    # Importing and compiling leave cycles that hold their callers, but only once.
    work()
    gc.collect()
    before = alive()
    gc.disable()
    try:
        work()
        left = alive() - before
    finally:
        gc.enable()
    assert len(reads) > 20 and left == 0
