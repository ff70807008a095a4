"""Every timing of pdedsl. It needs a quiet Linux machine and `pip install ".[peers]"`.

    python benchmarks/speed.py [features] [batch] [plane] [solvers] [hard] [fits] [recipes] [residual] [scaling]
    python benchmarks/speed.py [gradient] [maps] [startup]
    python benchmarks/speed.py stream    # needs 33 GB of disk, and deletes them after
    python benchmarks/speed.py gpu

Each part runs in a process of its own. Those beside a peer hold both sides to one core, in float64, warm.
"""

import os
import subprocess
import sys
from pathlib import Path

BESIDE_PEERS = ["batch", "plane", "solvers", "hard", "fits", "recipes", "residual", "gradient", "maps"]

if __name__ == "__main__":
    cores = os.sched_getaffinity(0)
    for part in sys.argv[1:] or ["features", *BESIDE_PEERS, "scaling", "startup"]:
        print(f"\n== {part}", flush=True)
        is_pinned = part in BESIDE_PEERS
        os.sched_setaffinity(0, {min(cores)} if is_pinned else cores)
        environment = os.environ | ({"OMP_NUM_THREADS": "1"} if is_pinned else {})
        subprocess.run([sys.executable, "-m", f"timing.{part}"], cwd=Path(__file__).parent, env=environment, check=True)
