//! Windows, of every kind of memory and on every path to a target.

mod batches;
mod contention;
mod faults;
#[allow(dead_code, reason = "the tests of collectives use the rest")]
#[path = "../../../collectives/tests/jobs/harness.rs"]
mod harness;
mod idle;
mod model;
mod raw;
mod refusals;
mod verbs;

use harness::*;
use raw::*;
use ringbell_collectives::Error;
use ringbell_rma::{LockKind, Signal, Storage, Target, Update, Window};

type Settings = &'static [(&'static str, &'static str)];

const ONE_MACHINE: Settings = &[];
const MIXED: Settings = &[("LINK", "tcp+shm"), ("RANKS_PER_MACHINE", "2")];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Allocated,
    Shared,
    Borrowed,
    Dynamic,
}

/// Between them: mapped memory, the kernel's copies, and the service, alone and side by side.
const PATHS: [(Settings, Kind); 6] = [
    (ONE_MACHINE, Kind::Allocated),
    (ONE_MACHINE, Kind::Shared),
    (ONE_MACHINE, Kind::Borrowed),
    (ONE_MACHINE, Kind::Dynamic),
    (MIXED, Kind::Allocated),
    (MIXED, Kind::Borrowed),
];

fn on_every_path(size: usize, rank: impl Fn(&Communicator, Kind) + Sync) {
    for (settings, kind) in PATHS {
        job_with(size, settings, |world| rank(world, kind));
    }
}
