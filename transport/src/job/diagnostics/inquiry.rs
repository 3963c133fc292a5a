//! The search for the rank that delays this one: it asks the ranks that it waits for whom they wait
//! for, and so on.
//!
//! The search goes depth first. Where every wait leads to one late rank, as in a stencil or a
//! collective, any path ends there, so it takes few questions however large the job.

use std::collections::HashSet;

use super::WaitState;

/// So that a large job's reports do not take a question for every pair of ranks.
const QUESTIONS: usize = 256;
/// Once a late rank is found, how many more are spent on finding others.
const FURTHER_QUESTIONS: usize = 16;
const MOST_LATE: usize = 4;

struct Inquiry<F> {
    ask: F,
    size: usize,
    asked: HashSet<usize>,
    /// The ranks from the asker to the one whose answer is being followed.
    path: Vec<usize>,
    questions_left: usize,
    unfinished: bool,
    late: Vec<String>,
    cycle: Option<String>,
}

/// Lines that follow "rank 0". `ask` gives `None` for a rank that has left the job.
pub(super) fn verdict(
    rank: usize,
    size: usize,
    own: WaitState,
    ask: impl FnMut(usize) -> Option<WaitState>,
) -> Vec<String> {
    let mut inquiry = Inquiry {
        ask,
        size,
        asked: HashSet::from([rank]),
        path: Vec::new(),
        questions_left: QUESTIONS,
        unfinished: false,
        late: Vec::new(),
        cycle: None,
    };
    inquiry.follow(rank, own);
    let line = match inquiry.cycle {
        _ if !inquiry.late.is_empty() => return inquiry.late,
        _ if inquiry.unfinished => {
            format!(
                "asked {QUESTIONS} ranks, and each of them waits for another: see the other \
                 ranks' reports"
            )
        }
        Some(cycle) => format!("is in a deadlock: each of {cycle} waits for the next"),
        None => "is in a deadlock: every rank that it depends on waits too, or has left".into(),
    };
    vec![line]
}

impl<F: FnMut(usize) -> Option<WaitState>> Inquiry<F> {
    fn follow(&mut self, rank: usize, state: WaitState) {
        self.path.push(rank);
        match state {
            WaitState::Late(what) => {
                let path = format_path(&self.path);
                self.late.push(format!("is held up by rank {rank} {what} ({path})"));
                self.questions_left = self.questions_left.min(FURTHER_QUESTIONS);
            }
            WaitState::Waiting(ranks) if ranks.is_empty() => {
                let size = self.size;
                (1..size).all(|step| self.visit((rank + step) % size));
            }
            WaitState::Waiting(ranks) => {
                for next in ranks {
                    if let Some(start) = self.path.iter().position(|&earlier| earlier == next) {
                        let cycle = [&self.path[start..], &[next]].concat();
                        self.cycle.get_or_insert_with(|| format_path(&cycle));
                    }
                    self.visit(next);
                }
            }
        }
        self.path.pop();
    }

    /// Returns whether the inquiry goes on.
    fn visit(&mut self, rank: usize) -> bool {
        if rank >= self.size || self.asked.contains(&rank) {
            return true;
        }
        if self.questions_left == 0 || self.late.len() == MOST_LATE {
            self.unfinished = true;
            return false;
        }
        self.questions_left -= 1;
        self.asked.insert(rank);
        if let Some(state) = (self.ask)(rank) {
            self.follow(rank, state);
        }
        true
    }
}

/// "0 -> 1 -> 2", without the middle of a long one.
fn format_path(path: &[usize]) -> String {
    let mut steps: Vec<_> = path.iter().map(usize::to_string).collect();
    if steps.len() > 10 {
        steps.splice(4..steps.len() - 4, ["...".into()]);
    }
    steps.join(" -> ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits_for(ranks: impl IntoIterator<Item = usize>) -> WaitState {
        WaitState::Waiting(ranks.into_iter().collect())
    }

    /// Rank 0's verdict, and the questions that it took.
    fn inquire(size: usize, state: impl Fn(usize) -> WaitState) -> (Vec<String>, usize) {
        let mut questions = 0;
        let lines = verdict(0, size, state(0), |rank| {
            questions += 1;
            Some(state(rank))
        });
        (lines, questions)
    }

    #[test]
    fn a_late_corner_of_a_large_grid_is_found_with_few_questions() {
        let (lines, questions) = inquire(4096, |rank| match rank {
            4095 => WaitState::Late("is late".into()),
            _ => waits_for(
                [1, 16, 256]
                    .into_iter()
                    .filter(|step| rank / step % 16 < 15)
                    .map(|step| rank + step),
            ),
        });
        assert!(
            lines[0].starts_with("is held up by rank 4095 is late (0 -> 1 -> 2 -> 3 -> ... -> ")
        );
        assert_eq!((lines.len(), questions), (1, 45 + FURTHER_QUESTIONS));
    }

    #[test]
    fn a_cycle_is_a_deadlock_only_if_no_late_rank_can_end_it() {
        let state = |rank| waits_for([[1, 2, 1][rank]]);
        assert_eq!(
            inquire(3, state).0,
            ["is in a deadlock: each of 1 -> 2 -> 1 waits for the next"]
        );
        let state = |rank: usize| {
            [waits_for([1]), waits_for([0, 2]), WaitState::Late("naps".into())][rank].clone()
        };
        assert_eq!(inquire(3, state).0, ["is held up by rank 2 naps (0 -> 1 -> 2)"]);
    }

    #[test]
    fn a_search_that_runs_out_of_questions_claims_no_deadlock() {
        let (lines, questions) = inquire(1000, |rank| waits_for([0, rank + 1]));
        assert!(
            lines[0].contains("see the other ranks' reports") && questions == QUESTIONS,
            "{lines:?}"
        );
    }
}
