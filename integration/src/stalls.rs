//! On a loaded machine any thread may stall for seconds. A test waits for events where it can; this
//! is for those that race a clock: a deadline of the product's, or a bound of their own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::Outcome;

/// How long `ringbell run` waits for the ranks of a failed job to end by themselves.
pub const PATIENCE: Duration = Duration::from_secs(1);
const TRIES: usize = 3;

/// Runs a job until `check` does not panic, three times at most.
///
/// A job that ended within `deadline` cannot have missed it, and gets no second try. Nor does a
/// panic of `run`, such as for a hang: assert there whatever a stall cannot explain.
pub fn despite_stalls(
    deadline: Duration,
    mut run: impl FnMut() -> Outcome,
    check: impl Fn(&Outcome),
) -> Outcome {
    for tries_left in (0..TRIES).rev() {
        let outcome = run();
        if tries_left == 0 || outcome.elapsed < deadline {
            check(&outcome);
        } else if catch_unwind(AssertUnwindSafe(|| check(&outcome))).is_err() {
            eprintln!("a stall may be to blame for that, so the job runs again");
            continue;
        }
        return outcome;
    }
    unreachable!("the last try returns or panics")
}
