"""Writes a comparison into the docs.

The plain --app run has a block in the README and one in docs/performance.md: the lines between
BEGIN and END. Every other run has a row in that page, which holds its command. The cells after the
command are rewritten.
"""

import math
import re
from collections.abc import Callable
from pathlib import Path

from run import Run
from table import LOSS, Table

HEADLINE = Run("--app")
BEGIN, END = f"<!-- {HEADLINE} -->", "<!-- end -->"
FAMILIES = {
    "msg/": "Messages",
    "all/": "Blocking collectives",
    "started/": "Non-blocking collectives",
    "window/": "One-sided",
    "": "All",
}
LIBRARIES = {
    "openmpi": "Open MPI",
    "openmpi-ucx": "Open MPI, UCX",
    "intelmpi": "Intel MPI",
    "mvapich": "MVAPICH",
    "mpich": "MPICH",
}


def markdown(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [head, *rows]]
    lines.insert(1, "|---|" + "--:|" * (len(head) - 1))
    return "\n".join(lines)


def rounded(time: float | None) -> str:
    """With three significant digits, as far as the benchmarks print them."""
    if time is None:
        return "-"
    return f"{time:.{min(3, max(0, 2 - math.floor(math.log10(max(time, 0.001)))))}f}"


def ratio(speedup: float) -> str:
    return f"**{speedup:.2f}**" if speedup < LOSS else f"{speedup:.2f}"


def summary(table: Table) -> list[str]:
    worst = f"{ratio(table.worst().speedup)} (`{table.worst().case}`)"
    return [str(len(table.rows)), ratio(table.mean()), str(table.losses()), worst]


def families(table: Table) -> str:
    rows = [[name, *summary(table.only(prefix))] for prefix, name in FAMILIES.items()]
    block = markdown(["Speed-up", "Cases", "Geometric mean", f"Under {LOSS}", "Worst"], rows)
    return f"\n\n{block}\n\n"


def every_case(table: Table) -> str:
    head = ["Case", "Cores", *(LIBRARIES.get(name, name) for name in table.libraries), "Speed-up"]
    rows = [
        [f"`{row.case}`", row.placement, *map(rounded, row.times), ratio(row.speedup)]
        for row in table.rows
    ]
    cases, mean, losses, worst = summary(table)
    return (
        f"\n\nOver {cases} cases and {table.rounds} rounds, the geometric mean is {mean}.\n"
        f"Cases under {LOSS}: {losses}. The worst is {worst}.\n\n{markdown(head, rows)}\n\n"
    )


def one_row(table: Table) -> str:
    return f" {' | '.join([str(table.rounds), *summary(table)])} |"


def parts(checkout: Path, run: Run) -> list[tuple[Path, str, Callable[[Table], str]]]:
    """Each file of this run, a pattern for the text to replace, and what makes the new text."""
    page = checkout / "docs/performance.md"
    if run == HEADLINE:
        block = f"(?s)(?<={BEGIN})(?:(?!<!--).)*(?={END})"
        return [(page, block, every_case), (checkout / "README.md", block, families)]
    return [(page, rf"(?<=\| `{re.escape(str(run))}` \|).*", one_row)]


def split(path: Path, pattern: str, run: Run) -> list[str]:
    """The text before and after the part."""
    pieces = re.split(pattern, path.read_text(encoding="utf-8"))
    if len(pieces) != 2:
        place = f"block from {BEGIN} to {END}" if run == HEADLINE else f"row with `{run}`"
        raise ValueError(f"--update needs exactly one {place} in {path}")
    return pieces


def check(checkout: Path, run: Run) -> None:
    """Fails if the docs have no place for this run."""
    for path, pattern, _ in parts(checkout, run):
        split(path, pattern, run)


def update(checkout: Path, run: Run, table: Table) -> None:
    """Changes nothing unless every part of this run can be made."""
    texts = {
        path: make(table).join(split(path, pattern, run))
        for path, pattern, make in parts(checkout, run)
    }
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
