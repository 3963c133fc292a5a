"""The result of a comparison, and the text in which it is printed."""

import statistics
from dataclasses import dataclass

# A smaller speed-up is a loss. Nearer to 1, noise decides.
LOSS = 0.95


@dataclass
class Row:
    case: str
    # The placement of the cores that `times` are from.
    placement: str
    # Microseconds on each library, ringbell first. None if the library never met that placement.
    times: list[float | None]
    speedup: float


@dataclass
class Table:
    libraries: list[str]
    rows: list[Row]
    rounds: int

    def only(self, prefix: str) -> "Table":
        rows = [row for row in self.rows if row.case.startswith(prefix)]
        return Table(self.libraries, rows, self.rounds)

    def mean(self) -> float:
        return statistics.geometric_mean(row.speedup for row in self.rows)

    def losses(self) -> int:
        return sum(row.speedup < LOSS for row in self.rows)

    def worst(self) -> Row:
        return min(self.rows, key=lambda row: row.speedup)

    def __str__(self) -> str:
        names = "".join(f"{name:>13}" for name in [*self.libraries, "speed-up"])
        lines = [f"{'microseconds':28}cores{names}"]
        for row in self.rows:
            times = "".join(f"{'-' if time is None else f'{time:.3f}':>13}" for time in row.times)
            lines.append(f"{row.case:28}{row.placement:5}{times}{row.speedup:13.2f}")
        worst = self.worst()
        lines.append(
            f"geometric mean {self.mean():.2f} over {len(self.rows)} cases; "
            f"{self.losses()} under {LOSS}; worst {worst.speedup:.2f} in {worst.case}"
        )
        return "\n".join(lines)
