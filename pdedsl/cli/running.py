"""Output, exit status and option parsing that all commands share."""

import inspect
import json
import logging
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from pdedsl.cli.options import READING
from pdedsl.errors import InputError, PdedslError
from pdedsl.progress import is_follower
from pdedsl.text import as_text, jsonable


def run(app: typer.Typer) -> None:
    logger = logging.getLogger("pdedsl")
    logger.setLevel(logging.ERROR if is_follower() else logging.INFO)
    logger.addHandler(logging.StreamHandler())
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # A polite kill unwinds as Ctrl-C does, which removes unfinished files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (PdedslError, MemoryError) as problem:
        message = (
            str(problem) if isinstance(problem, PdedslError) else "out of memory; use fewer signals, frames or nodes"
        )
        print(f"error: {message}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": message}))
        sys.exit(getattr(problem, "exit_status", 1))


def emit(result: Any, as_json: bool, usable: bool = True) -> None:
    if is_follower():
        return
    if as_json and hasattr(result, "json_text"):
        sys.stdout.writelines(result.json_text())
        print()
    elif as_json:
        print(json.dumps(result.to_json() if hasattr(result, "to_json") else jsonable(result), allow_nan=False))
    else:
        print(as_text(result) if isinstance(result, list) else result)
    if not usable:
        raise typer.Exit(1)


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options for reading data, in place of its `**reading`."""

    @wraps(command)
    def wrapped(**options: object) -> None:
        command(**{name: value for name, value in options.items() if name not in READING or value})

    own = list(inspect.signature(command).parameters.values())[:-1]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in READING.items()
    ]
    wrapped.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return wrapped


def key_values(option: str, entries: list[str] | None) -> dict[str, float]:
    values = {}
    for entry in (part for text in entries or () for part in text.split(",")):
        name, _, value = entry.partition("=")
        try:
            values[name.strip()] = float(value)
        except ValueError:
            raise InputError(f"{option} {entry}: write a name and a number, as in a=1.5") from None
    return values


def numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{option} {text}: write numbers with commas between them") from None
