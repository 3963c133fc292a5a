//! Messages between the ranks of a job, through rings in each other's memory, over RDMA or shared
//! memory. Most programs want the `ringbell` crate, which adds types, layouts and collectives.
//!
//! ```
//! use ringbell_transport::Endpoint;
//!
//! // Under `ringbell run`, each process calls `Endpoint::join()` instead.
//! let ranks = Endpoint::local_job(2)?;
//! ranks[0].send(b"hello", 1, 7)?;
//!
//! let mut buffer = [0; 16];
//! let status = ranks[1].recv(&mut buffer, Some(0), None)?;
//! assert_eq!((&buffer[..status.bytes], status.tag), (&b"hello"[..], 7));
//! # Ok::<(), ringbell_transport::Error>(())
//! ```
#![deny(clippy::print_stderr)]

mod background;
mod blocking;
mod census;
mod control;
mod counters;
mod doctor;
mod elbow_room;
mod endpoint;
mod engine;
mod envelope;
mod error;
mod insight;
mod launch;
mod link;
mod lock;
mod matching;
mod memory;
mod outbox;
mod pause;
mod poll;
mod ring;
mod settings;
mod startup;
mod system;
#[doc(hidden)]
pub mod verbs;
mod wait;

/// What the fuzz targets call.
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzz {
    pub use crate::control::fuzz::control;
    pub use crate::engine::fuzz::frames;
}

pub use counters::Counters;
pub use endpoint::Endpoint;
pub use envelope::Status;
pub use error::{Error, Result};
#[doc(hidden)]
pub use {
    background::{Moving, Watch},
    doctor::{Diagnosis, Problem},
    engine::{Contexts, Engine, Exposure, Message, Request, Task, TaskId},
    envelope::{COLLECTIVE_CONTEXT, Envelope, Mode, Pattern},
    insight::Span,
    launch::is_launched,
    link::{Direction, Started},
    lock::BiasedLock,
    memory::{Consumer, Hold, Memory, MemoryHandle, SharedMemory},
    memory::{mark_defined, racy_copy, racy_copy_between},
    outbox::Outbox,
    pause::pause_point,
    settings::Settings,
    startup::Forecast,
    system::{begin_abort, exit_now, host_name, is_dumpable, thread_builder},
};
