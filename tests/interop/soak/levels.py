"""Whether the server's memory, descriptors and disk level off, over a stretch in which it is not restarted.

The stretch is cut in four. The first half is for warming up, and the last quarter's mean may pass the third's only by
the level's slack. So a leak that is slower than that shows in the figures, or fails a longer run.
"""

import contextlib
import os
import statistics
from pathlib import Path
from typing import NamedTuple

from ledger import Broken

MIB = 1 << 20


class Level(NamedTuple):
    name: str
    slack: float
    judged_after_secs: float  # clients take seconds to reconnect, and caches and retention take minutes to fill


LEVELS = [Level("memory, MiB", 4, 600), Level("descriptors", 8, 30), Level("disk, MiB", 8, 600)]


def measure(server):
    """The mean over its nodes."""
    return [statistics.mean(values) for values in zip(*map(measure_node, server.nodes))]


def measure_node(server):
    process = Path(f"/proc/{server.process.pid}")
    resident_bytes = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    disk_bytes = 0
    for file in (server.directory / "tolva-data").iterdir():
        with contextlib.suppress(FileNotFoundError):
            disk_bytes += file.stat().st_blocks * 512
    return resident_bytes / MIB, len(os.listdir(process / "fd")), disk_bytes / MIB


class Levels:
    def __init__(self, secs):
        self.secs, self.samples = secs, []

    def sample(self, server, elapsed_secs):
        """Takes at most 1,000 samples, however long the stretch."""
        if len(self.samples) <= 1000 * elapsed_secs / self.secs:
            self.samples.append(measure(server))

    def quarters(self):
        count = len(self.samples)
        for level, values in zip(LEVELS, zip(*self.samples)) if count >= 4 else ():
            yield level, [statistics.mean(values[count * i // 4 : count * (i + 1) // 4]) for i in range(4)], max(values)

    def check(self):
        for level, means, _ in self.quarters():
            if self.secs >= level.judged_after_secs and means[3] > means[2] + level.slack:
                raise Broken(f"{level.name}: still climbing, from {means[2]:.1f} to {means[3]:.1f}")

    def summary(self):
        for level, means, peak in self.quarters():
            note = "" if self.secs >= level.judged_after_secs else " (too short to judge)"
            yield level.name, f"{', '.join(f'{mean:.1f}' for mean in means)}; peak {peak:.1f}{note}"
