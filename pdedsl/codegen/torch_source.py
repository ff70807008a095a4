"""Prints a scheme as torch functions: the rate, the residual and a differentiable FTCS solver."""

from __future__ import annotations

from functools import lru_cache
from types import ModuleType

import sympy as sp

from pdedsl.codegen.cache import load_source
from pdedsl.codegen.hoisting import hoist
from pdedsl.codegen.printer import Printer, identifier, indent, with_definitions
from pdedsl.language.calculus import TIME, Apply
from pdedsl.lowering.closures import Closure
from pdedsl.lowering.scheme import Scheme
from pdedsl.lowering.stencils import Local, Tap
from pdedsl.lowering.sums import Sum

_HEADER = '''"""Torch kernels printed by pdedsl.

`fields` maps each of STATES to a tensor (signal, ..., *grid). `coefficients` maps a constant to a number or a tensor
(signal,), and a function to a callable on tensors, which gets `orders=` where it is differentiated.
"""

import math

import torch

STATES = {states!a}
# Each axis's ends, and how many more nodes than intervals it has.
AXES = {axes!r}
CENTRED = {centred!r}
'''

_FOOTER = '''

def as_tensor(value, example):
    """A number is made on the device, which spares a GPU the wait for a copy."""
    if isinstance(value, (int, float)):
        return example.new_full((), value)
    return torch.as_tensor(value, dtype=example.dtype, device=example.device)

def residual(fields, times, coefficients):
    """The forward difference in time less the rate, for fields (signal, frame, *grid) at `times` (frame,)."""
    times = times.reshape(*times.shape, *[1] * len(AXES))
    frame = -len(AXES) - 1
    earlier = {name: u.narrow(frame, 0, u.shape[frame] - 1) for name, u in fields.items()}
    rates = rhs(earlier, times.narrow(frame, 0, times.shape[frame] - 1), coefficients)
    steps = times.diff(dim=frame)
    changes = {name: 0 if name in STEADY else fields[name].diff(dim=frame).div_(steps) for name in STATES}
    return {name: changes[name] - rates[name] for name in STATES}


def solve(start, times, coefficients, step):
    """FTCS from `start` (signal, *grid) at times[0], in steps of at most `step`. Gives (signal, frame, *grid)."""
    times = [float(t) for t in times]
    state, frames = start, [on_nodes(start, times[0], coefficients)]
    for begin, end in zip(times[:-1], times[1:], strict=True):
        count = max(1, math.ceil((end - begin) / step * (1 - 1e-6)))
        dt = (end - begin) / count
        for k in range(count):
            rates = rhs(state, begin + k * dt, coefficients)
            state = {name: state[name] + dt * rates[name] for name in STATES}
        frames.append(on_nodes(state, end, coefficients))
    return {name: torch.stack([frame[name] for frame in frames], dim=1) for name in STATES}
'''


def torch_module(scheme: Scheme) -> ModuleType:
    return load_source(torch_source(scheme))


@lru_cache(maxsize=64)
def torch_source(scheme: Scheme) -> str:
    return _Writer(scheme).write()


