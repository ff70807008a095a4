"""Prints the loops that fill a `Sum` into its own array among the states, ghosts and all."""

from __future__ import annotations

from collections.abc import Sequence

from pdedsl.codegen.printer import indent
from pdedsl.lowering.scheme import Scheme
from pdedsl.lowering.sums import Sum


def sum_lines(scheme: Scheme, entry: Sum, term: Sequence[str]) -> list[str]:
    """`term` are the lines that set `term` at the node j."""
    axes, ghosts = range(len(entry.spans)), scheme.ghosts
    padded = [f"-{ghosts[k]}, n{k} + {ghosts[k]}" for k in axes]
    is_kept = [span == "each" for span in entry.spans]

    def index(places: Sequence[str]) -> str:
        return "".join(f"({place} + {ghosts[k]})*stride{k} + " for k, place in enumerate(places)) + "lane"

    def own(places: Sequence[str]) -> str:
        return f"u[{scheme.inputs.index(entry.name)}*volume + {index(places)}]"

    def loop(ranges: Sequence[str], body: Sequence[str]) -> list[str]:
        heads = [*(f"for i{k} in range({span}):" for k, span in enumerate(ranges)), "for lane in range(lanes):"]
        return [
            *(line for depth, head in enumerate(heads) for line in indent([head], depth)),
            *indent(body, len(heads)),
        ]

    node = [f"i{k}" for k in axes]
    total = own([f"i{k}" if is_kept[k] else "0" for k in axes])
    read = [{"first": "1", "last": f"n{k} - 1, n{k}"}.get(span, f"n{k}") for k, span in enumerate(entry.spans)]
    places = [f"x{k} = first{k} + i{k}*spacing{k}" for k in axes]
    lines = loop([f"n{k}" if is_kept[k] else "1" for k in axes], [f"{total} = 0.0"])
    lines += loop(read, [*places, f"j = {index(node)}", *term, f"{total} += term"])
    if not all(is_kept):
        lines += loop([f"n{k}" if is_kept[k] else padded[k] for k in axes], [f"{own(node)} = {total}"])
    for k in (k for k in axes if is_kept[k]):

        def at(place: str, k: int = k) -> str:
            return own([*node[:k], place, *node[k + 1 :]])

        low, high = (
            [at(f"{first} {way} (i{k} + 1 - {n})") for n in range(4)] for first, way in (("0", "-"), (f"n{k} - 1", "+"))
        )
        if scheme.system.axes[k].periodic:
            body = [f"{low[0]} = {at(f'n{k} - 1 - i{k}')}", f"{high[0]} = {at(f'i{k}')}"]
        else:
            body = [f"{ghost} = 3.0*({near} - {next_}) + {far}" for ghost, near, next_, far in (low, high)]
        lines += loop([*padded[:k], str(ghosts[k]), *padded[k + 1 :]], body)
    return lines
