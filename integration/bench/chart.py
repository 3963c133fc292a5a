"""Draws a bar for each case: to the right of 1 for a win, and to the left for a loss."""

import math
from html import escape

from table import Table

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 250, 700, 84, 15
WIN, LOSS, GRID, INK = "#0072b2", "#d55e00", "#dddddd", "#222222"
LINKS = {"shm": "shared memory", "rxe": "soft-RoCE"}


def is_loss(speedup: float) -> bool:
    """Goes by the figure that is shown."""
    return round(speedup, 2) < 1


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    place = f'x="{x:.1f}" y="{y}" text-anchor="{anchor}" font-size="{size}"'
    return f"<text {place}>{escape(words)}</text>"


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(table: Table, run: str) -> str:
    powers = [math.log2(row.speedup) for row in table.rows]
    least, most = min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers)))
    bars = ROW * len(table.rows)

    def x_of(power: float) -> float:
        return LEFT + (RIGHT - LEFT) * (power - least) / (most - least)

    link, ranks = run.split("-")
    title = f"Speed-up over the fastest peer of each case: {ranks} ranks on {LINKS[link]}"
    marks = [
        box(0, 0, WIDTH, TOP + bars + 12, "white"),
        text(16, 26, title, size=16),
        text(16, 46, f"Geometric mean {table.mean():.2f}. Left of 1×, ringbell is the slower."),
    ]
    for step in range(least, most + 1):
        marks.append(box(x_of(step) - 0.5, TOP - 4, 1, bars + 6, GRID if step else INK))
        marks.append(text(x_of(step), TOP - 10, f"{2.0**step:g}×", "middle"))
    for index, (row, power) in enumerate(zip(table.rows, powers)):
        y, lost = TOP + ROW * index, is_loss(row.speedup)
        start, end = sorted([x_of(0), x_of(power)])
        marks.append(text(16, y + 11, row.case))
        marks.append(box(start, y + 1, end - start, ROW - 3, LOSS if lost else WIN))
        x, anchor = (start - 4, "end") if lost else (end + 4, "start")
        marks.append(text(x, y + 11, f"{row.speedup:.2f}", anchor))
    size = f'width="{WIDTH}" height="{TOP + bars + 12}"'
    style = f'font-family="sans-serif" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([opening, *marks, "</svg>\n"])
