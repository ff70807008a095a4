"""Prints the loops that fill a `Sum` into its own array among the states, ghosts and all, and their adjoint."""

from __future__ import annotations

from collections.abc import Sequence

from pdedsl.codegen.printer import indent
from pdedsl.lowering.scheme import Scheme
from pdedsl.lowering.sums import Sum


class SumLoops:
    def __init__(self, scheme: Scheme, entry: Sum) -> None:
        self.scheme, self.entry, axes = scheme, entry, range(len(entry.spans))
        self.padded = [f"-{ghosts}, n{k} + {ghosts}" for k, ghosts in enumerate(scheme.ghosts)]
        self.kept, self.node = [k for k in axes if entry.spans[k] == "each"], [f"i{k}" for k in axes]
        self.total = self._own([f"i{k}" if k in self.kept else "0" for k in axes])
        self.clear = _loop([f"n{k}" if k in self.kept else "1" for k in axes], [f"{self.total} = 0.0"])

    def forward(self, term: Sequence[str]) -> list[str]:
        """`term` are the lines that set `term` at the node j."""
        lines = self.clear + self._over_terms([*term, f"{self.total} += term"])
        lines += self._over_copies([f"{self._own(self.node)} = {self.total}"])
        for k in self.kept:
            fills = [f"{ghost} = {' + '.join(f'{w}*{at}' for w, at in terms)}" for ghost, terms in self._ghosts(k)]
            lines += _loop([*self.padded[:k], str(self.scheme.ghosts[k]), *self.padded[k + 1 :]], fills)
        return lines

    def backward(self, term: Sequence[str]) -> list[str]:
        """`term` are the lines that hand the weight `term` on from the node j."""
        lines = []
        for k in reversed(self.kept):
            body = []
            for ghost, terms in self._ghosts(k):
                body += [*(f"{at} += {w}*{ghost}" for w, at in terms), f"{ghost} = 0.0"]
            lines += _loop([*self.padded[:k], f"{self.scheme.ghosts[k] - 1}, -1, -1", *self.padded[k + 1 :]], body)
        own = self._own(self.node)
        lines += self._over_copies([f"term = {own}", f"{own} = 0.0", f"{self.total} += term"])
        return lines + self._over_terms([f"term = {self.total}", *term]) + self.clear

    def _index(self, places: Sequence[str]) -> str:
        return "".join(f"({place} + {self.scheme.ghosts[k]})*stride{k} + " for k, place in enumerate(places)) + "lane"

    def _own(self, places: Sequence[str]) -> str:
        return f"u[{self.scheme.inputs.index(self.entry.name)}*volume + {self._index(places)}]"

    def _over_terms(self, body: Sequence[str]) -> list[str]:
        spans = list(enumerate(self.entry.spans))
        read = [{"first": "1", "last": f"n{k} - 1, n{k}"}.get(span, f"n{k}") for k, span in spans]
        places = [f"x{k} = first{k} + i{k}*spacing{k}" for k, _ in spans]
        return _loop(read, [*places, f"j = {self._index(self.node)}", *body])

    def _over_copies(self, body: Sequence[str]) -> list[str]:
        ranges = [f"n{k}" if k in self.kept else whole for k, whole in enumerate(self.padded)]
        return _loop(ranges, body) if len(self.kept) < len(ranges) else []

    def _ghosts(self, k: int) -> list[tuple[str, list[tuple[float, str]]]]:
        """At each end of an axis that it varies along: ghost i, and the weights of the places that it is set from."""

        def at(place: str) -> str:
            return self._own([*self.node[:k], place, *self.node[k + 1 :]])

        low, high = (
            [at(f"{first} {way} (i{k} + 1 - {n})") for n in range(4)] for first, way in (("0", "-"), (f"n{k} - 1", "+"))
        )
        if self.scheme.system.axes[k].periodic:
            return [(low[0], [(1.0, at(f"n{k} - 1 - i{k}"))]), (high[0], [(1.0, at(f"i{k}"))])]
        return [(ghost, list(zip((3.0, -3.0, 1.0), inward, strict=True))) for ghost, *inward in (low, high)]


def _loop(ranges: Sequence[str], body: Sequence[str]) -> list[str]:
    heads = [*(f"for i{k} in range({span}):" for k, span in enumerate(ranges)), "for lane in range(lanes):"]
    return [*(line for depth, head in enumerate(heads) for line in indent([head], depth)), *indent(body, len(heads))]
