"""Write a PDE family as text; get its coefficients, intervals and a forecast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pdedsl.errors import InputError, PdedslError

if TYPE_CHECKING:
    from pdedsl.api.checking import check, families
    from pdedsl.api.comparing import compare
    from pdedsl.api.fitting import fit
    from pdedsl.api.plotting import plot
    from pdedsl.api.predicting import evaluate, predict
    from pdedsl.api.showing import kernels, show, solver
    from pdedsl.api.simulating import simulate
    from pdedsl.api.training import train
    from pdedsl.learn.linear_solve import LinearSolve
    from pdedsl.learn.store import load_model

# Each name loads on first use, so that `pdedsl check` waits for neither torch nor numba.
_HOMES = {
    "check": "api.checking",
    "families": "api.checking",
    "compare": "api.comparing",
    "fit": "api.fitting",
    "plot": "api.plotting",
    "evaluate": "api.predicting",
    "predict": "api.predicting",
    "kernels": "api.showing",
    "show": "api.showing",
    "solver": "api.showing",
    "simulate": "api.simulating",
    "train": "api.training",
    "LinearSolve": "learn.linear_solve",
    "load_model": "learn.store",
}
__all__ = [
    "InputError", "LinearSolve", "PdedslError", "check", "compare", "evaluate", "families", "fit", "kernels",
    "load_model", "plot", "predict", "show", "simulate", "solver", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pdedsl' has no attribute '{name}'")
    return getattr(import_module(f"pdedsl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
