"""The experiments of docs/recipes.md, with data that owe nothing to pdedsl."""

from laboratory.experiments import RECIPES, draw

__all__ = ["RECIPES", "draw"]
