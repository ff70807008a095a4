import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from pdedsl.data.observations import Schema
from pdedsl.data.options import ReadOptions
from pdedsl.data.read import read
from pdedsl.errors import InputError

LINE = Schema(("u",), ("x",))
PLANE = Schema(("u",), ("x", "y"))
T, X = np.array([0.0, 0.5, 2.0]), np.array([1.0, 2.0, 4.0, 8.0])
U = 100 * T[:, None] + X


def assert_is_u(data, signals=1):
    assert_array_equal(data.times, T)
    assert_array_equal(data.points[:, 0], X)
    assert_array_equal(data.values["u"], np.tile(100 * T[data.frame] + X[data.point], (signals, 1)))
    assert data.every_point_in_every_frame


@pytest.mark.parametrize(
    "source",
    [
        {"u": U, "t": T, "x": X},
        {"u": U[None], "t": T, "x": X},
        {"usol": U.T + 1e-9j, "tt": T[None], "x": X[:, None]},
        {"U": U, "Time": T, "X": X},
        {"u": U[::-1][:, [2, 0, 3, 1]], "t": T[::-1], "x": X[[2, 0, 3, 1]]},
        {"u": U.T, "t": np.meshgrid(T, X)[0], "x": np.meshgrid(T, X)[1]},
        {"u": U.ravel()[::-1], "t": np.repeat(T, 4)[::-1], "x": np.tile(X, 3)[::-1]},
        {"run": {"u": U.tolist(), "t": T, "x": X}, "title": "a run"},
        xr.DataArray(U.T, {"x": X, "time": T}),
        xr.Dataset({"u": (("a", "b"), U), "t": ("a", T), "x": ("b", X)}),
    ],
)
def test_layouts_give_the_same_samples(source):
    assert_is_u(read(source, LINE))


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w", **options) as file:
        for name, array in arrays.items():
            file[name] = array


def save_mat73(path):
    pairs = np.zeros(U.T.shape, [("real", float), ("imag", float)])
    pairs["real"] = U.T
    save_hdf5(path, {"u": pairs, "t": T[None], "x": X[None]}, userblock_size=512)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


