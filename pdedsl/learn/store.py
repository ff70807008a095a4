"""A trained model and its folder: model.json, family.pde and weights.safetensors. Nothing in it is a pickle."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import numpy as safetensors

from pdedsl.data.output.atomic import atomic_folder
from pdedsl.data.output.write import check_output
from pdedsl.errors import InputError
from pdedsl.language.checker import check_family
from pdedsl.language.family import Family
from pdedsl.language.source import Context, Source
from pdedsl.text import Tabular, jsonable

FORMAT_VERSION = 2
_FILES = {"model.json", "family.pde", "weights.safetensors", "summary.png"}


@dataclass(frozen=True)
class Model(Tabular):
    """`family` is completed as it was for training. What `settings` and `arrays` hold is up to the method."""

    family: Family = field(repr=False)
    method: str
    settings: Mapping[str, Any] = field(repr=False)
    arrays: Mapping[str, np.ndarray] = field(repr=False)
    # On unseen signals, as JSON and as a table of (label, text).
    scores: Mapping[str, Any] = field(default_factory=dict, repr=False)
    summary: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    def save(self, folder: str | os.PathLike[str], draw_picture: Callable[[Path], object] | None = None) -> None:
        """Writes the whole folder or nothing."""
        check_model_output(folder)
        weights = self._weights()
        content = jsonable({"method": self.method, "assumed": self.family.assumed, "settings": self.settings})
        content["context"] = jsonable(asdict(self.family.source.context))
        content["checksum"] = _checksum(content, self.family.source.text, weights)
        record = {"format": "pdedsl model", "format_version": FORMAT_VERSION, **content}
        with atomic_folder(folder) as draft:
            (draft / "weights.safetensors").write_bytes(weights)
            (draft / "family.pde").write_text(self.family.source.text, encoding="utf-8")
            record |= {"scores": jsonable(self.scores), "summary": self.summary}
            (draft / "model.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
            if draw_picture:
                draw_picture(draft / "summary.png")

    def to_bytes(self) -> bytes:
        """All but the family, for other processes."""
        record = json.dumps([self.method, jsonable(self.settings), jsonable(self.scores), self.summary])
        return record.encode() + b"\n" + self._weights()

    @classmethod
    def from_bytes(cls, family: Family, content: bytes) -> Model:
        record, _, weights = content.partition(b"\n")
        method, settings, scores, summary = json.loads(record)
        return cls(family, method, settings, safetensors.load(weights), scores, tuple(map(tuple, summary)))

    def _weights(self) -> bytes:
        return safetensors.save({name: np.ascontiguousarray(array) for name, array in self.arrays.items()})

    def rows(self) -> list[tuple[str, str]]:
        return [("method", self.method), *self.summary]


ModelLike = Model | str | os.PathLike[str]


def load_model(model: ModelLike) -> Model:
    if isinstance(model, Model):
        return model
    folder = Path(model)
    if not os.path.isfile(folder / "model.json"):
        what = "is not a model: it holds no model.json" if os.path.exists(folder) else "no such model folder"
        raise InputError(f"{model}: {what}; `pdedsl train` makes one, and `pdedsl fit` needs none")
    try:
        record = json.loads((folder / "model.json").read_text(encoding="utf-8"))
        if record["format_version"] > FORMAT_VERSION:
            versions = f"format version {record['format_version']}, but this pdedsl reads up to {FORMAT_VERSION}"
            raise InputError(f"{model}: the model is newer: it has {versions}; upgrade pdedsl")
        text, weights = (
            (folder / "family.pde").read_text(encoding="utf-8"),
            (folder / "weights.safetensors").read_bytes(),
        )
        content = {name: record[name] for name in ("method", "assumed", "settings", "context") if name in record}
        if record["checksum"] != _checksum(content, text, weights):
            raise ValueError("its files have changed since it was trained")
        summary = tuple((str(label), str(value)) for label, value in record["summary"])
        family = check_family(Source(text, str(folder / "family.pde"), _context(record)), tuple(record["assumed"]))
        return Model(family, record["method"], record["settings"], safetensors.load(weights), record["scores"], summary)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as problem:
        cause = f"model.json lacks {problem}" if isinstance(problem, KeyError) else problem
        raise InputError(f"{model}: the model is damaged: {cause}") from None


def _context(record: Mapping[str, Any]) -> Context:
    if record["format_version"] == 1:
        return Context(observed=(), has_integrals=False)
    stored = record["context"]
    pairs = (tuple(map(tuple, stored[name])) for name in ("fixed", "guesses", "units"))
    observed = None if stored["observed"] is None else tuple(stored["observed"])
    return Context(*pairs, observed, bool(stored["has_integrals"]))  # type: ignore[arg-type, call-arg]


def check_model_output(folder: str | os.PathLike[str], inputs: Iterable[object] = ()) -> None:
    """Only an empty folder, or one that holds a model and nothing else, may be replaced."""
    check_output(folder, inputs, suffixes=None)
    names = set(os.listdir(folder)) - {".DS_Store"} if os.path.isdir(folder) else set()
    if names and not {"model.json", "weights.safetensors", "family.pde"} <= names:
        raise InputError(f"{folder}: this folder is not a model, so it will not be replaced; choose another name")
    if names - _FILES:
        raise InputError(
            f"{folder}: replacing this model would delete {min(names - _FILES)}; move it, or choose another name"
        )


def _checksum(content: Mapping[str, Any], text: str, weights: bytes) -> str:
    return hashlib.sha256(json.dumps([content, text], sort_keys=True).encode() + weights).hexdigest()
