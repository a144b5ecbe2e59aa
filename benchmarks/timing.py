"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

os.environ |= {"DAGSTER_DISABLE_TELEMETRY": "1", "DVC_NO_ANALYTICS": "1"}

BIN = Path(sys.executable).parent


def seconds(work, repeats=3, before=lambda: None):
    """The median wall time. `before` is not counted."""
    times = []
    for _ in range(repeats):
        before()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_turn(ours, theirs, repeats, before=lambda: None):
    """Both medians, from runs that alternate, so that a drifting machine slows both alike."""
    pairs = [(seconds(ours, 1, before), seconds(theirs, 1)) for _ in range(repeats)]
    return map(statistics.median, zip(*pairs, strict=True))


def process(*command, cwd=None):
    return lambda: subprocess.run([*map(str, command)], cwd=cwd, check=True, capture_output=True)


def table(title, *header):
    print(f"\n### {title}\n")
    row(*header)
    row(*["---"] * len(header))


def row(*cells):
    print(
        "| "
        + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        + " |",
        flush=True,
    )
