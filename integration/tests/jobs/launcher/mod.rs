//! `ringbell run` itself. Ranks that exchange no message need no link, so these tests run once.

mod input;
mod output;
mod protocol;
mod signals;
mod start;

use ringbell_integration::{Job, Link};

/// Its ranks may sleep for longer than its time limit, so they must be ended by the launcher.
fn job(ranks: usize) -> Job {
    Link::Shm.job(ranks).seconds(40)
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
