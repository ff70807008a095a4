"""Which axis of an array is the signal, the time and each direction of space."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from pdedsl.data.arrays.array_files import Stored
from pdedsl.data.names import is_axis_name
from pdedsl.data.observations import Schema
from pdedsl.errors import InputError

# The coordinates that run along one axis of an array: one on a lattice, several for scattered points or samples,
# and none for the signal axis.
Along = tuple[str, ...]
Layout = tuple[Along, ...]


@dataclass(frozen=True)
class Coordinate:
    """A vector, with the name of its dimension or its axis in a meshgrid (from the last) where the file tells."""

    values: np.ndarray
    dim: str | int | None = None


@dataclass(frozen=True)
class Arranger:
    """Lays out arrays over `wanted`, the coordinates in the documented order."""

    wanted: tuple[str, ...]
    found: Mapping[str, Coordinate]
    schema: Schema
    order: tuple[str, ...] = ()

    def vector(self, name: str, length: int) -> np.ndarray | None:
        """The file's coordinate, else the family's, if it has this length."""
        if name in self.found:
            return self.found[name].values if len(self.found[name].values) == length else None
        default = self.schema.default_coordinates.get(name)
        return default(length) if default else None

    def layout(self, label: str, array: Stored, own_name: bool) -> Layout:
        shape = array.values.shape
        layouts = self.fitting(array)
        if len(layouts) == 1:
            return layouts[0]
        if not layouts:
            raise self._misfit(label, shape)
        documented = layouts[0] if _names(layouts[0]) == [n for n in self.wanted if n in _names(layouts[0])] else None
        has_signal = len(shape) > len(self.wanted)
        time_is_told = all(layout[0] == ("t",) for layout in layouts)
        if (
            documented
            and (own_name or not self.found)
            and (has_signal or time_is_told or (own_name and self.schema.steady))
        ):
            return documented
        choices = " or ".join(f"--axes {spelling(layout)}" for layout in layouts[:6])
        raise InputError(
            f"array {label!r} has shape {shape}, which does not tell the order of its axes; give {choices}"
        )

    def fitting(self, array: Stored) -> list[Layout]:
        """The layouts that the array could have, the documented one first."""
        shape = array.values.shape
        labelled = self._labelled(array)
        if self.order:
            asked = self._asked(len(shape), labelled)
            return [asked] if asked is not None and self._fits(asked, shape) else []
        if labelled is not None:
            return [labelled] if self._fits(labelled, shape) else []
        # Axes of length 1 come and go as files are saved, so they take no part.
        long = [axis for axis, length in enumerate(shape) if length != 1]
        for groups in self._groupings():
            groups = tuple(group for group in groups if any(self._varies(name) for name in group))
            if len(long) - len(groups) not in (0, 1):
                continue
            layouts = []
            for order in permutations(groups):
                placed = dict(zip(long[len(long) - len(groups) :], order, strict=True))
                layouts.append(tuple(placed.get(axis, ()) for axis in range(len(shape))))
            if layouts := [layout for layout in layouts if self._fits(layout, shape)]:
                return layouts
        return []

    def arranged(self, values: np.ndarray, layout: Layout) -> np.ndarray:
        """A view with the signal first, then each group of coordinates in the documented order."""
        rank = [self.wanted.index(group[0]) if group else -1 for group in layout]
        lengths = [values.shape[axis] for axis in np.argsort(rank) if layout[axis]]
        return values.transpose(np.argsort(rank, kind="stable")).reshape(-1, *lengths)

    def vectors(self, shape: Sequence[int], layout: Layout) -> dict[str, np.ndarray]:
        lengths = {name: length for group, length in zip(layout, shape, strict=True) for name in group}
        return {name: np.asarray(self.vector(name, lengths.get(name, 1))) for name in self.wanted}

    def _groupings(self) -> list[Layout]:
        space = tuple(name for name in self.wanted if name != "t" and self._varies(name))
        time = ("t",) if "t" in self.wanted else ()
        lattice: Layout = tuple((name,) for name in self.wanted)
        if not space or not all(name in self.found for name in self.wanted):
            return [lattice]
        vectors = {name: self.found[name].values for name in time + space}
        points: list[Layout] = [(time, space) if time else (space,)] if len(space) > 1 else []
        if any(len(np.unique(vectors[name])) < len(vectors[name]) for name in space):
            return [*points, lattice, (time + space,)]
        # Coordinates that all ascend are a lattice's; to pair them all up would hide an array of the wrong shape.
        if all(map(monotonic, vectors.values())):
            return [lattice, *(points if time else [])]
        return [lattice, *points, (time + space,)]

    def _varies(self, name: str) -> bool:
        return name not in self.found or len(self.found[name].values) > 1

    def _labelled(self, array: Stored) -> Layout | None:
        """The layout that dimension names or meshgrids give, if they give all of it."""
        count = array.values.ndim
        axis_of: dict[str, int] = {}
        for name in self.wanted:
            dim = self.found[name].dim if name in self.found else name
            if isinstance(dim, int) and -dim <= count:
                axis_of[name] = count + dim
            elif dim in array.dims or name in array.dims:
                axis_of[name] = array.dims.index(dim if dim in array.dims else name)
            elif self._varies(name):
                return None
        layout = tuple(tuple(name for name in axis_of if axis_of[name] == axis) for axis in range(count))
        for axis, dim in enumerate(array.dims):
            if not layout[axis] and array.values.shape[axis] > 1 and is_axis_name(dim) and not self.order:
                raise lost_axis(dim, layout)
        return layout

    def _asked(self, count: int, labelled: Layout | None) -> Layout | None:
        space = tuple(name for name in self.wanted if name != "t")
        meaning = {"signal": (), "point": space, "sample": self.wanted} | {name: (name,) for name in self.wanted}
        layout = tuple(meaning.get(word, ("?",)) for word in self.order)
        names = _names(layout)
        if "?" in names or len(set(names)) < len(names) or any(self._varies(n) for n in {*self.wanted} - {*names}):
            raise InputError(
                f"--axes {','.join(self.order)}: name each of {', '.join(self.wanted)} once, in the array's order, "
                "and signal if there is such an axis"
            )
        if len(layout) == count - 1 and () not in layout:
            layout = ((), *layout)
        if labelled is not None and layout != labelled:
            raise InputError(f"--axes {','.join(self.order)}: the file itself gives the order {spelling(labelled)}")
        return layout if len(layout) == count else None

    def _fits(self, layout: Layout, shape: Sequence[int]) -> bool:
        axes = list(zip(layout, shape, strict=True))
        return sum(not group and length > 1 for group, length in axes) <= 1 and all(
            self.vector(name, length) is not None for group, length in axes for name in group
        )

    def _misfit(self, label: str, shape: tuple[int, ...]) -> InputError:
        known = [f"{name} has {len(self.found[name].values)} values" for name in self.wanted if name in self.found]
        if absent := [name for name in self.wanted if name not in self.found]:
            return InputError(
                f"no array for the coordinate {' or '.join(absent)}, and the family declares no grid that fits "
                f"{label!r} of shape {shape}; name it with --map {absent[0]}=NAME, or declare its range and count"
            )
        expected = f"--axes {','.join(self.order)}" if self.order else f"([signal,] {', '.join(self.wanted)})"
        return InputError(
            f"array {label!r} has shape {shape}, which does not fit {expected}: {', '.join(known)}; "
            "--axes gives another order"
        )


def lost_axis(name: str, layout: Layout) -> InputError:
    hint = f"if it tells signals apart, give --axes {spelling(layout)}"
    return InputError(f"the data vary along {name!r}, which is not an axis of the family; {hint}")


def monotonic(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def spelling(layout: Layout) -> str:
    """As `--axes` takes it."""
    return ",".join("signal" if not g else g[0] if len(g) == 1 else "sample" if "t" in g else "point" for g in layout)


def _names(layout: Layout) -> list[str]:
    return [name for group in layout for name in group]
