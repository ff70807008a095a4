"""The generated residual, forward and backward, beside the same one written by hand in eager torch."""

from functools import partial

import torch

import pdedsl
from timing import seconds, show


def by_hand(fields, times, coefficients):
    (a, b, c), u = (value[:, None, None] for value in coefficients.values()), fields["u"]
    now = u[:, :-1]
    padded = torch.cat([-now[..., :1], now, -now[..., -1:]], -1)
    u_x, u_xx = padded[..., 2:] - padded[..., :-2], 4 * (padded[..., 2:] - 2 * now + padded[..., :-2])
    return {"u": (u[:, 1:] - now) / 0.05 - (a * u_xx + b * u_x + c)}


def both_ways(residual, arguments, gradient):
    residual(*arguments)["u"].backward(gradient)


if __name__ == "__main__":
    for signals in (128, 1280):
        u, times = torch.randn(signals, 20, 40, dtype=torch.float64), 0.05 * torch.arange(20.0, dtype=torch.float64)
        arguments = ({"u": u}, times, {name: torch.rand(signals, dtype=u.dtype, requires_grad=True) for name in "abc"})
        gradient = torch.randn_like(u[:, 1:]).contiguous()
        theirs = seconds(partial(both_ways, by_hand, arguments, gradient), 100)
        for fused in (False, True):
            torch.compiler.reset()
            residual = pdedsl.kernels("constant", fused=fused).residual
            torch.testing.assert_close(residual(*arguments), by_hand(*arguments))
            ours = seconds(partial(both_ways, residual, arguments, gradient), 100)
            show(f"{signals:,} patches, {'fused' if fused else 'eager'}", ours, "eager torch by hand", theirs)
