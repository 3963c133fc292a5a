"""Redrawing a page from a printed table."""

import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

import chart
import page
from table import Table

PRINTED = """\
microseconds                      ringbell       openmpi         mpich      speed-up
p2p/latency/8                        0.250         2.000         3.000          8.00
coll/a<b                          1234.567       617.284       900.000          0.50
geometric mean 2.00 over 2 cases; worst 0.50 in coll/a<b"""


def part(marker: str) -> str:
    return f"<!-- compare {marker} -->\nstale\n<!-- end -->\n"


class Redrawing(unittest.TestCase):
    def setUp(self) -> None:
        self.page = Path(self.enterContext(tempfile.TemporaryDirectory())) / "page.md"

    def redraw(self, text: str) -> str:
        self.page.write_text(text)
        page.redraw(self.page, "shm-2", Table.parse(PRINTED))
        return self.page.read_text()

    def test_a_table_reads_back_from_a_log(self) -> None:
        self.assertEqual(str(Table.parse(f"round 1\n\n{PRINTED}\nreal 3m")), PRINTED)

    def test_a_damaged_table_is_refused(self) -> None:
        lines = PRINTED.splitlines()
        for damaged in [lines[:-1], lines[1:], [lines[0], *lines[2:]], lines * 2]:
            with self.assertRaises(ValueError):
                Table.parse("\n".join(damaged))

    def test_only_the_parts_of_this_run_change(self) -> None:
        kept = f"Prose.\n{part('shm-8 table')}"
        text = self.redraw(kept + part("shm-2 table coll/") + part("shm-2 summary"))
        self.assertTrue(text.startswith(kept))
        self.assertEqual(text.count("stale"), 1)
        self.assertIn("| a<b | 1235 | 617 | 900 | **0.50** |", text)
        self.assertIn("| All | 2 | 1 | 2.00 | **0.50** (`coll/a<b`) |", text)
        self.assertEqual(self.redraw(text), text)

    def test_a_loss_points_left(self) -> None:
        self.assertIn("(speed-shm-2.svg)", self.redraw(part("shm-2 chart")))
        picture = ElementTree.parse(self.page.with_name("speed-shm-2.svg")).getroot()
        bars = {mark.get("fill"): mark.attrib for mark in picture}
        win, loss = bars[chart.WIN], bars[chart.LOSS]
        self.assertEqual(float(loss["x"]) + float(loss["width"]), float(win["x"]))
        self.assertEqual(float(win["width"]), 3 * float(loss["width"]))

    def test_a_page_with_wrong_markers_is_left_alone(self) -> None:
        unclosed = f"<!-- compare shm-2 table -->\nProse.\n{part('shm-8 table')}"
        for text in [part("shm-8 table"), part("shm-2 pie"), part("shm-2 table rma/"), unclosed]:
            with self.assertRaises(ValueError):
                self.redraw(text)
            self.assertEqual(self.page.read_text(), text)
