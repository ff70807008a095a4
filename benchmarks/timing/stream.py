"""A million Burgers signals through each command, and a tenth of that refined, under a cap of 2 GB on the memory
that a process may allocate.
"""

import resource
import tempfile
from pathlib import Path

from timing import PDEDSL, run


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for command in (
            "simulate burgers -n 1000000 -o signals.nc",
            "train burgers --data signals.nc",
            "predict burgers.model signals.nc --no-refine",
            "simulate burgers -n 100000 -o signals.nc",
            "predict burgers.model signals.nc",
        ):
            done = run([*PDEDSL, *command.split()], folder, cap)
            size, last = Path(folder, "signals.nc").stat().st_size / 1e9, done.output.splitlines()
            print(f"{command}: {done.seconds:.0f} s, peak {done.megabytes:,.0f} MB, for {size:.1f} GB", flush=True)
            print(*(last if "train" in command else last[-1:]), sep="\n", flush=True)
