"""Rewrites the marked parts of a Markdown page. A part is the lines between

    <!-- compare RUN chart|summary|table [PREFIX] -->
    <!-- end -->

where RUN is a link and a number of ranks, such as shm-2, and PREFIX selects cases.
"""

import math
import re
from pathlib import Path

import chart
from table import Table

PART = re.compile(r"^(<!-- compare (\S+) (\S+) ?(\S*) -->\n).*?^(<!-- end -->)", re.M | re.S)
FAMILIES = {
    "p2p/": "Point to point",
    "type/": "Layouts",
    "coll/": "Collectives",
    "rma/": "One-sided",
    "": "All",
}
LIBRARIES = {
    "openmpi": "Open MPI",
    "openmpi-ucx": "Open MPI, UCX",
    "openmpi-verbs": "Open MPI, UCX",
    "mpich": "MPICH",
}


def markdown(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [head, *rows]]
    lines.insert(1, "|---|" + "--:|" * (len(head) - 1))
    return "\n".join(lines)


def rounded(time: float) -> str:
    """With three significant digits, as far as a printed table has them."""
    return f"{time:.{min(3, max(0, 2 - math.floor(math.log10(max(time, 0.001)))))}f}"


def ratio(speedup: float) -> str:
    """A loss is bold."""
    return f"**{speedup:.2f}**" if chart.is_loss(speedup) else f"{speedup:.2f}"


def every_case(table: Table, prefix: str) -> str:
    head = ["Case", *(LIBRARIES.get(name, name) for name in table.libraries), "Speed-up"]
    rows = [
        [row.case.removeprefix(prefix), *map(rounded, row.times), ratio(row.speedup)]
        for row in table.rows
    ]
    return markdown(head, rows)


def summary(table: Table) -> str:
    rows = []
    for prefix, name in FAMILIES.items():
        if (family := table.only(prefix)).rows:
            losses = sum(chart.is_loss(row.speedup) for row in family.rows)
            worst = f"{ratio(family.worst().speedup)} (`{family.worst().case}`)"
            rows.append([name, str(len(family.rows)), str(losses), ratio(family.mean()), worst])
    return markdown(["Speed-up", "Cases", "Losses", "Geometric mean", "Worst"], rows)


def redraw(page: Path, run: str, table: Table) -> None:
    """Changes nothing unless every part of this run can be made."""
    files: dict[Path, str] = {}

    def remake(part: re.Match[str]) -> str:
        opening, name, kind, prefix, closing = part.groups()
        if name != run:
            return part[0]
        cases = table.only(prefix)
        if not cases.rows or "<!--" in part[0][len(opening):-len(closing)]:
            raise ValueError(f"{opening.strip()} matches no case, or lacks its {closing}")
        if kind == "chart":
            picture = f"speed-{run}{'-' if prefix else ''}{prefix.strip('/')}.svg".replace("/", "-")
            files[page.with_name(picture)] = chart.draw(cases, run)
            text = f"![The speed-up of each case]({picture})"
        elif kind in ("summary", "table"):
            text = summary(cases) if kind == "summary" else every_case(cases, prefix)
        else:
            raise ValueError(f"{opening.strip()} must ask for a chart, a summary or a table")
        return f"{opening}\n{text}\n\n{closing}"

    old = page.read_text(encoding="utf-8")
    if all(part[2] != run for part in PART.finditer(old)):
        raise ValueError(f"{page} has no part for {run}; add <!-- compare {run} table -->")
    files[page] = PART.sub(remake, old)
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
