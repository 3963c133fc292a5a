//! Messages and remote memory access over RDMA, shared memory or TCP. The crate has two APIs: one
//! for connections, and one for jobs.
//!
//! # A connection
//!
//! A [`Node`] listens or connects, and its [`Peer`]s come and go. Each call gives an [`Operation`],
//! which is awaited or waited for. The manual is the repository's `docs/connections.md`.
//!
//! ```
//! use ringbell_transport::Node;
//!
//! let builder = Node::builder().secret("a long random text");
//! let server = builder.listen("127.0.0.1:0").wait()?;
//!
//! // Usually in another process, with an address such as "node0:7400".
//! let to_server = builder.node()?.connect(server.local_addr().unwrap()).wait()?;
//! to_server.send(7, b"hello").wait()?;
//!
//! let (message, _) = server.accept().wait()?.recv(7, 1024).wait()?;
//! assert_eq!(message, b"hello");
//! # Ok::<(), ringbell_transport::Error>(())
//! ```
//!
//! # A job
//!
//! An [`Endpoint`] is one of a fixed number of ranks. Most such programs want the `ringbell` crate,
//! which adds types, layouts and collectives.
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

// The layers, lowest first. Each uses only those before it, which `tests/floors.rs` checks.
mod base;

mod os;

#[doc(hidden)]
pub mod verbs;

mod memory;

mod link;

#[forbid(unsafe_code)]
mod connect;

#[forbid(unsafe_code)]
mod protocol;

#[forbid(unsafe_code)]
mod progress;

mod endpoint;

#[forbid(unsafe_code)]
mod job;

mod node;

// Runs the manual's examples. Its page stays out of rustdoc, where its links would be dead.
#[cfg(doctest)]
#[doc = include_str!("../docs/connections.md")]
mod manual {}

/// What the fuzz targets call.
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzz {
    pub use crate::protocol::fuzz::frames;

    /// Takes any bytes as a message on a control connection.
    pub fn control(bytes: &[u8]) -> bool {
        crate::job::fuzz(bytes);
        crate::connect::fuzz::control(bytes)
    }
}

pub use base::{Builder, Counters, Error, Result, Status};
pub use endpoint::Endpoint;
#[cfg(feature = "tokio")]
pub use node::Stream;
pub use node::{Access, Buffer, Failed, Node, Operation, Peer, Region, Selection};
pub use protocol::RegionKey;
pub use ringbell_typecache::{Datatype, Plain};
#[doc(hidden)]
pub use {
    base::{COLLECTIVE_CONTEXT, Envelope, Mode, Pattern, Settings, Span, host_name, pause_point},
    base::{SHARED_CONTEXT, Setting},
    connect::{ForeignRank, Process},
    endpoint::{AnyOf, MemoryRegion, Persistent},
    job::doctor::Probe,
    job::launch::is_launched,
    job::startup::{Forecast, RdmaNetwork, Reach},
    link::{Direction, LinkCosts, Started},
    memory::{Consumer, Memory, MemoryHandle, PinGuard, RemoteKey, SharedMemory},
    memory::{mark_defined, racy_copy, racy_copy_between},
    node::JobPort,
    os::{BiasedLock, CannotWatch, begin_abort, exit_now, is_dumpable, thread_builder},
    progress::{Contexts, FutureState, ProgressGuard, Task, Worker},
    protocol::{Message, Request, TaskId},
    verbs::Atomic,
};
