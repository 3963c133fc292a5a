//! Runs whole jobs for tests: real processes, under the real launcher, on every link.
//!
//! ```no_run
//! use ringbell_integration::{Link, argument, launcher_rank, on_every_link};
//!
//! on_every_link!(ranks_greet);
//!
//! fn ranks_greet(link: Link) {
//!     let outcome = link.job(2).arg("hello").run(|_| {
//!         println!("{} from {}", argument::<String>(0), launcher_rank());
//!     });
//!     outcome.assert_stdout("hello from 1");
//! }
//! # fn main() {}
//! ```

mod events;
mod job;
mod rank;
mod running;
pub mod sim;
mod timing;

use std::path::{Path, PathBuf};
use std::{env, fs};

pub use events::{announce, await_event, await_post, await_stdout, post, until};
pub use job::Job;
pub use rank::{argument, launcher_rank, scratch};
pub use running::{Outcome, Running};
pub use timing::retry_if_late;

/// Makes the tests `NAME::shm`, `NAME::tcp`, `NAME::sim` and `NAME::verbs` of each function
/// `fn NAME(link: Link)`.
#[macro_export]
macro_rules! on_every_link {
    ($($test:ident),+ $(,)?) => {$($crate::on_links!($test, sim: Sim);)+};
}

/// Like [`on_every_link`], but leaves out the simulated adapter.
#[macro_export]
macro_rules! on_real_links {
    ($($test:ident),+ $(,)?) => {$($crate::on_links!($test);)+};
}

#[doc(hidden)]
#[macro_export]
macro_rules! on_links {
    ($test:ident $(, $name:ident: $link:ident)?) => {
        mod $test {
            #[test]
            fn shm() {
                super::$test($crate::Link::Shm);
            }

            #[test]
            fn tcp() {
                super::$test($crate::Link::Tcp);
            }

            #[test]
            #[ignore = "needs an RDMA device: run it under ci/rxe"]
            fn verbs() {
                super::$test($crate::Link::Verbs);
            }

            $(#[test]
            fn $name() {
                super::$test($crate::Link::$link);
            })?
        }
    };
}

/// What a job's messages travel over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Shared memory.
    Shm,
    /// An RDMA device, which may be soft-RoCE on an emulated processor.
    Verbs,
    /// The verbs link on the [simulated adapter](sim).
    Sim,
    /// TCP, on loopback.
    Tcp,
}

impl Link {
    const ALL: [Self; 4] = [Self::Shm, Self::Verbs, Self::Sim, Self::Tcp];

    /// A job on this link. Panics if the link needs a device that is not there.
    pub fn job(self, ranks: usize) -> Job {
        let usable = self != Self::Verbs || has_rdma_device();
        assert!(usable, "no RDMA device: run this test under ci/rxe");
        Job::new(self, ranks)
    }

    /// One of two values, to size work down for the network links.
    pub fn pick<T>(self, shm: T, network: T) -> T {
        if self == Self::Shm { shm } else { network }
    }

    /// Whether it is the verbs link, on a device or on the simulated adapter.
    pub fn is_verbs(self) -> bool {
        matches!(self, Self::Verbs | Self::Sim)
    }

    /// Its value of `RINGBELL_LINK`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Verbs | Self::Sim => "verbs",
            Self::Tcp => "tcp",
        }
    }
}

fn has_rdma_device() -> bool {
    fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

/// The `libmpi_abi.so` that was built with these tests.
pub fn mpi_library() -> PathBuf {
    this_executable().with_file_name("libmpi_abi.so")
}

/// The `ringbell` command that was built with these tests.
pub fn launcher() -> PathBuf {
    let executable = this_executable();
    let deps: &Path = executable.parent().expect("tests are in deps/");
    deps.with_file_name("launcher")
}

fn this_executable() -> PathBuf {
    env::current_exe().expect("/proc is mounted")
}
