"""Collects the times of many rounds, and sums them up in a table."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from table import Row, Table

# How many more rounds may be run for each that is wanted, while the cores are placed otherwise.
SPARE_ROUNDS = 20


@dataclass
class Rounds:
    libraries: list[str]
    # Runs so many rounds of the cases with these prefixes. Returns mpibench's output, with a line
    # "# LIBRARY" before each turn.
    take_turns: Callable[[list[str], int], str]
    # If set, a time counts only where a cache line crossed in about so many microseconds.
    crossing: float | None = None
    # Microseconds in each round, by case and library.
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def measure(self, prefixes: list[str], rounds: int) -> Table:
        self.run(prefixes, rounds)
        if not self.samples:
            raise ValueError("no case has such a name; they begin with p2p/, type/, coll/ or rma/")
        self.top_up(list(self.samples), rounds)
        if lost := [case for case in self.samples if self.row(case).speedup < 1]:
            self.run(lost, 2 * rounds)
            self.top_up(lost, 3 * rounds)
        return Table(self.libraries, [self.row(case) for case in self.samples])

    def run(self, prefixes: list[str], rounds: int) -> None:
        for line in self.take_turns(prefixes, rounds).splitlines():
            if line.startswith("# "):
                library = line[2:]
            elif "\t" in line:
                case, time, *crossings = line.split("\t")
                times = self.samples.setdefault(case, {name: [] for name in self.libraries})
                if all(self.is_wanted(float(crossing)) for crossing in crossings):
                    times[library].append(float(time))

    def is_wanted(self, crossing: float) -> bool:
        return self.crossing is None or self.crossing / 2 < crossing < self.crossing * 2

    def top_up(self, cases: list[str], wanted: int) -> None:
        spare = SPARE_ROUNDS * wanted
        while short := [c for c in cases if min(map(len, self.samples[c].values())) < wanted]:
            if not spare:
                raise ValueError(
                    f"a cache line too seldom crossed in about {self.crossing} µs during "
                    f"{short[0]}; give --crossing another time, or leave it out"
                )
            self.run(short, 1)
            spare -= 1

    def row(self, case: str) -> Row:
        times = [statistics.median(rounds) for rounds in self.samples[case].values()]
        return Row(case, times, min(times[1:]) / times[0])
