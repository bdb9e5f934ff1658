"""The orders in which servers restart, and a ratio's interval over those restarts.

Where a server's memory falls depends on what was started before it, and stays fixed until it stops.
Two copies of one server can so differ by 9% for a whole run, however many rounds that has. So the
restart is the unit of a sample, and every server has each place in the order equally often.
"""

import math
import os
import statistics
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Sequence

# Student's t for a 95% interval, by degrees of freedom. One between two rows takes the earlier.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 11: 2.20, 17: 2.11, 23: 2.07,
        47: 2.01}


def every_order(names: Sequence[str]) -> list[list[str]]:
    """Rotations come together, so that even a few restarts give each server each place."""
    circles = [[names[0], *rest] for rest in permutations(names[1:])]
    return [circle[turn:] + circle[:turn] for circle in circles for turn in range(len(names))]


def drop_from_page_cache(program: Path) -> None:
    """Its code would otherwise keep one place in memory through every restart."""
    with program.open("rb") as file:
        with suppress(OSError):  # Only clean pages are dropped. A read-only file system may refuse.
            os.fdatasync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def describe_ratio(ratios: Sequence[float]) -> str:
    """The geometric mean of each restart's ratio, with its 95% interval."""
    logs = [math.log(ratio) for ratio in ratios]
    mean = statistics.fmean(logs)
    if len(logs) == 1:
        return f"{math.exp(mean):.3f} (one restart gives no interval)"
    t = T_95[max(freedom for freedom in T_95 if freedom < len(logs))]
    margin = t * statistics.stdev(logs) / math.sqrt(len(logs))
    return f"{math.exp(mean):.3f} ({math.exp(mean - margin):.3f} to {math.exp(mean + margin):.3f})"
