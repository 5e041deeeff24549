# SPDX-License-Identifier: BSD-3-Clause
"""What is measured, and what weft aims for."""
from typing import Dict, List, NamedTuple, Optional

KIB = 1 << 10
MIB = 1 << 20

# The peers that one ratio is taken against.
BEST = "the best peer"
RAW_TCP = "raw tcp"


class Series(NamedTuple):
    """One benchmark, which gives a figure for each size."""

    name: str
    arguments: str  # for weft-bench
    unit: str
    osu: str = ""  # the OSU program that measures the same
    ranks: int = 2  # 0 for as many as the user asks
    column: int = 1
    sized: bool = True

    @property
    def is_time(self) -> bool:
        return self.unit in ("us", "ms")

    @property
    def spawns(self) -> bool:
        return self.ranks == 1


class Measure(NamedTuple):
    """One row of the report: a series at one size, or at its worst."""

    name: str
    title: str
    series: Series
    smallest: int
    largest: int
    as_rate: bool = False  # messages in place of bytes

    @property
    def unit(self) -> str:
        return "M/s" if self.as_rate else self.series.unit

    @property
    def is_sweep(self) -> bool:
        return self.smallest < self.largest


class Sample(NamedTuple):
    series: str
    size: int
    transport: str
    round: int
    value: float


LATENCY = Series("latency", "latency", "us", "osu_latency")
BW = Series("bw", "bw", "MB/s", "osu_bw")
SPAWN = Series("spawn", "spawn", "ms", ranks=1, column=2, sized=False)
THREADS = Series("threads", "latency --threads 2", "us")


def point(name: str, title: str, series: Series, size: int) -> Measure:
    return Measure(name, title, series, size, size)


MEASURES = [
    point("latency-8", "8 B latency", LATENCY, 8),
    point("latency-4k", "4 KiB latency", LATENCY, 4 * KIB),
    Measure("rate-8", "8 B rate, window of 64", BW, 8, 8, as_rate=True),
    point("bw-256k", "256 KiB bandwidth", BW, 256 * KIB),
    point("bw-1m", "1 MiB bandwidth", BW, MIB),
    point("rewrite", "1 MiB ping-pong, buffers rewritten and read",
          Series("rewrite", "latency --rewrite", "us"), MIB),
    point("matching", "each of 20,000 receives matched last first",
          Series("matching", "matching -W 20000", "us"), 8),
    point("child", "8 B latency to a spawned child",
          Series("child", "latency --spawned", "us", ranks=1), 8),
    point("spawn", "spawn cycle", SPAWN, 0),
    Measure("latency-sweep", "latency", LATENCY, 1, 4 * MIB),
    Measure("bw-sweep", "bandwidth", BW, 1, 4 * MIB),
    point("pairs-latency", "8 B latency of many pairs",
          Series("pairs-latency", "multi-latency", "us", "osu_multi_lat", 0),
          8),
    Measure("pairs-rate", "8 B rate of many pairs",
            Series("pairs-bw", "rate", "MB/s", "osu_mbw_mr", 0), 8, 8,
            as_rate=True),
    point("threads", "8 B latency with 2 threads a rank", THREADS, 8),
    point("overlap", "1 MiB exchange beside as much computing",
          Series("overlap", "overlap", "us", column=2), MIB),
    point("barrier", "barrier",
          Series("barrier", "barrier", "us", "osu_barrier", 0, sized=False),
          0),
    Measure("allreduce", "allreduce",
            Series("allreduce", "allreduce", "us", "osu_allreduce", 0), 4, MIB),
    Measure("alltoall", "alltoall",
            Series("alltoall", "alltoall", "us", "osu_alltoall", 0), 1, MIB),
    Measure("halo", "halo exchange", Series("halo", "halo", "us", ranks=0), 8,
            MIB),
]

# By path, measure and peer: the goal for weft's figure divided by the peer's.
# It is an upper bound for a time, and a lower bound for a rate. These are also
# the measures that run by default.
TARGETS: Dict[str, Dict[str, Dict[str, float]]] = {
    "shm": {
        "latency-8": {BEST: 0.8},
        "latency-4k": {BEST: 0.9},
        "rate-8": {BEST: 2},
        "bw-1m": {BEST: 2},
        "rewrite": {BEST: 0.75},
        "matching": {BEST: 0.75},
        "child": {BEST: 0.8},
        "spawn": {"ob1": 1.1},
        "latency-sweep": {BEST: 1.1},
        "bw-sweep": {BEST: 1 / 1.1},
    },
    "ofi": {
        "latency-8": {"mtl/ofi": 0.75, RAW_TCP: 1.15},
        "rate-8": {"mtl/ofi": 5, RAW_TCP: 5},
        "bw-1m": {"mtl/ofi": 1},
        "latency-sweep": {"mtl/ofi": 1.1, RAW_TCP: 1.15},
        "bw-sweep": {"mtl/ofi": 1 / 1.1},
    },
    "verbs": {
        "latency-8": {BEST: 1},
        "rate-8": {BEST: 4},
        "bw-256k": {BEST: 0.95},
        "spawn": {BEST: 0.6},
        "latency-sweep": {BEST: 1.1},
        "bw-sweep": {BEST: 1 / 1.1},
    },
}


def defaults(path: str) -> List[Measure]:
    return [measure for measure in MEASURES if measure.name in TARGETS[path]]


def target(path: str, measure: Measure, against: str) -> Optional[float]:
    return TARGETS[path].get(measure.name, {}).get(against)


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size} B"
