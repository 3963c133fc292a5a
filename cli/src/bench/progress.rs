//! Showing how far the run has come.

use std::fs::File;

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::cases::{Case, Suite};

/// The display of progress. It is drawn only between cases, and erased when dropped.
pub(super) enum Progress {
    Bar(ProgressBar),
    /// A line for each suite, for a batch job's log. Holds the suite that was last printed.
    Lines(Option<Suite>),
    Hidden,
}

impl Progress {
    pub(super) fn new(cases: usize, shown: bool) -> Self {
        if !shown {
            return Self::Hidden;
        }
        // Under a launcher stderr is a pipe, so the bar goes to the terminal itself.
        let (Ok(input), Ok(output)) =
            (File::open("/dev/tty"), File::options().write(true).open("/dev/tty"))
        else {
            return Self::Lines(None);
        };
        let terminal = ProgressDrawTarget::term(Term::read_write_pair(input, output), 20);
        let style = ProgressStyle::with_template("{wide_bar} {pos:>3}/{len} {msg:32}");
        let bar = ProgressBar::with_draw_target(Some(cases as u64), terminal)
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        Self::Bar(bar)
    }

    pub(super) fn begin(&mut self, case: &Case) {
        match self {
            Self::Bar(bar) => {
                bar.set_message(format!("{}: {case}", case.suite.name()));
                bar.inc(1);
            }
            Self::Lines(latest) if *latest != Some(case.suite) => {
                crate::say(&format!("measuring {}", case.suite.name()));
                *latest = Some(case.suite);
            }
            _ => {}
        }
    }
}
