"""Which times count, against a scripted machine whose cores move."""

import itertools
import unittest

from rounds import Rounds

NEAR, FAR = 0.07, 0.28
# Ours is twice as fast as the peer, wherever the cores lie.
FACTOR = {"ours": 1, "peer": 2}


def machine(placements, factor=FACTOR):
    """Each turn takes the next pair of crossings, before and after the case."""
    placements = itertools.cycle(placements)

    def take_turns(_prefixes, rounds):
        lines = []
        for library in list(factor) * rounds:
            before, after = next(placements)
            lines += [f"# {library}", f"case\t{factor[library] * after}\t{before}\t{after}"]
        return "\n".join(lines)

    return take_turns


class Counting(unittest.TestCase):
    def row(self, take_turns, crossing):
        return Rounds(list(FACTOR), take_turns, crossing).measure([], 3).rows[0]

    def test_libraries_are_compared_in_one_placement(self):
        # Ours mostly meets near cores and the peer far ones.
        luck = [(NEAR, NEAR), (FAR, FAR)] * 3 + [(FAR, FAR), (NEAR, NEAR)]
        self.assertEqual(self.row(machine(luck), None).speedup, 8)
        self.assertEqual(self.row(machine(luck), 0.3).times, [FAR, 2 * FAR])
        self.assertEqual(self.row(machine(luck), 0.08).times, [NEAR, 2 * NEAR])

    def test_a_case_in_which_the_cores_moved_does_not_count(self):
        luck = [(FAR, NEAR)] * 4 + [(FAR, FAR)]
        self.assertEqual(self.row(machine(luck), 0.3).times, [FAR, 2 * FAR])

    def test_a_placement_that_never_comes_is_an_error(self):
        with self.assertRaisesRegex(ValueError, "--crossing"):
            self.row(machine([(NEAR, NEAR)]), 0.3)

    def test_a_loss_gets_three_times_the_rounds(self):
        for factor, wanted in [(FACTOR, 3), ({"ours": 2, "peer": 1}, 9)]:
            rounds = Rounds(list(factor), machine([(FAR, FAR)], factor))
            rounds.measure([], 3)
            self.assertEqual([len(t) for t in rounds.samples["case"].values()], [wanted] * 2)
