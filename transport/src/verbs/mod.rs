//! A thin layer over libibverbs: a device, registered memory, and queue pairs that write, read
//! and do atomics.
//!
//! There is no protocol here. Every error is a sentence that names the cause and the remedy.

mod choice;
mod completions;
mod device;
mod events;
mod library;
mod limits;
mod locality;
mod path;
mod port;
mod queue_pair;
mod region;
mod route;
mod survey;
#[cfg(not(feature = "linked-verbs"))]
mod sys;
mod work_request;

#[cfg(feature = "linked-verbs")]
use rdma_sys as sys;

pub use crate::base::Choice;
pub(crate) use choice::{Candidate, Class};
pub use completions::QueueStatus;
pub use device::Device;
pub use limits::Limits;
pub(crate) use locality::is_near;
pub(crate) use path::{PathProbe, ProbeAddress, ProbedPort};
pub use port::{Fabric, Gid, Port};
pub use queue_pair::{QueuePair, RECEIVES};
pub use region::{Access, MemoryRegion};
pub use route::Address;
pub use survey::ports;
pub use work_request::{Atomic, Opcode, Sge, WorkRequest};

/// A value, or a sentence for the user.
pub type Result<T> = std::result::Result<T, String>;
