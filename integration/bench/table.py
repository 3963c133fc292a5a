"""The result of a comparison, and the text in which it is printed and read back."""

import statistics
from dataclasses import dataclass


@dataclass
class Row:
    case: str
    # Microseconds on each library, ringbell first.
    times: list[float]
    speedup: float


@dataclass
class Table:
    libraries: list[str]
    rows: list[Row]

    def only(self, prefix: str) -> "Table":
        return Table(self.libraries, [row for row in self.rows if row.case.startswith(prefix)])

    def mean(self) -> float:
        return statistics.geometric_mean(row.speedup for row in self.rows)

    def worst(self) -> Row:
        return min(self.rows, key=lambda row: row.speedup)

    def __str__(self) -> str:
        names = "".join(f"{name:>14}" for name in [*self.libraries, "speed-up"])
        lines = [f"{'microseconds':28}{names}"]
        for row in self.rows:
            times = "".join(f"{time:14.3f}" for time in row.times)
            lines.append(f"{row.case:28}{times}{row.speedup:14.2f}")
        worst = self.worst()
        lines.append(
            f"geometric mean {self.mean():.2f} over {len(self.rows)} cases; "
            f"worst {worst.speedup:.2f} in {worst.case}"
        )
        return "\n".join(lines)

    @staticmethod
    def parse(text: str) -> "Table":
        """Reads the one table in a log, and refuses one that has lost a row."""
        lines = [line.split() for line in text.splitlines() if line.strip()]
        heads = [at for at, words in enumerate(lines) if words[0] == "microseconds"]
        feet = [at for at, words in enumerate(lines) if words[:2] == ["geometric", "mean"]]
        if len(heads) != 1 or len(feet) != 1:
            raise ValueError("give one whole table, from 'microseconds' to 'geometric mean'")
        head, foot = heads[0], feet[0]
        table = Table(lines[head][1:-1], [])
        for case, *cells in lines[head + 1:foot]:
            if len(cells) != len(table.libraries) + 1:
                raise ValueError(f"{case} needs a time for each library, and a speed-up")
            *times, speedup = map(float, cells)
            table.rows.append(Row(case, times, speedup))
        if lines[foot][4:5] != [str(len(table.rows))]:
            raise ValueError(f"the last line counts other than the table's {len(table.rows)} cases")
        return table
