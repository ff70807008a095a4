"""Runs the manual's `sh` and `python` blocks, and the examples."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pdedsl.cli.main import app

ROOT = Path(__file__).parents[1]
BLOCKS = re.compile(r"^```(sh|python|pde)(?: (\S+))?\n(.*?)^```", re.S | re.M)
PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if BLOCKS.search(page.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, name, body in BLOCKS.findall(page.read_text(encoding="utf-8")):
        if kind == "pde":
            Path(name).write_text(body)
        elif kind == "python":
            exec(body, {})
        for line in body.splitlines() if kind == "sh" else ():
            done = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
            assert done.exit_code == 0 and done.stdout, line


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("burgers", ["40"], r"a +1\.[23]"),
        ("laboratory", [], r"ok.*\n +D +3[45]\."),
        ("new_physics", [], r"uptake\(c\) +0\.(79|80)\d\*c"),
        ("own_torch_loop", [], r"'a': 1\.2, 'b': -0\.4, 'c': 0\.3"),
    ],
)
def test_an_example_finds_its_answer(name, arguments, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(expected, capsys.readouterr().out)
