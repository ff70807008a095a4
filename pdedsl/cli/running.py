"""Output and exit status, for all commands."""

import gc
import json
import logging
import re
import sys
from typing import Any

import click

from pdedsl.cli.stopping import stop_on_signals
from pdedsl.errors import PdedslError
from pdedsl.progress import is_follower
from pdedsl.text import as_text, jsonable


def run(app: click.Group) -> None:
    logger = logging.getLogger("pdedsl")
    logger.setLevel(logging.ERROR if is_follower() else logging.INFO)
    logger.addHandler(logging.StreamHandler())
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    stop_on_signals()
    # The libraries make a million objects as they load, and searching those for garbage takes a fifth of the time.
    gc.set_threshold(100_000)
    try:
        # A family such as "-laplace(u) = f" is no option.
        app([re.sub(r"^(?=-[^-=]*[( *][^=]*=)", " ", word) for word in sys.argv[1:]], prog_name="pdedsl")
    except (PdedslError, MemoryError) as problem:
        message = problem if isinstance(problem, PdedslError) else "out of memory; use fewer signals, frames or nodes"
        print(f"error: {message}", file=sys.stderr)
        if "--json" in sys.argv and not is_follower():
            print(json.dumps({"error": str(message)}))
        sys.exit(getattr(problem, "exit_status", 1))
    finally:
        gc.freeze()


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
        sys.exit(1)
