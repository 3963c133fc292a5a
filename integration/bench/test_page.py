"""Writing a comparison into the docs."""

import tempfile
import unittest
from pathlib import Path

import page
from libraries import CHECKOUT
from run import Run
from table import Row, Table

ROWS = [
    Row("msg/halo/8", "near", [0.25, 8], 32),
    Row("all/bcast/8", "far", [1234.567, 617.284], 0.5),
    Row("started/bcast/8", "far", [1, None], 1),
    Row("window/put/8", "far", [1, 1], 1),
]
TABLE = Table(["ringbell", "intelmpi"], ROWS, 9)
BLOCK = f"Before.\n{page.BEGIN}\nstale\n{page.END}\nAfter.\n"
OTHERS = "| A | `compare` | old |\n| B | `compare --app --scale 3` | old |\n"


class Updating(unittest.TestCase):
    def setUp(self) -> None:
        self.checkout = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.readme, self.page = self.checkout / "README.md", self.checkout / "docs/performance.md"
        self.page.parent.mkdir()
        self.readme.write_text(BLOCK)
        self.page.write_text(BLOCK + OTHERS)

    def test_the_headline_run_rewrites_both_blocks_and_shows_its_losses(self) -> None:
        page.update(self.checkout, Run("--app"), TABLE)
        readme, text = self.readme.read_text(), self.page.read_text()
        self.assertIn("| All | 4 | 2.00 | 1 | **0.50** (`all/bcast/8`) |", readme)
        self.assertIn("| `all/bcast/8` | far | 1235 | 617 | **0.50** |", text)
        self.assertIn("| `started/bcast/8` | far | 1.00 | - | 1.00 |", text)
        self.assertNotIn("stale", readme + text)
        self.assertTrue(text.startswith("Before.\n") and text.endswith(f"After.\n{OTHERS}"))
        page.update(self.checkout, Run("--app"), TABLE)
        self.assertEqual(self.page.read_text(), text)

    def test_another_run_rewrites_only_its_row(self) -> None:
        page.update(self.checkout, Run(), TABLE)
        cells = "9 | 4 | 2.00 | 1 | **0.50** (`all/bcast/8`)"
        self.assertEqual(self.page.read_text(), BLOCK + OTHERS.replace("old", cells, 1))
        self.assertEqual(self.readme.read_text(), BLOCK)

    def test_nothing_changes_unless_every_part_has_its_place(self) -> None:
        for readme in ["", BLOCK * 2, f"{page.BEGIN}\nProse.\n<!-- other -->\n{page.END}"]:
            self.readme.write_text(readme)
            for run in [Run("--app"), Run("--app", ranks=8)]:
                with self.assertRaisesRegex(ValueError, "exactly one"):
                    page.update(self.checkout, run, TABLE)
            self.assertEqual(self.page.read_text(), BLOCK + OTHERS)

    def test_the_docs_have_a_place_for_each_published_run(self) -> None:
        scaled = [Run("--app", scale) for scale in [0.4, 1.0, 3.0]]
        for run in [*scaled, Run(), Run("--waits"), Run("--app", tcp=True), Run("--app", ranks=4)]:
            page.check(CHECKOUT, run)