DATASET = xr.Dataset({"u": (("t", "x"), U)}, {"t": T, "x": X})
SAVERS = {
    "a.npz": lambda path: np.savez(path, u=U, t=T, x=X, notes=np.array({"pickled": 1})),
    "a.MAT": lambda path: savemat(path, {"data": {"u": U.T, "t": T, "x": X}}, appendmat=False),
    "v73.mat": save_mat73,
    "a.h5": lambda path: save_hdf5(path, {"fields/u": U, "grid/t": T, "grid/x": X}),
    "a.nc": lambda path: DATASET.to_netcdf(path, engine="h5netcdf"),
    "classic.nc": lambda path: DATASET.to_netcdf(path, engine="scipy"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_formats_and_their_damaged_files(tmp_path, name):
    path = tmp_path / name
    SAVERS[name](path)
    assert_is_u(read(path, LINE))
    whole = path.read_bytes()
    for content in (b"", whole[:20], whole[: len(whole) // 2], b"t,x,u\n0,1,2\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"{name}: the file is (empty|damaged)"):
            read(path, LINE)


def test_tensors_without_coordinates_take_the_familys(tmp_path):
    import torch

    mask = torch.arange(32).reshape(2, 4, 4) % 3 == 0
    torch.save({"x": mask, "y": torch.arange(32.0).reshape(2, 4, 4)}, tmp_path / "a.pt")
    schema = Schema(("u",), ("x", "y"), steady=True, givens={"nu": ("x", "y")})
    options = ReadOptions(map=["nu=x", "u=y"])
    with pytest.raises(InputError, match="no array for the coordinate x or y"):
        read(tmp_path / "a.pt", schema, options)
    schema = replace(schema, default_coordinates=dict.fromkeys("xy", lambda n: np.arange(n) / n))
    data = read(tmp_path / "a.pt", schema, options)
    assert_array_equal(data.values["u"], np.arange(32).reshape(2, 16))
    assert_array_equal(data.given["nu"], mask.double())
    assert_array_equal(data.given["nu"].y, [0, 0.25, 0.5, 0.75])
    alone = read({"nu": mask}, schema)
    assert (alone.signals, alone.values, len(alone.points)) == (2, {}, 16)

    torch.save({"u": np.ma.masked_array([1])}, tmp_path / "object.pt")
    with pytest.raises(InputError, match="more than tensors"):
        read(tmp_path / "object.pt", schema)


def test_a_square_array_needs_axes_unless_it_is_written_as_documented():
    square = {"u": U[:, :3], "t": T, "x": X[:3]}
    with pytest.raises(InputError, match="--axes t,x or --axes x,t"):
        read(square, LINE)
    assert_array_equal(read(square, LINE, ReadOptions(axes="x,t")).values["u"][0], U[:, :3].T.ravel())
    assert_array_equal(read(square | {"u": U[None, :, :3]}, LINE).values["u"][0], U[:, :3].ravel())


def test_a_signal_axis_elsewhere_is_given_by_axes():
    source = {"u": np.stack([U.T] * 5, axis=-1), "t": T, "x": X}
    assert_is_u(read(source, LINE, ReadOptions(axes="x,t,signal")), signals=5)


def test_a_lattice_is_not_copied():
    u = np.stack([U, U])
    assert np.shares_memory(read({"u": u, "t": T, "x": X}, LINE).values["u"], u)


def test_scattered_points_and_one_sensor():
    data = read({"u": U, "t": T, "x": X, "y": np.array([5.0, 3, 4, 3]), "run": "a"}, PLANE)
    assert_array_equal(data.points, [[1, 5], [2, 3], [4, 4], [8, 3]])
    assert_array_equal(data.values["u"][0], U.ravel())
    sensor = read({"u": U[:, 1], "t": T, "x": 2.0}, LINE)
    assert (sensor.points.tolist(), sensor.values["u"].tolist()) == ([[2]], [[2, 52, 202]])


def test_open_axes_and_unobserved_fields():
    source = {"u": U[..., None] * [1, 2], "t": T, "x": X, "y": [0, 1]}
    data = read(source, Schema(("u", "v"), ("x",), open_axes=True))
    assert (data.axes, list(data.values)) == (("x", "y"), ["u"])
    assert "v not observed" in data.notes[1]


def test_dates_givens_deviations_and_gaps():
    days = np.datetime64("2020-02-28T00") + np.array([0, 12, 48])
    source = {"u": np.where(U == 52, np.nan, U), "t": days, "x": X, "q": [7, 8, 9], "sd": U / 10}
    data = read(source, replace(LINE, givens={"q": ("t",)}), ReadOptions(time_unit="days", std="sd"))
    assert_array_equal(data.times, T)
    assert data.given["q"].sel(t=0.5).values.tolist() == [8]
    assert_allclose(data.std["u"][0], U.ravel() / 10)
    assert "1 gap" in data.notes[0] and "t is in d from 2020-02-28" in data.notes[1]


def test_what_does_not_fit_as_truth_is_ignored():
    data = read({"u": U, "t": T, "x": X, "a": X, "k": X**2}, replace(LINE, unknowns={"a": (), "k": ("x",)}))
    assert list(data.truth) == ["k"]
    assert data.truth["k"].sel(k_x=4).values.tolist() == [16]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"u": np.where(U == 52, np.inf, U)}, {}, r"'u' at index \[1, 1\]: the value is infinite"),
        ({"u": U + 1j}, {}, "complex, but the family is real"),
        ({"u": U * np.nan}, {}, "every value of u is missing"),
        ({"u": U[:2]}, {}, r"shape \(2, 4\).*t has 3 values"),
        ({"u": np.ones((7, 3)), "x": T}, {}, "does not fit"),
        ({"u": np.array([{}])}, {}, "not a plain array of numbers"),
        ({"u": None, "p": U, "q": U}, {}, "no array for u.*--map u="),
        ({"x": None}, {}, "no array for the coordinate x"),
        ({"x": None, "p": X, "q": X}, {}, "x could be any of p, q"),
        ({"x": X * [1, np.nan, 1, 1]}, {}, r"'x' at index \[1\]"),
        ({"u": np.stack([U, U]), "y": [0, 1]}, {}, "vary along 'y'"),
        ({}, {"map": {"w": "u"}}, "the family has no 'w'"),
        ({"usol": U}, {"map": {"u": "usl"}}, "did you mean 'usol'"),
        ({}, {"axes": "t,q"}, "name each of t, x once"),
        ({}, {"axes": "x,t"}, "does not fit --axes x,t"),
    ],
)
def test_bad_arrays(change, options, message):
    source = {name: array for name, array in ({"u": U, "t": T, "x": X} | change).items() if array is not None}
    with pytest.raises(InputError, match=message):
        read(source, LINE, ReadOptions(**options))


@pytest.mark.parametrize("options", [{"map": ["u"]}, {"map": ["u@a=b"]}, {"rows": "9-2"}, {"time_unit": "moons"}])
def test_bad_options(options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        ReadOptions(**options)


def test_heavy_libraries_load_only_when_needed():
    script = (
        "import sys, pdedsl.data.options; assert not {'pandas', 'xarray'} & {*sys.modules};"
        "import pdedsl.data.read, pdedsl.data.output.write;"
        "assert not {'torch', 'h5py', 'openpyxl', 'scipy.io'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
