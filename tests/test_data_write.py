import errno
import os

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from pdedsl.data.observations import Schema
from pdedsl.data.output import atomic
from pdedsl.data.output.atomic import atomic_folder, atomic_path
from pdedsl.data.output.write import SUFFIXES, check_output, write
from pdedsl.data.read import read
from pdedsl.errors import InputError


@pytest.mark.parametrize("signals", [1, 3])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip(tmp_path, suffix, signals):
    random, grid = np.random.default_rng(0).normal, np.arange(3) / 7
    cube = (signals, 3, 3)
    dataset = xr.Dataset(
        {
            "u": (("signal", "t", "x"), random(size=cube) + 1j * random(size=cube)),
            "file": (("signal", "t", "x"), np.where(np.eye(3), np.nan, random(size=cube))),
            "q": (("signal", "t"), random(size=cube[:2])),
            "a": ("signal", random(size=signals)),
            "s": (("signal", "s_x", "s_t"), random(size=cube)),
        },
        {"t": grid, "x": grid - 1, "s_x": grid, "s_t": 2 * grid},
    )
    write(dataset, tmp_path / f"a{suffix}")
    schema = Schema(("u", "file"), ("x",), False, ("u",), {"q": ("t",)}, {"a": (), "s": ("x", "t")})
    data = read(tmp_path / f"a{suffix}", schema)
    assert_array_equal(data.times, grid)
    for name in schema.fields:
        assert_array_equal(data.values[name].reshape(cube), dataset[name])
    xr.testing.assert_equal(data.given["q"], dataset["q"])
    xr.testing.assert_equal(data.truth["a"], dataset["a"])
    if not suffix.endswith("sv"):
        xr.testing.assert_equal(data.truth["s"], dataset["s"])
    assert os.listdir(tmp_path) == [f"a{suffix}"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_of_scattered_points(tmp_path, suffix):
    u = np.arange(24.0).reshape(2, 4, 3)
    coordinates = {"t": np.arange(4), "x": ("point", [0, 1, 2]), "y": ("point", [5, 6, 7])}
    write(xr.Dataset({"u": (("signal", "t", "point"), u)}, coordinates), tmp_path / f"a{suffix}")
    data = read(tmp_path / f"a{suffix}", Schema(("u",), ("x", "y")))
    assert data.points.tolist() == [[0, 5], [1, 6], [2, 7]]
    assert_array_equal(data.values["u"], u.reshape(2, -1))


def test_names_stay_text_in_csv(tmp_path):
    write(xr.Dataset({"=u": ("signal", [-1.5])}, {"signal": ["@sum(1)"]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "signal,'=u\n'@sum(1),-1.5\n"


def test_outputs_that_are_refused(tmp_path):
    (source := tmp_path / "in.csv").write_text("data")
    (tmp_path / "link.csv").symlink_to(source)
    (tmp_path / "folder.nc").mkdir()
    causes = {"a.xyz": "extension", "no/a.nc": "does not exist", "link.csv": "the input", "folder.nc": "not a file"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            check_output(tmp_path / name, [source, None])
    with pytest.raises(InputError, match="the input"):
        check_output(tmp_path, [source], suffixes=None)


def test_a_full_disk_keeps_the_old_file(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    mode = path.stat().st_mode
    with pytest.raises(InputError, match="a.csv: cannot write: No space"), atomic_path(path) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "full")
    assert (os.listdir(tmp_path), path.read_text()) == (["a.csv"], "old")
    with atomic_path(path) as draft:
        draft.write_text(draft.suffix)
    assert (path.read_text(), path.stat().st_mode) == (".csv", mode)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    model = tmp_path / "model"
    for name in ("first", "second"):
        with atomic_folder(model) as draft:
            (draft / name).write_text(name)
    with pytest.raises(KeyboardInterrupt), atomic_folder(model) as draft:
        (draft / "third").write_text("half")
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), os.listdir(model)) == (["model"], ["second"])
