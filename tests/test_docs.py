"""Runs the manual's `sh` and `python` blocks, and the examples."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import pdedsl
from pdedsl.cli.main import app

ROOT = Path(__file__).parents[1]
BLOCKS = re.compile(r"^```(sh|python|pde)(?: (\S+))?\n(.*?)^```", re.S | re.M)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCKS.search(page.read_text(encoding="utf-8"))
]


@pytest.fixture(autouse=True)
def small_defaults(monkeypatch):
    monkeypatch.setattr("pdedsl.api.splitting._MOST_SIGNALS", (40, 16))
    monkeypatch.setattr("pdedsl.api.steady_training._MOST_SIGNALS", 16)
    monkeypatch.setattr("pdedsl.learn.steady.training._DEFAULT_STEPS", 10)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("families", "examples"):
        shutil.copytree(ROOT / folder, folder)
    for kind, name, body in BLOCKS.findall(page.read_text(encoding="utf-8")):
        if kind == "pde":
            Path(name).write_text(body)
            pdedsl.check(name)
        elif kind == "python":
            exec(body, {})
        for line in body.splitlines() if kind == "sh" else ():
            program, *arguments = shlex.split(line.removeprefix("./run "), comments=True)
            if program != "pytest":
                done = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert program == "pdedsl" and done.exit_code == 0 and done.stdout, line


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("burgers", ["40"], r"a +1\.[23]"),
        ("darcy", ["0.01"], r"relative error of nu: [0-3]\.\d%"),
        ("laboratory", [], r"ok.*\n +D +3[45]\."),
        ("network_in_the_solver", [], r"D = 0\.010, f\(0\.5\) = 0\.7[456];"),
        ("new_physics", [], r"uptake\(c\) +0\.(79|80)\d\*c"),
        ("own_torch_loop", [], r"'a': 1\.2, 'b': -0\.4, 'c': 0\.3"),
    ],
)
def test_an_example_finds_its_answer(name, arguments, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(expected, capsys.readouterr().out)
