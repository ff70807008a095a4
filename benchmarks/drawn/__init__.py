"""Whole inverse problems, drawn from a seed and solved without pdedsl. `calibration.py` fits them."""

from drawn.problem import PARTS, Problem, draw
from drawn.report import describe, report, summarise
from drawn.scoring import judge

__all__ = ["PARTS", "Problem", "describe", "draw", "judge", "report", "summarise"]
