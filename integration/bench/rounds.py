"""Collects the times of many rounds, and compares those from the same placement of the cores."""

from collections.abc import Callable
from statistics import geometric_mean, median

from table import Row, Table

# How many rounds may be added while some case cannot be compared.
SPARE_ROUNDS = 5

# One library's microseconds in one case, by placement.
Times = dict[str, list[float]]


def measure(libraries: list[str], run_once: Callable[[str], str], rounds: int) -> Table:
    """`run_once` runs every case on a library, and returns the benchmark's output."""
    samples: dict[str, dict[str, Times]] = {}
    for done in range(1, rounds + SPARE_ROUNDS + 1):
        for library in libraries:
            for line in run_once(library).splitlines():
                if line.count("\t") == 2:
                    case, time, placement = line.split("\t")
                    times = samples.setdefault(case, {name: {} for name in libraries})[library]
                    if placement != "moved":
                        times.setdefault(placement, []).append(float(time))
        if not samples:
            raise ValueError("this benchmark has no such case; see docs/performance.md")
        unmatched = [case for case in samples if not is_comparable(*samples[case].values())]
        if done >= rounds and not unmatched:
            return Table(libraries, [row(case, *samples[case].values()) for case in samples], done)
    raise ValueError(
        f"two libraries never met the same placement of the cores in {unmatched[0]}; "
        "give more --rounds"
    )


def is_comparable(ours: Times, *peers: Times) -> bool:
    return all(ours.keys() & peer.keys() for peer in peers)


def speedup(ours: Times, peer: Times) -> float:
    """Placements count alike, but one that either library met only once is a last resort."""
    shared = [at for at in ours if at in peer]
    repeated = [at for at in shared if min(len(ours[at]), len(peer[at])) > 1]
    return geometric_mean(median(peer[at]) / median(ours[at]) for at in repeated or shared)


def row(case: str, ours: Times, *peers: Times) -> Row:
    shown = max(ours, key=lambda at: len(ours[at]))
    medians = [median(times[shown]) if shown in times else None for times in [ours, *peers]]
    return Row(case, shown, medians, min(speedup(ours, peer) for peer in peers))
