"""Derivatives of a solve: its tangent and its adjoint pass over the steps that it took."""
