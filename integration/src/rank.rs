//! Turns the test executable into a rank.
//!
//! The test names a rank's body by its distance from a static of this module, which is the same
//! in every process of one executable. The rank runs it before `main` and exits. So no part of the
//! test runs twice, the test runner prints nothing, and SIGPIPE is as deadly as in a C program.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::str::FromStr;
use std::{env, mem, panic, process};

use crate::Link;

pub(crate) const BODY: &str = "INTEGRATION_BODY";
pub(crate) const SCRATCH: &str = "INTEGRATION_SCRATCH";

// SAFETY: the section holds pointers to C functions, and the standard library is usable by then.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = run_body;

/// The value of [`BODY`] that makes this executable run `body`.
pub(crate) fn encode(body: fn(Link), link: Link) -> String {
    let distance = (body as usize).wrapping_sub(origin());
    format!("{link:?} {distance}")
}

fn origin() -> usize {
    (&raw const BEFORE_MAIN).addr()
}

extern "C" fn run_body() {
    let Ok(encoded) = env::var(BODY) else {
        return;
    };
    let (link, distance) = encoded.split_once(' ').expect("two words");
    let link = Link::ALL.into_iter().find(|known| format!("{known:?}") == link);
    let address = origin().wrapping_add(distance.parse().expect("a number"));
    // SAFETY: `encode` measured this distance to a `fn(Link)` in the same executable.
    let body = unsafe { mem::transmute::<*const (), fn(Link)>(address as *const ()) };
    let panicked = panic::catch_unwind(|| body(link.expect("a link"))).is_err();
    process::exit(if panicked { 101 } else { 0 });
}

/// In a rank: the value of the job's `index`-th [`arg`](crate::Job::arg).
pub fn argument<T: FromStr>(index: usize) -> T {
    let parsed = env::args().nth(index + 1).and_then(|text| text.parse().ok());
    parsed.unwrap_or_else(|| panic!("argument {index} is missing, or of another type"))
}

/// In a rank: its number, also before it has joined the job.
pub fn launcher_rank() -> usize {
    env::var("PMI_RANK").map_or(0, |rank| rank.parse().expect("a number"))
}

/// In a rank: a writable folder that the ranks of the job share.
pub fn scratch() -> PathBuf {
    env::var_os(SCRATCH).expect("this is a rank").into()
}
