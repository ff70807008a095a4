"""A small network learns an unknown reaction through the solver, by torch's own optimiser."""

import torch

import pdedsl

FAMILY = """
u_t = D*u_xx + f(u)
x in [0, 1], 48 cells
t in [0, 1], 11 frames
no flux on boundary
unknown D, f(u)
simulate:
  D = 0.01
  f(u) = 3*u*(1 - u)
  u ~ gp(length=0.15, min=0, max=1)
"""
data = pdedsl.simulate(FAMILY, n=8)
u, times = torch.tensor(data["u"].values), data["t"].values

torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)).double()
log_D = torch.tensor(-3.0, dtype=torch.float64, requires_grad=True)
solve = pdedsl.solver(FAMILY)
optimiser = torch.optim.LBFGS([log_D, *network.parameters()], max_iter=100, line_search_fn="strong_wolfe")


def reaction(values):
    return network(values[..., None])[..., 0]


def loss():
    optimiser.zero_grad()
    found = solve({"u": u[:, 0]}, times, {"D": log_D.exp(), "f": reaction})
    squares = (found["u"] - u).square().sum()
    squares.backward()
    return squares


optimiser.step(loss)
with torch.no_grad():
    print(f"D = {log_D.exp():.3f}, f(0.5) = {reaction(torch.tensor(0.5).double()):.2f}; the truth is 0.010 and 0.75")