class _Writer:
    def __init__(self, scheme: Scheme) -> None:
        self.scheme, self.system = scheme, scheme.system
        self.axes = range(len(scheme.ghosts))
        self.coordinates = [axis.symbol for axis in self.system.axes]
        self.variables = [identifier("u", name) for name in self.system.parts]
        self.states = self.system.parts[: len(self.system.parts) - len(scheme.readings)]
        self.padded = "".join(f"{variable}, " for variable in self.variables).strip()
        self.fields = "with_readings(fields, t, coefficients)" if scheme.readings else "fields"

    def leaf(self, node: sp.Expr, printer: Printer) -> str:
        if isinstance(node, Apply):
            arguments = ", ".join(map(printer.doprint, node.arguments))
            return f"coefficients[{node.function!a}]({arguments}{f', orders={node.orders}' * any(node.orders)})"
        if node == TIME:
            return "t"
        return f"x{self.coordinates.index(node)}" if node in self.coordinates else identifier("c", node.name)

    def inner_leaf(self, node: sp.Expr, printer: Printer) -> str:
        if not isinstance(node, Tap):
            return self.leaf(node, printer)
        spans = [f"{g + k or ''}:{k - g or ''}" for g, k in zip(self.scheme.ghosts, node.offset, strict=True)]
        return f"{identifier('u', node.state)}[..., {', '.join(spans)}]"

    def write(self) -> str:
        system, printer = self.system, Printer("torch", self.inner_leaf)
        axes = [(*axis.ends, int(not axis.centred and not axis.periodic)) for axis in system.axes]
        lines = [_HEADER.format(states=self.states, axes=axes, centred=[axis.centred for axis in system.axes]).rstrip()]
        lines += [f"STEADY = {tuple(state.name for state in system.states if state.algebraic)!a}", "", ""]
        names, every = self.padded, self.scheme.ghosts
        inner = ", ".join(f"{ghosts}:-{ghosts}" for ghosts in every)
        pad = [f"{variable} = fields[{name!a}]" for variable, name in zip(self.variables, system.parts, strict=True)]
        pad += [line for axis in self.axes for line in self.pad(axis)]
        rates = [f"rate{k}" for k in range(len(self.states))]
        # Small factors are multiplied with each other before they meet the large tensors.
        hoisted: dict[sp.Expr, Local] = {}
        values = [hoist(rate, hoisted) for rate in self.scheme.rates[: len(rates)]]
        body = [f"{names} = pad({self.fields}, t, coefficients)"]
        body += printer.assign([symbol.name for symbol in hoisted.values()], list(hoisted)) + printer.assign(
            rates, values
        )
        for k, (name, value) in enumerate(zip(self.states, self.scheme.rates, strict=False)):
            body += [f"rate{k} = rate{k} + torch.zeros_like(example)"] * (not value.has(Tap))
            for closure in (closure for closure in self.scheme.closures if name in closure.pinned):
                end = f"torch.full((1,), {f'n{closure.axis} - 1' if closure.side else 0}, device=example.device)"
                body.append(f"rate{k} = rate{k}.index_fill({closure.axis - len(every)}, {end}, 0.0)")
        body.append(
            f"return {{{', '.join(f'{name!a}: {rate}' for name, rate in zip(self.states, rates, strict=True))}}}"
        )
        lines += self.function(
            "pad", "Each state with the ghost nodes that its boundary conditions imply.", [*pad, f"return {names}"]
        )
        lines += self.function("rhs", "Each state's rate of change; 0 at a node that a boundary condition sets.", body)
        nodes = f"return {{name: u[..., {inner}] for name, u in zip(STATES, pad({self.fields}, t, coefficients))}}"
        lines += self.function("on_nodes", "The fields, with the nodes on the boundary set by its conditions.", [nodes])
        return "\n".join((lines + self.readings() + self.measure())[:-1]) + _FOOTER

    def readings(self) -> list[str]:
        if not (readings := self.scheme.readings):
            return []
        body = [f"fields = fields | dict.fromkeys({[entry.name for entry in readings]!a}, torch.zeros_like(example))"]
        body += ["# A condition may need a reading, and another reading that condition's ghosts.", "for _ in range(2):"]
        for entry in readings:
            steps = [f"{self.padded} = pad(fields, t, coefficients)", *self.total(entry)]
            body += indent([*steps, f"fields[{entry.name!a}] = term.expand_as(example)"])
        return self.function(
            "with_readings", "With each value at a place, and each integral.", [*body, "return fields"]
        )

    def measure(self) -> list[str]:
        if not self.scheme.outputs:
            return []
        body = [f"{self.padded} = pad({self.fields}, t, coefficients)", "found = {}"]
        for entry in self.scheme.outputs:
            body += [*self.total(entry), f"found[{entry.name!a}] = term"]
            body.append(f"{identifier('u', entry.name)} = {self.with_ghosts('term.expand_as(example)')}")
        purpose = "The measured definitions, with a length of 1 along each axis that they do not vary along."
        return self.function("measure", purpose, [*body, "return found"])

    def with_ghosts(self, value: str) -> str:
        return f"torch.nn.functional.pad({value}, {[g for g in reversed(self.scheme.ghosts) for _ in range(2)]})"

    def total(self, entry: Sum) -> list[str]:
        lines = [*Printer("torch", self.inner_leaf).assign(["term"], [entry.term]), "term = term + 0 * example"]
        for dim, span in enumerate(entry.spans, -len(self.axes)):
            taken = {
                "all": f"sum({dim}, keepdim=True)",
                "first": f"narrow({dim}, 0, 1)",
                "last": f"narrow({dim}, -1, 1)",
            }
            lines += [f"term = term.{taken[span]}"] if span in taken else []
        return lines

    def function(self, name: str, purpose: str, body: list[str]) -> list[str]:
        """Adds the lines that define what the body uses."""
        known = {"example": "fields[STATES[0]]"}
        known["like"] = "lambda value: as_tensor(value, example)"
        for k in self.axes:
            known[f"n{k}"] = f"example.shape[{k - len(self.axes)}]"
            known[f"low{k}"], known[f"high{k}"] = f"AXES[{k}][0]", f"AXES[{k}][1]"
            known[f"spacing{k}"] = f"(high{k} - low{k}) / (n{k} - AXES[{k}][2])"
            steps = f"torch.arange(n{k}, dtype=example.dtype, device=example.device) + 0.5 * CENTRED[{k}]"
            shape = f"*[1] * (example.ndim - {len(self.axes) - k}), -1{', 1' * (len(self.axes) - 1 - k)}"
            known[f"x{k}"] = f"(low{k} + spacing{k} * ({steps})).reshape({shape})"
        for constant in self.system.constants:
            known[identifier("c", constant)] = (
                f"like(coefficients[{constant!a}]).reshape(-1, *[1] * (example.ndim - 1))"
            )
        if not self.system.autonomous:
            body = ["t = like(t)", *body]
        body = with_definitions(known, body)
        return [f"def {name}(fields, t, coefficients):", *indent([f'"""{purpose}"""', *body]), "", ""]

    def pad(self, axis: int) -> list[str]:
        dim, ghosts = axis - len(self.axes), self.scheme.ghosts[axis]
        closures = [closure for closure in self.scheme.closures if closure.axis == axis]
        lines = [line for closure in closures for line in self.closure(closure)]
        for variable, name in zip(self.variables, self.system.parts, strict=True):
            pieces = [
                f"{variable}.narrow({dim}, n{axis} - {ghosts}, {ghosts})",
                variable,
                f"{variable}.narrow({dim}, 0, {ghosts})",
            ]
            if closures:
                low, high = ([_fill(c, tap) for tap, _ in c.fills if tap.state == name] for c in closures)
                kept = f"{variable}.narrow({dim}, {len(low) - ghosts}, n{axis} - {len(low + high) - 2 * ghosts})"
                pieces = [*reversed(low), kept if len(low + high) > 2 * ghosts else variable, *high]
            lines.append(f"{variable} = torch.cat([{', '.join(pieces)}], {dim})")
        if any(
            value.has(self.coordinates[axis]) for c in self.scheme.closures if c.axis > axis for _, value in c.update
        ):
            beyond = f"torch.arange(-{ghosts}, n{axis} + {ghosts}, device=example.device)"
            position = (
                f"(low{axis} + spacing{axis} * (like({beyond}) + 0.5 * CENTRED[{axis}])).clamp(low{axis}, high{axis})"
            )
            lines.append(f"x{axis} = {position}.reshape(*x{axis}.shape[:{dim}], -1{', 1' * (-dim - 1)})")
        return lines

    def closure(self, closure: Closure) -> list[str]:
        dim = closure.axis - len(self.axes)

        def leaf(node: sp.Expr, printer: Printer) -> str:
            if not isinstance(node, Tap):
                return self.leaf(node, printer)
            return f"{identifier('u', node.state)}.narrow({dim}, {node.offset[closure.axis] - closure.side}, 1)"

        printer = Printer("torch", leaf)
        lines = printer.solve_closure(closure)
        # A ghost that no state enters is a bare number, and must take the shape of the end.
        shapeless = {ghost for ghost, value in closure.update if not value.has(Tap) and closure.iterations == 1}
        for tap, value in closure.fills:
            zeros = f" + torch.zeros_like({identifier('u', tap.state)}.narrow({dim}, 0, 1))"
            lines.append(f"{_fill(closure, tap)} = {printer.doprint(value)}{zeros * (value.free_symbols <= shapeless)}")
        return lines


def _fill(closure: Closure, tap: Tap) -> str:
    return identifier(f"{('low', 'high')[closure.side]}_end{abs(tap.offset[closure.axis])}", tap.state)
