"""Which times count, against a scripted machine whose cores move."""

import itertools
import unittest

import rounds
from table import Table


def measure(count: int, **scripts: str) -> Table:
    """A library's script, such as "1 near, 4 far", has its result in each round, and repeats."""
    results = {name: itertools.cycle(script.split(", ")) for name, script in scripts.items()}

    def run_once(library: str) -> str:
        return "\t".join(["a warning\ncase", *next(results[library]).split()])

    return rounds.measure(list(scripts), run_once, count)


class Counting(unittest.TestCase):
    def test_libraries_are_compared_in_the_same_placement(self) -> None:
        row = measure(3, ours="1 near, 1 near, 4 far", peer="8 far, 8 far, 2 near").rows[0]
        self.assertEqual((row.placement, row.times), ("near", [1, 2]))
        self.assertAlmostEqual(row.speedup, 2)

    def test_placements_count_alike_unless_one_was_met_only_once(self) -> None:
        scripts = {"ours": "1 near, 1 far", "peer": "2 near, 8 far"}
        self.assertAlmostEqual(measure(5, **scripts).rows[0].speedup, 4)
        self.assertAlmostEqual(measure(3, **scripts).rows[0].speedup, 2)

    def test_a_time_during_which_the_cores_moved_does_not_count(self) -> None:
        row = measure(3, ours="1 moved, 1 moved, 3 far", peer="9 moved, 9 moved, 6 far").rows[0]
        self.assertEqual(row.times, [3, 6])

    def test_the_fastest_peer_counts_and_a_loss_gets_no_more_rounds(self) -> None:
        table = measure(3, ours="2 far, 2 far, 90 far", slow="6 far", fast="1 far")
        self.assertEqual(table.rounds, 3)
        self.assertEqual(
            str(table).splitlines()[-1],
            "geometric mean 0.50 over 1 cases; 1 under 0.95; worst 0.50 in case",
        )

    def test_rounds_are_added_until_the_libraries_meet(self) -> None:
        table = measure(1, ours="1 near, 1 near, 4 far", peer="8 far")
        self.assertEqual((table.rounds, table.rows[0].times), (3, [1, None]))
        with self.assertRaisesRegex(ValueError, "more --rounds"):
            measure(1, ours="1 near", peer="8 far")

    def test_a_prefix_that_matches_nothing_is_an_error(self) -> None:
        with self.assertRaisesRegex(ValueError, "no such case"):
            measure(3, ours="", peer="")
