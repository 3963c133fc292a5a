//! One-sided access.

mod atomics;
mod device;
mod faults;
mod model;
mod progress;

use ringbell::{Communicator, Plain, Result, Window};
use ringbell_integration::{Job, Link, on_every_link};

on_every_link!(the_c_cases_hold, the_example_counts_as_one_loop_does);

/// A job on the link alone and, for a network, one in which pairs of ranks share memory too.
/// Soft-RoCE has time only for the latter.
fn jobs(link: Link, ranks: usize) -> impl Iterator<Item = Job> {
    let mixed = (link != Link::Shm && ranks > 2).then(|| {
        let links = format!("{}+shm", link.name());
        link.job(ranks).env("RINGBELL_LINK", links).env("RINGBELL_RANKS_PER_MACHINE", "2")
    });
    let plain = (link != Link::Verbs || mixed.is_none()).then(|| link.job(ranks));
    plain.into_iter().chain(mixed)
}

/// Calls a generic function with a zeroed window of our memory, and with one of the program's.
macro_rules! with_each_window {
    ($world:ident, $item:ty, $len:expr, $test:ident $(, $argument:expr)*) => {{
        $test($world, $world.window::<$item>($len)? $(, $argument)*)?;
        $test($world, $world.window_over(vec![<$item>::default(); $len])? $(, $argument)*)
    }};
}
use with_each_window;

/// Ends the accesses of all ranks under `lock_all`, and shows each rank what they left.
fn flush_and_sync<T: Plain, M>(world: &Communicator, window: &Window<T, M>) -> Result<()> {
    window.flush_all()?;
    window.sync().unwrap();
    world.barrier()?;
    window.sync().unwrap();
    Ok(())
}

fn the_c_cases_hold(link: Link) {
    for &ranks in link.pick(&[1, 2, 5][..], &[3]) {
        for job in jobs(link, ranks) {
            job.args(["rma/", "guard-rma/"]).run_c("cases").assert_stdout("ok rma/tickets");
        }
    }
}

fn the_example_counts_as_one_loop_does(link: Link) {
    let steps = |start: u64| {
        let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
        std::iter::successors(Some(start), next).count() - 1
    };
    let below_50 = (1..=20_000).filter(|&start| steps(start) < 50).count();
    let outcome = link.job(3).run_program(env!("CARGO_BIN_EXE_histogram"));
    outcome.assert_stdout(&format!("from 0 steps: {below_50}\n")).assert_stdout("20000 in all");
}
