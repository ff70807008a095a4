"""Compiled time steppers, and the times at which steps must end. Each calls a family's kernels by address."""
