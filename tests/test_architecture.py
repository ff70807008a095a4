"""Imports run one way, and torch stays in its place."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "pdedsl"
ORDER = [
    "errors",
    "text",
    "progress",
    "language",
    "lowering",
    "codegen",
    "data",
    "solve",
    "synthetic",
    "estimate",
    "results",
    "learn",
    "report",
    "api",
    "cli",
]
MODULES = [path for path in sorted(ROOT.rglob("*.py")) if path.relative_to(ROOT).parts[0].removesuffix(".py") in ORDER]


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_from_those_before_it(package):
    paths = [path for path in MODULES if path.relative_to(ROOT).parts[0].removesuffix(".py") == package]
    assert paths
    for path in paths:
        tree = ast.parse(path.read_text(encoding="utf-8"))
        ours = {name.split(".")[1] for name in imported(ast.walk(tree)) if name.startswith("pdedsl.")}
        assert ours <= set(ORDER[: ORDER.index(package) + 1]), path
        loads_torch = any(name.partition(".")[0] == "torch" for name in imported(tree.body))
        assert not loads_torch or package == "learn" or path == ROOT / "solve" / "backends" / "gpu.py", path
