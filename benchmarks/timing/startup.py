"""`--help` and `check` beside the import that they cannot avoid."""

import sys

from timing import FAMILIES, PDEDSL, run

COMMANDS = {
    "import sympy, lark": [sys.executable, "-c", "import sympy, lark"],
    "--help": [*PDEDSL, "--help"],
    "check burgers": [*PDEDSL, "check", "burgers"],
    "check river": [*PDEDSL, "check", FAMILIES / "river.pde"],
}

if __name__ == "__main__":
    rounds = [[run(command).seconds for command in COMMANDS.values()] for _ in range(11)]
    medians = [sorted(times)[5] for times in zip(*rounds, strict=True)]
    for label, median in zip(COMMANDS, medians, strict=True):
        print(f"{label}: {median:.3f} s, {median / medians[0]:.2f} times the import")
